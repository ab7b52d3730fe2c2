"""The source of what a program does just before and just after its RNN, which an optimizer may fold into it."""

from collections.abc import Iterator

from conformance.harness.cases.recipe import Recipe

_VIEWS = ("last", "first", "tail", "early", "rows", "ahead", "back", "top", "bottom", "merged", "transposed")


def members(recipe: Recipe) -> Iterator[str]:
    size = recipe.config.input_size
    fronts = {
        "linear": f"nn.Linear({size}, {size})",
        "activated": f"nn.Linear({size}, {size})",
        "normed": f"nn.BatchNorm1d({size})",
        "convolved": f"nn.Conv1d({size}, {size}, 3, padding=1)",
        "embedded": f"nn.Embedding({size + 1}, {size})",
    }
    if recipe.before in fronts:
        yield f"self.front = {fronts[recipe.before]}"
    if recipe.before == "affine":
        yield from (f"self.{name} = nn.Parameter(torch.randn({size}))" for name in ("scale", "shift"))
    if recipe.after in ("head", "classified", "reads"):
        yield f"self.head = nn.Linear({recipe.config.output_size}, 4)"


def _steps(recipe: Recipe, index: str) -> str:
    """The subscript that takes `index` of the time axis."""
    return f":, {index}" if recipe.config.time_axis else index


def front(recipe: Recipe) -> list[str]:
    config = recipe.config
    # These modules take (batch, features, length).
    to, back = ("transpose(1, 2)",) * 2 if config.batch_first else ("permute(1, 2, 0)", "permute(2, 0, 1)")
    channels, half = f"x = self.front(x.{to}).{back}", config.input_size // 2
    lines = {
        "none": [],
        "linear": ["x = self.front(x)"],
        "scaled": [] if recipe.packed else ["x = x + 0.25", "x.mul_(0.5)"],
        "view": ["x = torch.stack([x, -x], -1)[..., 1]"],
        "normed": [channels],
        "affine": ["x = x * self.scale + self.shift"],
        "activated": ["x = self.front(x).relu()"],
        "convolved": [channels],
        "embedded": ["x = self.front((x > 0).sum(-1))"],
        "joined": [f"x = torch.cat([x[..., {half}:].tanh(), x[..., :{half}]], -1)" if half else "x = x.tanh()"],
        "flipped": [f"x = x.flip({config.time_axis})"],
        "swapped": ["x = x.transpose(0, 1).contiguous().tanh()", "x = x.transpose(0, 1)"],
        "cropped": [f"x = x[{_steps(recipe, f'{min(config.length - 1, 1)}:')}]"],
        "thinned": [f"x = x[{_steps(recipe, '::2')}]"],
        "padded": [f"x = nn.functional.pad(x, (0, 0, {'' if config.batch_first else '0, 0, '}1, 1))"],
    }[recipe.before]
    return [*lines, "taken = x"] if "taken" in recipe.returned([]) else lines


def reads(recipe: Recipe) -> Iterator[str]:
    """Of a bidirectional RNN, `ahead` is the forward direction's half of the features, and `back` the other's."""
    config, time = recipe.config, recipe.config.time_axis
    half, last, first = (config.output_size + 1) // 2, _steps(recipe, "-1"), _steps(recipe, "0")
    every_row = "" if time else ", :"
    expressions = {
        "last": f"y[{last}]",
        "first": f"y[{first}]",
        "tail": f"y[{_steps(recipe, '-1:')}]",
        "early": f"y[{_steps(recipe, ':2')}]",
        "rows": "y[:2]" if time else "y[:, :2]",
        "ahead": f"y[..., :{half}]",
        "back": f"y[..., -{half}:]",
        "ends": f"torch.cat([y[{last}{every_row}, :{half}], y[{first}{every_row}, -{half}:]], -1)",
        "top": "h[-1]",
        "bottom": f"{recipe.state_names[-1]}[0]",
        "merged": "torch.cat([h[-2], h[-1]], -1)" if config.bidirectional else "h.transpose(0, 1).flatten(1)",
        "classified": f"self.head(y[{last}])",
        "head": "self.head(y)",
        "halves": f"y[..., :{half}] + y[..., -{half}:]",
        "pooled": f"y.mean({time})",
        "peak": f"y.amax({time})",
        "rectified": "y.relu()",
        "squashed": "y.tanh()",
        "rescaled": "y * 1.5",
        "normalized": f"nn.functional.layer_norm(y, ({config.output_size},), eps=0.5)",
        "skip": "y + x[..., :1]",
        "mirrored": f"y.flip({time})",
        "transposed": "y.transpose(0, 1)",
    }
    several = len(recipe.returned(recipe.state_names)) > 1  # which must share no memory
    for word in recipe.reads:
        yield f"{word} = {expressions[word]}{'.clone()' if several and word in _VIEWS else ''}"
