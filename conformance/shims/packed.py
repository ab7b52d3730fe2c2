"""Fault: packing, unpacking and an RNN on a PackedSequence fail under `fullgraph=True` and in `torch.export`.

Cause: all three read the lengths as Python numbers, which a trace does not have. Dynamo skips the first two outright.
Fix: a trace records ATen's own operators for them, with sizes that depend on data, and the module's check of the batch
size waits until the program runs. Lists of lengths become tensors, and a PackedSequence gets a name to be saved by.
Where those operators are decomposed, PyTorch's own `torch.compile` back ends and the ONNX exporter get ours. Any other
graph gets PyTorch's basic operators, or for another back end's inference the whole ones.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo import trace_rules
from torch._dynamo.variables import UserFunctionVariable
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._functorch import partitioners
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import is_fake
from torch.export import exported_program
from torch.fx.experimental.symbolic_shapes import has_static_value, statically_known_true
from torch.nn.utils import rnn as rnn_utils

from conformance.shims import Claim, Shim
from conformance.shims.kernels import packed_lists, packed_ops, packed_steps, packed_trees
from conformance.shims.kernels.packed_sizes import fake_pack, padded_sizes
from conformance.shims.kernels.tracing import autocast_dtype, is_traced, needs_pytorch_alone, result_dtypes
from conformance.shims.kernels.whole_operators import can_stay_whole, leave_whole
from conformance.shims.mechanism.patching import attribute, decomposition, entry, together
from conformance.shims.mechanism.probes import raises

aten = torch.ops.aten
_PACK, _PAD = aten._pack_padded_sequence.default, aten._pad_packed_sequence.default
_stock_merge = partitioners.fx_graph_cse
_stock_override: Any = _NonStrictTorchFunctionHandler._override


def _kernels() -> Any:
    """The module whose `pad`, `lengths_of` and `packed_layer` the graph being recorded may hold."""
    return packed_steps if needs_pytorch_alone() and not torch.onnx.is_in_onnx_export() else packed_ops


def traced_pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    if torch.onnx.is_in_onnx_export():
        return packed_ops.pack(x.transpose(0, 1) if batch_first else x, lengths)
    return packed_steps.pack(x, lengths, batch_first)


def traced_pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, length: int
) -> tuple[Tensor, Tensor]:
    _, batch = padded_sizes(batch_sizes)
    if not isinstance(batch, int):  # a fixed one lets `unpack_sequence` count its results
        batch = data.shape[0] if statically_known_true(batch_sizes.shape[0] == 1) else batch_sizes[0].item()
        torch._check(batch >= 1)
    kernels = _kernels()
    padded = kernels.pad(data, batch_sizes, length if length > 0 else batch_sizes.shape[0], batch, float(value))
    # A copy, as AOTAutograd loses the transposition of a view that is returned both as it is and detached.
    return padded.transpose(0, 1).clone() if batch_first else padded, kernels.lengths_of(batch_sizes, batch)


def _recorded_pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, length: int
) -> tuple[Tensor, Tensor]:
    """ATen's operator would fix a dynamic `length`. So it pads to the longest sequence, and the rest is added."""
    longest = batch_sizes.shape[0]
    if has_static_value(length):
        return torch._pad_packed_sequence(data, batch_sizes, batch_first, value, length)
    padded, lengths = torch._pad_packed_sequence(data, batch_sizes, batch_first, value, -1)
    if statically_known_true(length == longest):
        return padded, lengths
    steps = padded.transpose(0, 1) if batch_first else padded
    longer = steps.new_full((length, *steps.shape[1:]), value)
    longer = longer.index_put((torch.arange(longest, device=data.device),), steps)
    return longer.transpose(0, 1).clone() if batch_first else longer, lengths


def traced_pack_backward(gradient: Tensor, sizes: Sequence[int], batch_sizes: Tensor, batch_first: bool) -> Tensor:
    length, batch = (sizes[1], sizes[0]) if batch_first else sizes[:2]
    padded = _kernels().pad(gradient, batch_sizes, length, batch, 0.0)
    return padded.transpose(0, 1) if batch_first else padded


