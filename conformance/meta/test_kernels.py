"""Every ATen RNN operator without data, against its real kernel, or an account of it where that needs a GPU."""

import torch
from parameterized import parameterized

from conformance.kit import Need, Stage, attempt, cases
from conformance.meta.agreement import call, converted, faking, require_agreement, require_symbolic
from conformance.meta.samples import OPERATORS


def call_fake(sample, static_shapes):
    with faking() as mode:
        arguments = converted(sample.arguments, lambda tensor: mode.from_tensor(tensor, static_shapes=static_shapes))
        return call(sample.operator, arguments)


def meta(sample):
    """On the meta device, an operator gives the real shapes, strides, dtypes and aliasing."""
    # Lengths and batch sizes stay on the CPU, whatever the device of the data.
    arguments = converted(sample.arguments, lambda t: t if t.dtype == torch.int64 else t.to("meta"))
    with attempt(Stage.RUN):
        found = call(sample.operator, arguments)
    require_agreement(sample, found)


def fake(sample):
    """On fake tensors, an operator gives the real shapes, strides, dtypes and aliasing."""
    require_agreement(sample, call_fake(sample, static_shapes=True))


def symbolic(sample):
    """With symbolic sizes an operator agrees too, and leaves the length and the batch symbolic."""
    found = call_fake(sample, static_shapes=False)
    require_agreement(sample, found)
    require_symbolic(sample, found)


@parameterized.expand(
    [(meta,), (fake,), (symbolic,)],
    name_func=lambda function, number, given: f"test_{given.args[0].__name__}",
    doc_func=lambda function, number, given: given.args[0].__doc__,
)
@cases(OPERATORS, needs=Need.KERNELS | Need.GRADIENTS)  # oneDNN keeps its workspace only in grad mode
def test_operator(case, target, check, operator, sampler, **options):
    check(sampler(case, operator, **options))
