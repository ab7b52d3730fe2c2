"""Fault: torchao's `prepare_pt2e` leaves an RNN in float, without a word, even once it has been decomposed.

Cause: an exported RNN is one operator, which quantizers do not know. Decomposed, its products still count as the RNN's
and not as linear layers, and in a `scan` their weights are arguments, which nothing stores in 8 bits.
Fix: `prepare_pt2e` first spells each RNN in linear layers, where its quantizer would take those. Importing torchao
takes seconds, so the fix waits until the program does that itself.
"""

import inspect
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from torch.fx import GraphModule

from conformance.shims import Claim, Shim
from conformance.shims.kernels.pt2e_graphs import expose_products, move_weights_out
from conformance.shims.mechanism.importing import once_imported
from conformance.shims.mechanism.patching import attribute, together


def _patches(flow: Any) -> AbstractContextManager[None]:
    """The public functions stay as they are, so that names imported earlier get the fix too."""
    stock_scopes, stock_convert = flow._get_node_name_to_scope, flow._convert_to_reference_decomposed_fx

    def scopes(model: GraphModule) -> Any:
        """The first thing that preparing does. For training it does not enter a `scan`, and is left as it is."""
        caller: Any = inspect.currentframe().f_back  # type: ignore[union-attr]
        if caller.f_code.co_name == "prepare_pt2e":
            expose_products(model, caller.f_locals["quantizer"])
        return stock_scopes(model)

    def convert(model: GraphModule, *arguments: Any, **options: Any) -> Any:
        move_weights_out(model)
        return stock_convert(model, *arguments, **options)

    return together(
        attribute(flow, "_get_node_name_to_scope", scopes),
        attribute(flow, "_convert_to_reference_decomposed_fx", convert),
    )


shim = Shim(
    name="pt2e",
    fault="torchao's PT2E quantization leaves RNNs in float",
    patch=lambda: once_imported("torchao.quantization.pt2e.quantize_pt2e", _patches),
    claims=[Claim("rnn/quantization/reach-pt2e-*", "eager")],
    needs=["loop"],  # for a dynamic length, and for a `scan` that can be calibrated
    has_fault=lambda: find_spec("torchao") is not None,
)
