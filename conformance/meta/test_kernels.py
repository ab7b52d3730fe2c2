"""Every ATen RNN operator without data, against its real kernel, or its documented shapes where that needs a GPU."""

import torch
from parameterized import param, parameterized

from conformance.harness.kit import Case, Need, Stage, attempt, cases, leaves, require
from conformance.meta.agreement import converted, example_value, faking, require_agreement
from conformance.meta.samples import SAMPLES

OPERATORS = [param(name=name) for name in SAMPLES]
# oneDNN keeps its workspace only in grad mode.
NEEDS = Need.KERNELS | Need.GRADIENTS


def named(function, number, parameters):
    return f"{function.__name__}_{parameters.kwargs['name']}"


def agree_when_fake(sample, static_shapes):
    with faking() as mode:
        arguments = converted(sample.arguments, lambda tensor: mode.from_tensor(tensor, static_shapes=static_shapes))
        results = sample.operator(*arguments)
    require_agreement(sample, arguments, results)
    return arguments


def same_docstring(function, number, parameters):
    return function.__doc__


@parameterized.expand(OPERATORS, name_func=named, doc_func=same_docstring)
@cases([Case()], needs=NEEDS)
def test_meta(case, target, name):
    """On the meta device, an operator gives the real shapes, strides, dtypes and aliasing."""
    sample = SAMPLES[name](case)
    # Lengths and batch sizes stay on the CPU, whatever the device of the data.
    arguments = converted(sample.arguments, lambda t: t if t.dtype == torch.int64 else t.to("meta"))
    with attempt(Stage.RUN):
        results = sample.operator(*arguments)
    require_agreement(sample, arguments, results)


@parameterized.expand(OPERATORS, name_func=named, doc_func=same_docstring)
@cases([Case()], needs=NEEDS)
def test_fake(case, target, name):
    """On fake tensors, an operator gives the real shapes, strides, dtypes and aliasing."""
    sample = SAMPLES[name](case)
    agree_when_fake(sample, static_shapes=True)


@parameterized.expand(OPERATORS, name_func=named, doc_func=same_docstring)
@cases([Case()], needs=NEEDS)
def test_symbolic(case, target, name):
    """With symbolic sizes an operator agrees too, and leaves the length and the batch symbolic."""
    sample = SAMPLES[name](case)
    arguments = agree_when_fake(sample, static_shapes=False)
    for size in leaves(arguments)[0].shape:
        fixed = isinstance(size, int) or size.node.expr.is_number
        require(not fixed or example_value(size) not in sample.symbolic, f"the input's size {size} was fixed")
