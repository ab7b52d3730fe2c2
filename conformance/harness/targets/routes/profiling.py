"""Fallback detection: which of an RNN's arithmetic PyTorch still does during a warm call.

A profile is the only witness that sees every kind. Graph counts and vendors' logs miss some, and a dispatch mode
itself makes some back ends fall back.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.graphs import is_rnn_operator
from conformance.harness.targets.routes.kernel_profile import may_show_work

_FAMILIES = {
    "product": "mm addmm bmm baddbmm addbmm mv addmv dot matmul linear einsum tensordot mkldnn_linear addmm_activation",
    "activation": "sigmoid tanh relu exp expm1 erf clamp clamp_min maximum threshold hardtanh hardsigmoid "
    "special_expit sigmoid_backward tanh_backward threshold_backward",
    "elementwise": "add sub rsub mul div neg reciprocal addcmul addcdiv lerp sum",
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names.split()}
_OURS = "rnn_conformance"
_LENGTHS_AND_MASKS = {"long", "long int", "long long", "__int64", "bool"}
KERNEL = "the vendor's kernel"  # the name of its calls in a profile
Returned = TypeVar("Returned")
Work = Counter[tuple[str, str]]  # calls by (family, operator)


def arithmetic(call: Callable[[], Returned], only_the_rnn: bool = False) -> tuple[Returned, Work]:
    """What `call` returns, and the outermost arithmetic operators that PyTorch runs in it.

    Views, copies, casts and sums of lengths are not work.
    With `only_the_rnn`, nor is anything but an RNN operator outside `KERNEL`.
    """
    profile = compat.cpu_profile()
    profile.record_shapes = not only_the_rnn  # which gives the dtypes too
    with profile:
        returned = call()
    if only_the_rnn and not may_show_work(profile, KERNEL):
        return returned, Counter()
    roots = [event for event in profile.events() or () if event.cpu_parent is None]
    return returned, Counter(found for event in roots for found in _outermost(event, not only_the_rnn))


def _outermost(event: Any, counts: bool) -> Iterator[tuple[str, str]]:
    namespace, _, name = event.name.partition("::")
    if namespace in ("aten", "prims", "mkldnn", "mkl", "quantized", _OURS):
        family = "rnn" if is_rnn_operator(name) else _FAMILY_OF.get(name.strip("_")) if counts else None
        if family and (family in ("rnn", "product") or not _on_lengths(event)):
            yield family, event.name
        if family or namespace == _OURS:  # our other operators only pack and unpack
            return
    for child in event.cpu_children:
        yield from _outermost(child, counts or event.name == KERNEL)


def _on_lengths(event: Any) -> bool:
    """Whether its tensors are all lengths, indices or masks, as in packing that is spelled out in ATen."""
    dtypes = set(getattr(event, "input_dtypes", None) or ()) - {"", "Scalar", "ScalarList"}
    return bool(dtypes) and dtypes <= _LENGTHS_AND_MASKS


def allowance(eager_call: Callable[[], Any], eager_rnn: bool = False) -> Counter[str]:
    """How many operators of each family PyTorch may keep: as many as the model runs outside its RNNs.

    With `eager_rnn` it is the other way round: PyTorch may keep the RNNs, and the target must run the rest.
    A model without an RNN has nothing else to show who ran it, and so gets no allowance.
    """
    families: Counter[str] = Counter()
    with suppress(Exception):  # a model that eager cannot run here earns no allowance
        for (family, _), count in arithmetic(eager_call)[1].items():
            families[family] += count
    if not (rnns := families.pop("rnn", 0)):
        return Counter()
    return Counter(rnn=rnns) if eager_rnn else families


def unexplained(backward: Work, allowance: Counter[str]) -> Work:
    """The part of a backward pass that can only be an RNN's.

    Autograd itself adds and sums, and what a model does outside its RNNs has a backward pass of the same family.
    """
    if allowance["rnn"]:
        return Counter()
    return Counter({key: n for key, n in backward.items() if key[0] != "elementwise" and not allowance[key[0]]})


def excess(work: Work, allowance: Counter[str]) -> list[str]:
    """The operators of every family in which `work` goes beyond the allowance."""
    totals: Counter[str] = Counter()
    for (family, _), count in work.items():
        totals[family] += count
    return sorted(name for family, name in work if totals[family] > allowance[family])
