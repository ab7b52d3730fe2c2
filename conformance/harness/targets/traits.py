"""What a case was seen to do to its target, as features of a generated program. Its axes do not tell that."""

from typing import Any

from torch import Tensor, nn

from conformance.harness.core.trace import Call, Edit, Update
from conformance.harness.core.values import leaves
from conformance.harness.targets.subject import Subject

# A normal draw, and a weight at its initial scale, stay below these.
_LARGE_INPUT, _LARGE_WEIGHT = 6, 1.5


def traits_of(subject: Subject) -> dict[str, Any]:
    steps = subject.player.steps
    if not (calls := [step for step in steps if isinstance(step, Call)]):
        return {}
    inputs = [x.detach() for x in leaves(calls[-1].inputs) if _is_float(x)]
    models = [built.model for built in subject.builds if isinstance(built.model, nn.Module)]
    weights = [weight.detach() for model in models for weight in model.parameters() if _is_float(weight)]
    oracles = [{id(call.oracle) for call in built.calls if call.oracle} for built in subject.builds]
    shapes = {repr([getattr(x, "shape", None) for x in leaves(call.inputs)]) for call in calls}
    seen = {  # of each axis, the last that holds
        ("values", "strided"): any(not x.is_contiguous() for x in inputs),
        ("values", "zeros"): any((x == 0).all(-1).any() for x in inputs),
        ("values", "spiky"): any(x.abs().max() > _LARGE_INPUT for x in inputs),
        ("values", "nonfinite"): any(not x.isfinite().all() for x in inputs),
        ("batch", 1): any(x.dim() == 3 and 1 in x.shape[:2] for x in inputs[:1]) and len(shapes) > 1,
        ("weights", "trained"): any(weight.abs().max() > _LARGE_WEIGHT for weight in weights),
        ("actions", "ll"): len(calls) > 1,
        ("actions", "slsl"): len(shapes) > 1,
        ("actions", "ltltl"): len({call.load for call in calls}) > 1,
        ("actions", "lefl"): any(isinstance(step, Edit) for step in steps),
        # A requirement takes a new oracle when it changes the model.
        ("actions", "lwl"): any(isinstance(step, Update) for step in steps) or any(len(own) > 1 for own in oracles),
    }
    return dict(pair for pair, holds in seen.items() if holds)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and not value.is_meta and value.numel() > 0
