"""A user's model in the folder of a bug report, where its file is `user_model.py`."""

import inspect
import sys
from pathlib import Path

import torch
from torch import nn

from conformance.harness.cases.source import IMPORTS
from conformance.harness.system.files import write_atomically

_FIXED = set(vars(nn.Module())) - {"training"}


def save_flat_model(model: nn.Module, file: Path) -> None:
    """As `save_model`. A model that cannot be pickled is saved as its settings and weights alone."""
    module = sys.modules[type(model).__module__]
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type) and name not in IMPORTS}
    del classes["Model"]
    imports = [f"from {kind.__module__} import {kind.__name__} as {name}\n" for name, kind in classes.items()]
    write_atomically(file.with_name(f"{file.stem}_source.py"), "".join(imports) + inspect.getsource(module))
    try:
        torch.save(model, file)
    except Exception:
        settings = {name: {"training": each.training} for name, each in model.named_modules()}
        for name, each in model.named_modules():
            settings[name] |= {"dropout": each.dropout} if isinstance(each, nn.RNNBase) else {}
        settings[""] = {name: value for name, value in vars(model).items() if name not in _FIXED}
        torch.save((settings, model.state_dict()), file)
