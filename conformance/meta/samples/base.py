"""What a sample is, and the parts that most samples are made of."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.cases.case import Case
from conformance.harness.core.failure import skip

#: The number by which cuDNN, MIOpen and oneDNN know each type.
MODES = {"relu": 0, "tanh": 1, "lstm": 2, "lstmp": 2, "gru": 3}


@dataclass(frozen=True)
class Sample:
    """One call of an operator."""

    operator: Any
    arguments: tuple[Any, ...]
    #: Sizes that a kernel has no reason to fix, in an argument or in a result.
    symbolic: tuple[int, ...]
    #: Where the real kernel cannot run: empty tensors with the shapes, strides, dtypes and aliasing of its results.
    account: Any = None
    #: Results whose leading sizes depend on data, or are known only to the real kernel. A fake one may leave them open.
    open_sizes: tuple[int, ...] = ()
    #: Buffers whose length only a GPU library can tell. It is never compared, not even where that library runs.
    opaque: tuple[int, ...] = ()

    def reference(self, *arguments: Any) -> Any:
        """The real kernel, or the account in its place."""
        return self.operator(*arguments) if self.account is None else self.account


def find_operator(name: str) -> Any:
    packet, _, overload = name.partition(".")
    try:
        return getattr(getattr(torch.ops.aten, packet), overload or "default")
    except AttributeError as error:
        raise skip(f"this torch has no aten.{name}") from error


def has_kernel(name: str, device: str) -> bool:
    """Whether the real kernel runs on this device. A GPU build lists the other vendor's library too, but it raises."""
    key = torch._C._dispatch_key_for_device(torch.device(device).type)
    if key == "CUDA" and name.startswith("_cudnn"):
        return torch.version.hip is None and torch.backends.cudnn.is_available()
    if key == "CUDA" and name.startswith("miopen"):
        return torch.version.hip is not None
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)


def gpu_sample(case: Case, name: str, arguments: tuple[Any, ...], account: Any, **options: Any) -> Sample:
    """A call that is held to the real kernel if the case's device has one, and otherwise to `account`."""
    operator = find_operator(name)
    return Sample(operator, arguments, account=None if has_kernel(name, case.device) else account, **options)


def weights_of(module: nn.Module) -> list[Tensor]:
    """Copies, since on a GPU a module's own weights share one buffer."""
    return [weight.detach().clone() for weight in module.parameters()]


def one_or_all(states: list[Tensor]) -> Any:
    """An LSTM's operator takes a list of states, and the others a tensor."""
    return states if len(states) == 2 else states[0]
