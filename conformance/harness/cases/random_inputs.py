"""The weights and inputs of a generated program, from its case's generator."""

import torch
from torch import Tensor, nn

from conformance.harness.cases.case import Case
from conformance.harness.cases.codegen import fixed_lengths, model_class
from conformance.harness.cases.config import Config
from conformance.harness.cases.recipe import Recipe

# The batch of a dynamic program's example, and the sizes of its small calls.
_EXAMPLE_BATCH, _SMALL = 3, {"length": 2, "batch": 2}
# A larger spike would magnify honest rounding: a half type's, or that of one column of a wide weight's gradient.
_SPIKES = {"f64": 8, "f32": 8, "f16": 4, "bf16": 4}
_WIDEST_SPIKED = 70
_SHUT = 60  # a bias so far from zero that exp overflows in float32 when it is squared
# Added to the bias of the gate that forgets, for a memory of 20 steps. With more, honest rounding nears the limits.
_RETENTION = 3
# Added to a candidate's bias. With more, a GRU's state moves by less than a half type can tell.
_LEANING = {"gru": 0.8, "lstm": 1.5, "lstmp": 1.5}


def sizes_of(recipe: Recipe, action: str) -> Config:
    """The config of a call: `l` has the recipe's own sizes, `s` small ones, and `c` those of the example."""
    sizes = {"c": {"length": recipe.example_length, "batch": _EXAMPLE_BATCH}, "s": _SMALL}.get(action)
    return recipe.config.but(**{name: sizes[name] for name in recipe.varying}) if sizes else recipe.config


def dynamic_axes(recipe: Recipe) -> list[dict[int, str]]:
    """For each input. The list is empty for a static program."""
    time, state = recipe.config.time_axis, {int(recipe.module != "cell"): "batch"}
    axes = {"x": {time: "length", 1 - time: "batch"}, "lengths": {0: "batch"}, "h": state, "c": state, "flag": {}}
    found = [{axis: size for axis, size in axes[name].items() if size in recipe.varying} for name in recipe.input_names]
    return found if recipe.varying else []


def draw_model(case: Case, recipe: Recipe) -> nn.Module:
    model = case.prepare(model_class(recipe)())
    with torch.no_grad():
        for name, state in (*model.named_parameters(recurse=False), *model.named_buffers(recurse=False)):
            state.copy_(case.randn(*state.shape) / (2 if name == "h0" else 1))
        for name, weight in model.named_parameters() if recipe.weights == "trained" else ():
            _as_if_trained(case, recipe, name.rpartition(".")[2], weight)
        for name, weight in model.named_parameters() if recipe.config.kind == "relu" else ():
            if "weight_hh" in name:  # or its states, and their rounding errors, may grow with every step
                weight.div_(max(torch.linalg.matrix_norm(weight.float(), 2).item(), 1))
        for name, weight in model.named_parameters() if recipe.weights == "retentive" else ():
            if "bias_ih" in name:
                _lengthen_memory(recipe, weight)
        if recipe.before == "normed":
            for name, statistic in model.get_submodule("front").named_buffers():
                if name.startswith("running_"):
                    statistic.copy_(case.randn(*statistic.shape).abs() + 0.5)
    return model.train(recipe.training_mode)


def _lengthen_memory(recipe: Recipe, bias: Tensor) -> None:
    """Each unit also leans to one sign. A state that crossed zero would magnify the honest rounding of its past."""
    _, forgets, candidate, *_ = bias.split(recipe.config.hidden_size)  # of an LSTM and of a GRU alike
    forgets += _RETENTION
    candidate[0::2] += _LEANING[recipe.config.kind]
    candidate[1::2] -= _LEANING[recipe.config.kind]


def _as_if_trained(case: Case, recipe: Recipe, name: str, weight: Tensor) -> None:
    """Larger biases, a unit shut and one open for good, a third of the weights pruned, and a few far out."""
    chance = torch.rand(weight.shape, generator=case.generator).to(weight.device)
    if name.startswith("bias_"):
        weight.mul_(2).add_(0.25)
        if name.startswith("bias_ih"):  # neither is a gate that forgets, so that rounding errors still fade
            weight[0] -= _SHUT
            weight[-1] += _SHUT * (recipe.config.kind != "relu")
    elif name.startswith("weight_"):
        weight.mul_(chance > 1 / 3).mul_(1.25)
        if name.startswith("weight_ih"):
            far_out = chance > 0.98
            if recipe.values == "spiky":  # or a spike may cancel those units' bias, and leave only its rounding
                far_out[0] = far_out[-1] = False
            weight.mul_(1 + 5 * far_out)


def draw_inputs(case: Case, recipe: Recipe, config: Config, turn: int | None) -> tuple[Tensor, ...]:
    """For the call of that number, or with None for the example, whose values are ordinary."""
    lengths = _lengths(case, recipe, config, whole=not turn)
    drawn = {"x": case.randn(*config.input_shape), "lengths": lengths}
    drawn |= {name: case.randn(*shape) for name, shape in zip("hc", recipe.state_shapes(config), strict=False)}
    drawn["flag"] = torch.tensor(turn is None or turn % 3 > 0, device=case.device)
    if turn is not None:
        _make_unusual(recipe, config, drawn)
    return tuple(drawn[name].requires_grad_(name in recipe.differentiated) for name in recipe.input_names)


def _lengths(case: Case, recipe: Recipe, config: Config, whole: bool) -> Tensor:
    """Mostly long, with a 1 among them. Unless `whole`, none may have the padded length."""
    if recipe.input == "sequences":
        return torch.tensor(fixed_lengths(config.length, config.batch))
    longest = config.length if whole else max(config.length - 1, 1)
    lengths = torch.randint(1, 2 * longest + 1, (config.batch,), generator=case.generator).clamp(max=longest)
    lengths[0], lengths[-1] = 1, longest
    return lengths.sort(descending=True).values if recipe.input == "sorted" else lengths


def _make_unusual(recipe: Recipe, config: Config, drawn: dict[str, Tensor]) -> None:
    x = drawn["x"]
    steps = x.transpose(0, config.time_axis) if config.batched else x[:, None]  # a view, as (length, batch, features)
    if recipe.values == "zeros":
        steps[len(steps) // 2] = steps[:, 1::3] = 0
        drawn["h"].view(-1, config.state_sizes[0])[::2] = 0
    elif recipe.values == "spiky":
        # One feature of a step carries the magnitude, so that no large terms cancel.
        spike = _SPIKES[config.precision] if config.input_size <= _WIDEST_SPIKED else 1
        x.mul_(1 + spike * (x.abs() == x.abs().amax(-1, keepdim=True)))
    elif recipe.values == "nonfinite":
        if recipe.packed:
            steps[torch.arange(len(steps))[:, None] >= drawn["lengths"]] = torch.nan
        if recipe.derivative in ("none", "vmap"):  # in the data, either would spoil every gradient
            steps[0, 0, -1] = torch.inf
            steps[0 if recipe.packed else len(steps) // 2, -1, 0] = torch.nan
    elif recipe.values == "strided":
        for name in ("x", *(() if x.is_cuda else recipe.state_names)):  # cuDNN refuses a state that is not contiguous
            drawn[name] = torch.stack([drawn[name] + 1, drawn[name]], -1)[..., 1]
