"""Taking an ONNX model down to an older opset. ONNX's own converter has no way down for most operators.

Between opsets 11 and 18, most operators only gained dtypes, or an attribute, or an input in place of one. Their schemas
tell which. The few that changed in another way are rewritten here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnxscript import ir
from torch.onnx import OnnxExporterError

from conformance.shims.kernels.onnx_builder import Builder

OLDEST, TRANSLATED = 11, 18  # the exporter writes the second, unless it is asked for a later one


def _option(node: Any, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def _numbers(value: Any) -> Any:
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _shape(op: Builder, node: Any) -> Any:
    if not node.attributes:
        return None
    return op("Slice", op("Shape", *node.inputs), [_option(node, "start", 0)], [_option(node, "end", 2**31 - 1)])


def _reshape(op: Builder, node: Any) -> None:
    """`allowzero` matters to empty tensors alone."""
    if (sizes := _numbers(node.inputs[1])) is None or sizes.all():
        node.attributes.pop("allowzero", None)


def _split(op: Builder, node: Any) -> Any:
    """Without sizes, the parts must be equal, which a runtime checks."""
    (x, *_), axis, count = node.inputs, _option(node, "axis", 0), _option(node, "num_outputs")
    node.attributes.pop("num_outputs", None)
    if count is None or x.shape is None or not isinstance(size := x.shape[axis], int) or size % count == 0:
        return None
    part = size // count + 1
    return op("Split", x, [part] * (count - 1) + [size - part * (count - 1)], axis=axis, outputs=count)


def _softmax(op: Builder, node: Any) -> Any:
    """It used to take all axes from `axis` on as one."""
    (x,), axis = node.inputs, _option(node, "axis", -1)
    if axis == -1 or axis == len(x.shape) - 1:
        node.attributes["axis"] = ir.AttrInt64("axis", -1)
        return None
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return op("Transpose", op(node.op_type, op("Transpose", x, perm=order)), perm=order)


def _layer_norm(op: Builder, node: Any) -> Any:
    (x, scale, *bias), axis = node.inputs, _option(node, "axis", -1)
    if any(result.uses() or result.is_graph_output() for result in node.outputs[1:]):
        return None
    axes, wide = list(range(axis, 0 if axis < 0 else len(x.shape))), _option(node, "stash_type", 1)
    centred = op("Sub", source := op("Cast", x, to=wide), op("ReduceMean", source, axes))
    epsilon = op("Cast", _option(node, "epsilon", 1e-5), to=wide)
    spread = op("Sqrt", op("Add", op("ReduceMean", op("Mul", centred, centred), axes), epsilon))
    scaled = op("Mul", op("Cast", op("Div", centred, spread), to=x.dtype), scale)
    return op("Add", scaled, *bias) if any(part is not None for part in bias) else scaled


def _resize(op: Builder, node: Any) -> None:
    for place in (1, 2):
        if node.inputs[place] is None:
            node.replace_input_with(place, op("Constant", value=ir.tensor(np.zeros(0, np.float32))))


def _roi_align(op: Builder, node: Any) -> None:
    if _option(node, "coordinate_transformation_mode") != "output_half_pixel":
        raise ValueError("its pixels used to lie half a step away")
    del node.attributes["coordinate_transformation_mode"]


def _or_equal(op: Builder, node: Any) -> Any:
    return op("Or", op(node.op_type.removesuffix("OrEqual"), *node.inputs), op("Equal", *node.inputs))


def _bounded(op: Builder, node: Any) -> Any:
    """These used to take no integers, and so no sizes."""
    x, *bounds = node.inputs
    if node.outputs[0].dtype is None or not node.outputs[0].dtype.is_integer():
        return None
    tests = {"Clip": ["Less", "Greater"], "Max": ["Less"] * len(bounds), "Min": ["Greater"] * len(bounds)}
    for test, bound in zip(tests[node.op_type], bounds, strict=False):
        x = x if bound is None else op("Where", op(test, x, bound), bound, x)
    return op("Identity", x)


def _constant(op: Builder, node: Any) -> Any:
    return None if "value" in node.attributes else op("Constant", value=ir.tensor(_numbers(node.outputs[0])))


#: The opset that brought each change. A function gives the values that replace a node's, or edits the node.
_CHANGES: dict[str, tuple[int, Callable[[Builder, Any], Any]]] = {
    "Constant": (12, _constant),
    **dict.fromkeys(["LessOrEqual", "GreaterOrEqual"], (12, _or_equal)),
    **dict.fromkeys(["Clip", "Max", "Min"], (12, _bounded)),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], (13, _softmax)),
    "Resize": (13, _resize),
    "Reshape": (14, _reshape),
    "Shape": (15, _shape),
    "CastLike": (15, lambda op, node: op("Cast", node.inputs[0], to=int(node.inputs[1].dtype))),
    "RoiAlign": (16, _roi_align),
    "LayerNormalization": (17, _layer_norm),
    "Split": (18, _split),
}


def _fit_schema(node: Any, opset: int) -> None:
    if not onnx.defs.has(node.op_type, opset):
        raise ValueError("that opset lacks the operator")
    new, old = (onnx.defs.get_schema(node.op_type, version) for version in (TRANSLATED, opset))
    for name in set(node.attributes) - set(old.attributes):
        default = onnx.helper.get_attribute_value(new.attributes[name].default_value)
        if node.attributes.pop(name).value != (default.decode() if isinstance(default, bytes) else default):
            raise ValueError(f"that opset lacks its attribute {name}")
    if len(new.inputs) > len(old.inputs):
        for formal, value in list(zip(new.inputs, node.inputs, strict=False))[len(old.inputs) :]:
            if value is not None and (formal.name not in old.attributes or _numbers(value) is None):
                raise ValueError(f"that opset lacks its input {formal.name}")
            if value is not None and _numbers(value).size:
                node.attributes.add(ir.convenience.convert_attribute(formal.name, _numbers(value).tolist()))
        node.resize_inputs(min(len(node.inputs), len(old.inputs)))


def _lower(node: Any, opset: int) -> None:
    since, change = _CHANGES.get(node.op_type, (0, None))
    op = Builder([])
    results = change(op, node) if change and opset < since else None
    if results is None:
        node.graph.insert_before(node, op.nodes)
        _fit_schema(node, opset)
        return
    results = [results] if isinstance(results, ir.Value) else results
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], op.nodes, node.outputs[: len(results)], results)
    for added in op.nodes:
        _lower(added, opset)


def lower_opset(model: ir.Model, opset: int) -> None:
    passes, refusal = ir.passes.common, f"The model cannot be written in opset {opset}"
    passes.InlinePass()(model)
    for node in [node for node in model.graph.all_nodes() if not node.domain]:
        try:
            _lower(node, opset)
        except (ValueError, TypeError) as error:  # the second where a shape or a dtype is unknown
            raise OnnxExporterError(f"{refusal}, because of the {node.op_type} node {node.name}: {error}") from error
    model.opset_imports[""] = opset
    ir.passes.Sequential(passes.RemoveUnusedNodesPass(), passes.RemoveUnusedOpsetsPass(), passes.NameFixPass())(model)
    try:
        passes.CheckerPass(full_check=True)(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise OnnxExporterError(f"{refusal}: {error}") from error
