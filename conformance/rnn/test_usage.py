"""Ordinary ways to use an RNN that a compiler's own operator for it easily gets wrong."""

import warnings

import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from conformance.kit import (
    Holder,
    Need,
    Oracle,
    Pack,
    Stage,
    attempt,
    cases,
    check_call,
    check_gradients,
    check_result,
    check_step,
    check_values,
    draw_cotangents,
    each_kind,
    require,
    skip,
    with_grad,
)

# On oneDNN, eager's own LSTM needs its output unchanged, and has no forward derivative.
PLAIN = {"kinds": ["tanh", "gru", "lstmp"], "given_state": False}


def rnn_off_cudnn(case):
    if case.device.startswith("cuda"):
        raise skip("cuDNN has only a backward derivative, of an unchanged output")
    return case.rnn()


class Output(Holder):
    def forward(self, x):
        return self.rnn(x)[0]


class Activated(Holder):
    def forward(self, x):
        return self.rnn(x)[0].sigmoid_()


class Gradient(Holder):
    def forward(self, x):
        return torch.func.grad(lambda x: self.rnn(x)[0].square().sum())(x)


class Jacobian(Holder):
    def forward(self, x):
        return torch.func.jacrev(lambda x: self.rnn(x)[0][-1, 0, :2])(x)


class Tangent(Holder):
    def forward(self, x):
        return torch.func.jvp(lambda x: self.rnn(x)[0], (x,), (x.cos(),))[1]


class Dual(Holder):
    def forward(self, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(self.rnn(forward_ad.make_dual(x, x.cos()))[0]).tangent


TRANSFORMS = {"grad": Gradient, "jacrev": Jacobian, "jvp": Tangent, "dual": Dual}


@cases(each_kind(**PLAIN, main=["gru"], batch_first=True, length=2), needs=Need.GRADIENTS)
def test_changed_output(case, target):
    """A caller may change the output in place before the backward pass, as `y += x` does."""
    model = Output(rnn_off_cudnn(case)).train()
    oracle, inputs = Oracle(model), with_grad(case.inputs())
    built = target.build(model, with_grad(case.inputs()))
    output = built(*inputs)
    check_result(output, oracle(*inputs))
    built.edit(output, 0)
    cotangents = draw_cotangents(case, output)
    found = built.gradients(output, cotangents, oracle.sources(inputs))
    check_result(found, oracle.gradients(inputs, cotangents))


@cases(each_kind(**PLAIN, main=["gru"], length=2), needs=Need.GRADIENTS)
def test_activated_training(case, target):
    """So may the model itself, with an activation that works in place."""
    check_gradients(case, target, Activated(rnn_off_cudnn(case)), lambda: with_grad(case.inputs()))


@cases(each_kind(main=["tanh"], given_state=False, length=2))
def test_activated_inference(case, target):
    """An activation may take over the memory of the RNN's output."""
    check_values(target, Activated(case.rnn()).eval(), case.inputs(), case.inputs())


@cases(
    (case for name in TRANSFORMS for case in each_kind(name, **PLAIN, main=["gru"], length=2, arguments={"way": name})),
    needs=Need.GRADIENTS | Need.LIVE | Need.PYTHON,
)
def test_transform(case, target, way):
    """A model may take a derivative of its own RNN, backward or forward."""
    model = TRANSFORMS[way](rnn_off_cudnn(case)).train()
    oracle = Oracle(model, derivatives=True)
    with torch.no_grad():
        check_call(target.build(model, case.inputs()), oracle, case.inputs())


@cases(
    each_kind(kinds=["tanh", "gru", "lstm"], main=["gru"], given_state=False, layers=2, length=3),
    needs=Need.GRADIENTS | Need.DYNAMO,
)
def test_decomposed_training(case, target):
    """A program that was exported and decomposed can be compiled and trained, with a length that may be dynamic."""
    model = Output(case.rnn()).train()
    oracle = Oracle(model)
    with attempt(Stage.EXPORT):
        program = torch.export.export(model, case.inputs(), dynamic_shapes=({0: torch.export.Dim.AUTO},))
        module = program.run_decompositions().module()
    check_step(case, target.compiler(evidence=False)(module), oracle, case.inputs)
    target.builds.clear()  # the graph holds no RNN whose owner could be asked for


@cases(each_kind(main=["gru"], given_state=False), needs=Need.KERNELS)
def test_flop_count(case, target):
    """Eager's count of a dense or a packed call is the same under `inference_mode`, where it sees decompositions."""
    rnn, (x,) = case.rnn(), case.inputs()
    for given in (x, Pack()(x, torch.arange(case.config.batch) % case.config.length + 1)):
        counts = []
        for mode in (torch.no_grad, torch.inference_mode):
            with attempt(Stage.RUN), mode(), FlopCounterMode(display=False) as counter:
                rnn(given)
            counts.append(counter.get_total_flops())
        require(counts[0] == counts[1], f"it counts {counts[1]} FLOPs under inference_mode, and else {counts[0]}")


@cases(each_kind(main=["gru"], length=1), needs=Need.ATEN_GRAPH)
def test_quiet(case, target):
    """Capturing an RNN gives no warning about the module's own attributes, which its user cannot act on."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        check_values(target, case.model(), case.inputs(), case.inputs())
    about = [str(warning.message) for warning in seen if "_flat_weights" in str(warning.message)]
    require(not about, f"it warns: {about[:1]}")
