"""A subclass of Target, as the docs of commit 49484e2 describe one."""

from conformance import Target


class Flawed(Target):
    """It negates a GRU's input, and has no float16."""

    name, runs_on_torch, dtypes = "flawed", True, "f32"

    def build(self, model, inputs):
        gru = any(getattr(module, "mode", "") == "GRU" for module in model.modules())
        return (lambda x, *state: model(-x, *state)) if gru else model


target = Flawed()
