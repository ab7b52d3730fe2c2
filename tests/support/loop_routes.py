"""Takes a model with one input, whose first two sizes are dynamic, along a route."""

import io

import torch
from torch.utils._pytree import tree_leaves

SHAPES = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)


def built(route, model, x):
    """It raises if a size gets fixed. Other routes are `dynamo`, with no back end, `compile` and `inductor`."""
    if route in ("export", "strict"):
        program = torch.export.export(model, (x,), dynamic_shapes=SHAPES, strict=route == "strict")
        torch.export.save(program, file := io.BytesIO())
        return torch.export.load(io.BytesIO(file.getvalue())).module()
    if route == "onnx":
        import onnxruntime

        file = torch.onnx.export(model, (x,), dynamic_shapes=SHAPES, verbose=False).model_proto
        session = onnxruntime.InferenceSession(file.SerializeToString())
        return lambda x: list(map(torch.from_numpy, session.run(None, {file.graph.input[0].name: x.numpy()})))
    torch.compiler.reset()
    torch._dynamo.mark_dynamic(x, [0, 1])
    compiled = torch.compile(
        model, backend={"dynamo": "eager", "compile": "aot_eager"}.get(route, route), fullgraph=True
    )
    compiled(x.requires_grad_())
    return compiled


def _weights(module):
    return {name.removeprefix("_orig_mod."): each for name, each in module.named_parameters() if each.requires_grad}


def assert_same(program, model, x, gradients=True):
    x.requires_grad_(gradients)
    found, expected = tree_leaves(program(x)), tree_leaves(model(x))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    if gradients:
        slopes = []
        for module, results in ((program, found), (model, expected)):
            loss = sum(result.square().mean() for result in results if result.is_floating_point())
            weights = [_weights(module)[name] for name in _weights(program)]
            slopes.append(torch.autograd.grad(loss, [x, *weights], materialize_grads=True))
        torch.testing.assert_close(*slopes, rtol=1e-3, atol=1e-4)
