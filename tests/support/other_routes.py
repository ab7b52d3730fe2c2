"""Ways to PyTorch's compilers that no built-in target takes, for `benchmarks.harm --target`."""

import torch

from conformance import Target
from conformance.harness.core.needs import Need, Tier
from conformance.harness.targets.routes.base import Eager, Program
from conformance.harness.targets.routes.export import dynamic_shapes


class AsItComes(Target):
    """`torch.compile` with no setting, so that stock PyTorch breaks the graph and leaves the RNN to eager."""

    expresses = Eager.expresses & ~Need.KERNELS
    runs_on_torch = keeps_nesting = True
    warms_like = "compile"

    def build(self, model, inputs):
        return torch.compile(model, backend="aot_eager")


class DecomposedThenCompiled(AsItComes):
    expresses = Need.GRADIENTS | Need.TRAINING | Need.DYNAMIC | Need.PYTHON
    tier, warms_like = Tier.NATIVE, "inductor"

    def build(self, model, inputs):
        return self.build_dynamic(model, inputs, ())

    def build_dynamic(self, model, inputs, dims):
        module = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes(dims)).run_decompositions().module()
        return Program(torch.compile(module), module)


as_it_comes, decomposed_then_compiled = AsItComes("as-it-comes"), DecomposedThenCompiled("decomposed-then-compiled")