def traced_rnn(name: str, data: Tensor, batch_sizes: Tensor, hx: Any, params: Sequence[Tensor], *options: Any) -> Any:
    has_biases, num_layers, dropout, train, bidirectional = options
    states = list(hx) if name == "lstm" else [hx]
    directions, per_layer, finals = 2 if bidirectional else 1, len(params) // num_layers, []
    for depth in range(num_layers):
        if depth and train and dropout:
            data = torch.dropout(data, dropout, True)
        own = [state[depth * directions : (depth + 1) * directions] for state in states]
        tensors = [data, *own, *params[depth * per_layer : (depth + 1) * per_layer]]
        dtypes = result_dtypes(name, data, own, own[0].shape[2] != own[-1].shape[2], packed=True)
        if autocast_dtype(data):
            tensors = [tensor.to(params[0].dtype) for tensor in tensors]
        results = _kernels().packed_layer(name, batch_sizes, tensors, has_biases, bidirectional)
        data, *final = (result.to(dtype) for result, dtype in zip(results, dtypes, strict=True))
        finals.append(final)
    return (data, *(torch.cat(parts) for parts in zip(*finals, strict=True)))


def _whole_or(operator: Any, kernel: Callable[..., Any], *arguments: Any) -> Any:
    return leave_whole(operator, *arguments) if can_stay_whole(operator, *arguments) else kernel(*arguments)


def _decompose(stock: Callable[..., Any], program: Any, **options: Any) -> Any:
    """No table lists packing, which is not composite. It is decomposed wherever unpacking is."""
    if options["cia_to_decomp"].get(_PAD) is not exported_program._special_op_to_preserve_cia:
        options["python_decomp_table"] = {_PACK: traced_pack, **options["python_decomp_table"]}
    return stock(program, **options)


def _is_symbol(number: Any) -> bool:
    return isinstance(number, torch.SymInt)


