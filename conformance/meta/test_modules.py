"""RNN modules without data."""

import torch

from conformance.kit import (
    Need,
    Oracle,
    Stage,
    attempt,
    cases,
    check_call,
    each_kind,
    leaves,
    make_rnn,
    require,
    wrap,
)
from conformance.meta.agreement import faking

STACK = {"layers": 2, "bidirectional": True, "length": 2}


def check_shapes(case, device, backward):
    config = case.config
    with torch.device("meta"):
        rnn = make_rnn(config)
    for name, weight in list(rnn.named_parameters()):
        setattr(rnn, name, torch.nn.Parameter(torch.empty(weight.shape, device=device)))
    x = torch.empty(config.input_shape, device=device, requires_grad=backward)
    rnn.flatten_parameters()
    results = leaves(rnn(x))
    found = [(tuple(tensor.shape), tensor.device.type) for tensor in results]
    shapes = [(config.length, config.batch, config.output_size), *config.state_shapes]
    require(found == [(shape, device) for shape in shapes], f"the results are {found}, expected {shapes} on {device}")
    if backward:
        sources = [x, *rnn.parameters()]
        gradients = torch.autograd.grad(sum(tensor.sum() for tensor in results), sources)
        require([g.shape for g in gradients] == [s.shape for s in sources], "a gradient has the wrong shape")


@cases(each_kind(**STACK), needs=Need.KERNELS | Need.GRADIENTS)
def test_meta(case, target):
    """A module on the meta device runs forward and backward, and gives the documented shapes."""
    with attempt(Stage.RUN):
        check_shapes(case, "meta", backward=True)


@cases(each_kind(**STACK), each_kind("grad-mode", needs=Need.GRADIENTS, **STACK), needs=Need.KERNELS)
def test_fake_cuda(case, target):
    """A module on fake CUDA tensors flattens its weights and runs, with or without a GPU."""
    with faking():
        check_shapes(case, "cuda", backward=False)


@cases(
    each_kind("to-empty", main=["lstm"], length=2, arguments={"assign": False}),
    each_kind("assigned", main=["gru"], length=2, arguments={"assign": True}),
)
def test_materialised(case, target, assign):
    """A module that was built on the meta device, then given real weights, computes with those."""
    trained = case.model()
    with torch.device("meta"):
        model = wrap(make_rnn(case.config), case.config).eval()
    (model if assign else model.to_empty(device=case.device)).load_state_dict(trained.state_dict(), assign=assign)
    oracle = Oracle(trained)
    check_call(target.build(model, case.inputs()), oracle, case.inputs())
