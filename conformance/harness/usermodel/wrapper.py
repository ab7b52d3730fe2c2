"""A user's model in a module that takes and returns plain tensors, as every route can. Its source is written for it."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from torch import Tensor, nn

from conformance.harness.cases.source import IMPORTS, module_of
from conformance.harness.usermodel.nesting import branches, has_fields, tensors_in
from conformance.harness.usermodel.user_model import UserModel

_SOURCE = """class Model(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, {inputs}):
        result = self.model({arguments})
        return {results}
"""


def flat_model(given: UserModel, model: nn.Module, results: Mapping[str, Tensor] | None = None) -> nn.Module:
    """`model`, called as `given` calls its own. It returns the tensors at those paths, or else the whole result."""
    writer = _Arguments()
    positional = [writer.spelled(value) for value in given.args]
    keywords = [
        f"{name}={writer.spelled(value)}" if name.isidentifier() else f"**{{{name!r}: {writer.spelled(value)}}}"
        for name, value in given.kwargs.items()
    ]
    ends = [f"torch.view_as_real({path})" if end.is_complex() else path for path, end in (results or {}).items()]
    source = _SOURCE.format(
        inputs=", ".join(f"input{place}: Tensor" for place in range(len(given.tensors))),
        arguments=", ".join(positional + keywords),
        results=f"({', '.join(ends)},)" if ends else "result",
    )
    module = module_of(f"{IMPORTS}\n\n{source}")
    vars(module).update(writer.classes)
    flat = module.Model(model)
    vars(flat).update(writer.constants, training=model.training, output_names=list(results or ()))
    return flat


class _Arguments:
    def __init__(self) -> None:
        self._places: Iterator[int] = count()
        self.classes: dict[str, type] = {}
        self.constants: dict[str, Any] = {}

    def spelled(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return f"input{next(self._places)}"
        if not any(tensors_in(value, "")):
            return self._constant(value)
        parts = {key: self.spelled(part) for key, part in branches(value).items()}
        if has_fields(value):
            return f"{self._class(value)}({', '.join(f'{key}={part}' for key, part in parts.items())})"
        if isinstance(value, Mapping):
            literal = f"{{{', '.join(f'{key!r}: {part}' for key, part in parts.items())}}}"
            return literal if type(value) is dict else f"{self._class(value)}({literal})"
        return f"[{', '.join(parts.values())}]" if isinstance(value, list) else f"({', '.join(parts.values())},)"

    def _class(self, value: Any) -> str:
        name = type(value).__name__.replace("Model", "Model_")
        self.classes[name] = type(value)
        return name

    def _constant(self, value: Any) -> str:
        with suppress(ValueError, SyntaxError):
            if type(literal := ast.literal_eval(repr(value))) is type(value) and literal == value:
                return repr(value)
        self.constants[name := f"constant{len(self.constants)}"] = value
        return f"self.{name}"