def sizes_from_tensors(handler: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A module passes `batch_sizes[0]` to `torch.zeros`. Dynamo reads such a size; a non-strict export must too.

    And packing gives a list of lengths to `as_tensor`, which would fix them.
    """
    if function is torch.zeros:
        args = tuple(size.item() if isinstance(size, Tensor) else size for size in args)
    if function is torch.as_tensor and args and isinstance(args[0], list | tuple) and any(map(_is_symbol, args[0])):
        function = torch.tensor
    return _stock_override(handler, function, args, kwargs)


def merge_common_nodes(graph: torch.fx.Graph, *args: Any, **kwargs: Any) -> torch.fx.Graph:
    """Each read of `batch_sizes[0]` defines a symbol. Merging two reads would leave one of the symbols undefined."""
    targets = {node.target for node in graph.nodes}
    packs = _PACK in targets or any(getattr(target, "namespace", "") == "rnn_conformance" for target in targets)
    if aten._local_scalar_dense.default in targets and (packs or aten._assert_async.msg in targets):
        return graph
    return _stock_merge(graph, *args, **kwargs)


# TorchScript compiles the functions from here on, and skips only a branch that tests `is_scripting` alone.


def batch_of(input: Tensor, batch_sizes: Tensor | None, batch_first: bool) -> int:
    if batch_sizes is None:
        return input.size(0 if batch_first else 1)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if torch.compiler.is_compiling():
            return -1  # not known until the program runs, when the operator checks it
    return int(batch_sizes[0])


def get_expected_hidden_size(self: Any, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
    width = self.proj_size if self.proj_size > 0 else self.hidden_size
    return self.num_layers * (2 if self.bidirectional else 1), batch_of(input, batch_sizes, self.batch_first), width


def get_expected_cell_size(self: Any, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
    states, batch, _ = self.get_expected_hidden_size(input, batch_sizes)
    return states, batch, self.hidden_size


def pack_padded_sequence(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():  # noqa: SIM102
        if torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export():
            return traced_pack(input, lengths, batch_first)
    return torch._pack_padded_sequence(input, lengths, batch_first)


def pad_packed_sequence(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():  # noqa: SIM102
        if torch.compiler.is_compiling():
            pad = traced_pad if torch.onnx.is_in_onnx_export() else _recorded_pad
            return pad(data, batch_sizes, batch_first, padding_value, total_length)
    return torch._pad_packed_sequence(data, batch_sizes, batch_first, padding_value, total_length)


def check_hidden_size(
    self: Any,
    hx: Tensor,
    expected_hidden_size: tuple[int, int, int],
    msg: str = "Expected hidden size {}, got {}",
) -> None:
    states, batch, width = expected_hidden_size
    if hx.dim() != 3 or hx.size(0) != states or hx.size(2) != width or (batch != -1 and hx.size(1) != batch):
        raise RuntimeError(msg.format(expected_hidden_size, list(hx.size())))


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, name).data: partial(traced_rnn, name) for name in ("rnn_tanh", "rnn_relu", "gru", "lstm")},
    _PAD: traced_pad,
}


def _sizes_are_unknown(data: Tensor, *others: Any) -> bool:
    """In a trace, and wherever the batch sizes are fake. They are the first tensor after the data."""
    batch_sizes = next((other for other in others if isinstance(other, Tensor)), None)
    return is_traced(data) or (is_fake(batch_sizes) and getattr(batch_sizes, "constant", None) is None)


def _vary_in_length(sequences: Sequence[Tensor], *options: Any) -> bool:
    return any(_is_symbol(sequence.shape[0]) for sequence in sequences)


def patch() -> AbstractContextManager[None]:
    # The public functions stay as they are, so that names imported earlier get the fix too.
    rules = trace_rules.get_torch_obj_rule_map()
    decompose = partial(_decompose, exported_program._decompose_exported_program)
    return together(
        entry(rules, rnn_utils.pack_padded_sequence, packed_lists.PackPadded),
        entry(rules, rnn_utils.pack_sequence, packed_lists.PackList),
        entry(rules, rnn_utils.pad_packed_sequence, UserFunctionVariable),
        attribute(torch._VF, "_pack_padded_sequence", pack_padded_sequence),
        attribute(torch._VF, "_pad_packed_sequence", pad_packed_sequence),
        attribute(nn.RNNBase, "check_hidden_size", check_hidden_size),
        attribute(nn.RNNBase, "get_expected_hidden_size", get_expected_hidden_size),
        attribute(nn.LSTM, "get_expected_cell_size", get_expected_cell_size),
        attribute(_NonStrictTorchFunctionHandler, "_override", sizes_from_tensors),
        attribute(partitioners, "fx_graph_cse", merge_common_nodes),
        attribute(exported_program, "_decompose_exported_program", decompose),
        entry(fake_impls.op_implementations_dict, _PACK, fake_pack),
        *(decomposition(op, partial(_whole_or, op, f), _sizes_are_unknown) for op, f in _DECOMPOSITIONS.items()),
        decomposition(aten._pack_padded_sequence_backward.default, traced_pack_backward, _sizes_are_unknown),
        decomposition(aten.pad_sequence.default, packed_lists.traced_pad_sequence, _vary_in_length),
        packed_trees.patch(),
    )


def round_trip() -> None:
    def unpacked(x: Tensor, lengths: Tensor) -> Tensor:
        return rnn_utils.pad_packed_sequence(rnn_utils.pack_padded_sequence(x, lengths))[0]

    torch.compile(unpacked, backend="eager", fullgraph=True)(torch.zeros(2, 2, 2), torch.tensor([2, 1]))


shim = Shim(
    name="packed",
    fault="packed sequences cannot be compiled with fullgraph or exported",
    patch=patch,
    claims=[
        Claim(
            ["rnn/packed/*", "rnn/models/tagger*", "rnn/inputs/lengths-*", "rnn/properties/padding-*"],
            ["compile", "inductor", "export", "export-strict", "export-core", "aoti"],
        ),
        Claim("meta/kernels/*-{packed-*,pad,pack-backward}", "eager"),
    ],
    needs=["kept-state", "inductor-loops"],  # or it would lead programs that were refused into their faults
    has_fault=lambda: raises(round_trip),
)
