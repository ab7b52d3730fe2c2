"""A whole generated program as ordinary PyTorch, for a failure to show."""

from conformance.harness.cases.codegen import model_source
from conformance.harness.cases.config import Config
from conformance.harness.cases.grammar import UPDATE
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.script import Action, Script


def listing(recipe: Recipe) -> str:
    """`build` stands for the target. The case itself draws its weights and inputs from its seed."""
    notes = {
        "weights as training leaves them": recipe.weights == "trained",
        "a raised bias in the gate that forgets": recipe.weights == "retentive",
        f"dynamic {' and '.join(recipe.varying)}": recipe.varying,
        f"input values: {recipe.values}": recipe.values != "normal",
        "a call on ordinary values first": recipe.opens_plainly,
    }
    remarks = [f"# With {note}" for note, holds in notes.items() if holds]
    settings = [] if recipe.config.precision == "f32" else [f"torch.set_default_dtype({recipe.config.dtype})"]
    if not recipe.trains:
        settings.append("torch.set_grad_enabled(False)")
    return "\n".join(
        [model_source(recipe), "", *remarks, *settings, *(_line(recipe, each) for each in Script(recipe).whole())]
    )


def _line(recipe: Recipe, action: Action) -> str:
    model, call = action.model, action.call
    match action.do:
        case "build":
            return f"run{model} = build(model{model} := Model().{'train' if recipe.training_mode else 'eval'}())"
        case "call":
            return f"out{call} = run{model}({_arguments(recipe, action.sizes, call - 1, action.feeds)})"
        case "evaluate":
            return f"with torch.no_grad(): run{model}({_arguments(recipe, action.sizes, call, False)})"
        case "backward":
            return _backward(recipe, call, model)
        case "edit":
            return f"for result in out{call}: result.detach().add_(1)"
    return f"for weight in model{model}.parameters(): weight.detach().mul_({UPDATE})"


def _arguments(recipe: Recipe, sizes: Config, earlier: int, feeds: bool) -> str:
    shapes = {"x": sizes.input_shape, **dict(zip("hc", recipe.state_shapes(sizes), strict=False))}
    options = dict.fromkeys(recipe.differentiated, ", requires_grad=True")
    words = {name: f"torch.randn({shape}{options.get(name, '')})" for name, shape in shapes.items()}
    order = ".sort(descending=True)[0]" if recipe.input == "sorted" else ""
    words["lengths"] = f"torch.randint(1, {sizes.length + 1}, ({sizes.batch},)){order}"
    words["flag"] = f"torch.tensor({earlier % 3 > 0})"
    if feeds:
        words |= {name: f"out{earlier}[{place}].detach()" for place, name in enumerate(recipe.output_names)}
    return ", ".join(words[name] for name in recipe.input_names)


def _backward(recipe: Recipe, call: int, turn: int) -> str:
    cotangents = f"[torch.randn_like(end) for end in out{call}]"
    if recipe.derivative == "accumulate":
        return f"torch.autograd.backward(out{call}, {cotangents})"
    weights = f"model{turn}.parameters()"
    weights = f"[w for w in {weights} if w.requires_grad]" if recipe.weights == "frozen" else f"list({weights})"
    return f"torch.autograd.grad(out{call}, {weights}, {cotangents}, materialize_grads=True)"
