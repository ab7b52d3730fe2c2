"""Loading a module or an exported program from a bug report's folder."""

import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch

from conformance.harness.core.adapter import Adapter
from conformance.harness.core.trace import Load
from conformance.harness.targets.routes.base import Size
from conformance.harness.targets.routes.builtin import as_target
from conformance.harness.targets.routes.export import Exported
from conformance.harness.targets.routes.loaded import Loaded, load


def load_saved(adapter: Adapter, step: Load, options: Mapping[str, Any], user_model: Sequence[str] | None) -> Loaded:
    """`user_model` is the module of a user's function, that function, and the module's name when it was pickled."""
    target, example = as_target(adapter), tuple(step.example)
    target.options = {**target.options, **options}
    if step.artifact.endswith(".pt2"):
        return load(target, replace(step, artifact=Exported(torch.export.load(step.artifact), example)))
    saved: Any = step.dims
    dims = [{axis: Size.of(**facts) for axis, facts in axes} for axes in saved]
    return load(target, replace(step, artifact=_unpickled(step.artifact, user_model), example=example, dims=dims))


def _unpickled(file: str, user_model: Sequence[str] | None) -> Any:
    source = f"{file.removesuffix('.pt')}_source"
    if user_model:
        sys.modules[user_model[2]] = import_module(user_model[0])

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(source if module.startswith("conformance.") else module, name)

    model = torch.load(file, pickle_module=SimpleNamespace(__name__="pickle", Unpickler=Unpickler), weights_only=False)
    if user_model and isinstance(model, tuple):  # it could not be pickled
        settings, weights = model
        model = import_module(source).Model(getattr(sys.modules[user_model[2]], user_model[1])()[0])
        model.load_state_dict(weights)
        for name, module in model.named_modules():
            vars(module).update(settings[name])
    return model
