"""Five faults that PyTorch once had, each brought back for the one case that loads its target."""

from unittest import mock

import torch
from torch import nn

from conformance.harness.cases.reference_model import substitute
from conformance.harness.targets.routes.compile import CompileTarget
from conformance.harness.targets.routes.jit import TorchScript


class Compiles(CompileTarget):
    runs_on_torch = True

    def __init__(self, name):
        super().__init__(name, "aot_eager")


class FlattensOutsideAutograd(Compiles):
    """torchdynamo#975: the graph points new tensors at the weights' storage, which cuts them off from autograd."""

    def recorder(self):
        def flatten_parameters(rnn):
            rnn._flat_weights = [weight.detach() for weight in rnn._flat_weights]

        mock.patch.object(nn.RNNBase, "flatten_parameters", flatten_parameters).start()
        mock.patch.object(nn.RNNBase, "_update_flat_weights", lambda rnn: None).start()
        return super().recorder()


class TracesModuleCall(Compiles):
    """pytorch#129285: Dynamo steps through `Module._call_impl`. It still does when a class overrides `__call__`."""

    def compile(self, model, recorder, **settings):
        def call(module, *arguments):
            return module._call_impl(*arguments)

        mock.patch.object(type(model.links[0]), "__call__", call, create=True).start()
        return super().compile(model, recorder, **settings)


class GuardsArraysByIdentity(Compiles):
    """pytorch#126246: compiled code is valid only for the very array that it was traced with."""

    def compile(self, model, recorder, **settings):
        program, seen = super().compile(model, recorder, **settings), []
        run = program.run

        def guarded(*inputs):
            if not any(array is model.mean for array in seen):
                seen.append(model.mean)
                torch.compiler.reset()
            return run(*inputs)

        program.run = guarded
        return program


class HidesTheRnn(TorchScript):
    """pytorch#10638: the tracer never sees an RNN operator, only whatever stands in for it."""

    runs_on_torch = True

    def build(self, model, inputs):
        substitute(model)
        return super().build(model, inputs)


loses_gradients = FlattensOutsideAutograd("loses-gradients")
traces_module_call = TracesModuleCall("traces-module-call")
guards_by_identity = GuardsArraysByIdentity("guards-by-identity")
hides_the_rnn = HidesTheRnn("hides-the-rnn", "trace")
