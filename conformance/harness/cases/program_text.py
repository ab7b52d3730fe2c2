"""A whole generated program as ordinary PyTorch, for a failure to show."""

from collections.abc import Iterator

from conformance.harness.cases.codegen import model_source
from conformance.harness.cases.config import Config
from conformance.harness.cases.grammar import CALLS, UPDATE, Recipe
from conformance.harness.cases.random_inputs import sizes_of


def listing(recipe: Recipe) -> str:
    """`build` stands for the target. The case itself draws its weights and inputs from its seed."""
    notes = {
        "weights as training leaves them": recipe.weights == "trained",
        f"dynamic {' and '.join(recipe.varying)}": recipe.varying,
        f"input values: {recipe.values}": recipe.values != "normal",
        "a call on ordinary values first": recipe.opens_plainly,
    }
    remarks = [f"# With {note}" for note, holds in notes.items() if holds]
    settings = [f"torch.set_default_dtype({recipe.config.dtype})"] * (recipe.config.precision != "f32")
    settings += ["torch.set_grad_enabled(False)"] * (not recipe.trains)
    return "\n".join([model_source(recipe), "", *remarks, *settings, *_script(recipe)])


def _script(recipe: Recipe) -> Iterator[str]:
    turn, sizes, calls = 1, recipe.config, 0
    built: set[int] = set()
    waiting: list[tuple[int, int]] = []
    for letter in f"{recipe.actions}.":  # the end, too, catches up on the backward passes
        due = 1 if letter == "b" else len(waiting) if letter in "eu." else 0
        yield from (_backward(recipe, *call) for call in waiting[:due])
        del waiting[:due]
        if letter == "t":
            turn = 3 - turn
        elif letter == "e" and calls:
            yield f"for result in out{calls}: result.detach().add_(1)"
        elif letter == "u" and recipe.trains and turn in built:
            yield f"for weight in model{turn}.parameters(): weight.detach().mul_({UPDATE})"
        elif letter in CALLS or (letter == "v" and recipe.trains):
            if turn not in built:
                built.add(turn)
                yield f"run{turn} = build(model{turn} := Model().{'train' if recipe.training_mode else 'eval'}())"
            if letter == "v":
                yield f"with torch.no_grad(): run{turn}({_arguments(recipe, sizes, calls, False)})"
                continue
            sizes = sizes if letter == "f" else sizes_of(recipe, letter)
            yield f"out{calls + 1} = run{turn}({_arguments(recipe, sizes, calls, letter == 'f')})"
            calls += 1
            waiting += [(calls, turn)] * recipe.trains


def _arguments(recipe: Recipe, sizes: Config, earlier: int, feeds: bool) -> str:
    shapes = {"x": sizes.input_shape, **dict(zip("hc", recipe.state_shapes(sizes), strict=False))}
    options = dict.fromkeys(recipe.differentiated, ", requires_grad=True")
    words = {name: f"torch.randn({shape}{options.get(name, '')})" for name, shape in shapes.items()}
    order = ".sort(descending=True)[0]" * (recipe.input == "sorted")
    words["lengths"] = f"torch.randint(1, {sizes.length + 1}, ({sizes.batch},)){order}"
    words["flag"] = f"torch.tensor({earlier % 3 > 0})"
    if feeds and earlier:
        words |= {name: f"out{earlier}[{place}].detach()" for place, name in enumerate(recipe.output_names)}
    return ", ".join(words[name] for name in recipe.input_names)


def _backward(recipe: Recipe, call: int, turn: int) -> str:
    cotangents = f"[torch.randn_like(end) for end in out{call}]"
    if recipe.derivative == "accumulate":
        return f"torch.autograd.backward(out{call}, {cotangents})"
    weights = f"model{turn}.parameters()"
    weights = f"[w for w in {weights} if w.requires_grad]" if recipe.weights == "frozen" else f"list({weights})"
    return f"torch.autograd.grad(out{call}, {weights}, {cotangents}, materialize_grads=True)"
