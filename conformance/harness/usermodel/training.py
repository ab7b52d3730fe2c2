"""The study for the case `gradients`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conformance.harness.core.errors import describe
from conformance.harness.pytorch.tensors import copies
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.usermodel.blindness import would_pass
from conformance.harness.usermodel.eager_trace import watch
from conformance.harness.usermodel.oracle import ModelOracle
from conformance.harness.usermodel.prepared import Inapplicable, PreparedModel
from conformance.harness.usermodel.user_model import UserModel
from conformance.harness.usermodel.wrapper import flat_model


class PreparedForTraining(PreparedModel):
    """Of the model in training mode, with its dropout off. With `dropout`, its RNNs have that rate if they had any."""

    def __init__(self, given: UserModel, generator: torch.Generator, dropout: float = 0) -> None:
        self._dropout = dropout
        super().__init__(given, generator)

    @property
    def drops(self) -> bool:
        return any(_drops(self.given.model.get_submodule(name)) for name in self.seen.rnns)

    def _in_its_mode(self, model: nn.Module) -> nn.Module:
        self.example = self.given.example
        for rnn in filter(_drops, model.modules()):
            vars(rnn)["dropout"] = self._dropout
        modules = dict(model.train().named_modules())
        for module in modules.values():
            if isinstance(module, torch.jit.ScriptModule):  # nothing shows which of its parts are random
                module.eval()
        try:
            for name in watch(flat_model(self.given, model), self.example).random:
                if not isinstance(modules[name], nn.RNNBase):
                    modules[name].training = False
        except Exception as error:
            why = describe(error).splitlines()[0]
            self.notes.append(f"Gradients are taken in eval mode, since training mode raises {why}")
            model.eval()
        return model

    def _settles_once(self, oracle: ModelOracle, inputs: Inputs) -> bool:
        if not super()._settles_once(oracle, inputs) or not any(oracle.differentiable):
            return False
        gradients = oracle.gradients(inputs, self.cotangents(oracle))
        finite = all(gradient.isfinite().all() for gradient in gradients.values)
        return finite and not oracle.unsettled and not would_pass(gradients, np.zeros_like)

    def _leave_out_unsettled(self) -> None:
        super()._leave_out_unsettled()
        try:
            (oracle := self.oracle())(*self.example)
            why = "has gradients that are all zero, not finite, or too sensitive to rounding"
            why = why if any(oracle.differentiable) else "has no result with a gradient"
            settles = self._settles([self.example] * 2)
        except Exception as error:
            settles, why = False, f"cannot take two backward passes in eager PyTorch: {describe(error)}"
        if not settles:
            raise Inapplicable(why)

    def cotangents(self, oracle: ModelOracle) -> list[Tensor | None]:
        """For the oracle's last call, in values that every dtype holds exactly."""
        drawn = [torch.randn(shape, generator=self.generator).mul(16).round().div(16) for shape in oracle.shapes]
        return oracle.decided(list(drawn))

    def _choose_calls(self) -> list[Inputs]:
        return [self.draws.like(self.example), copies(self.example)]

    @property
    def steps(self) -> int:
        return 3 * self.seen.steps

    def axes(self) -> list[dict[str, Any]]:
        return [{**axes, "gradients": True} for axes in super().axes()]


def _drops(module: nn.Module) -> bool:
    return isinstance(module, nn.RNNBase) and module.num_layers > 1 and module.dropout > 0
