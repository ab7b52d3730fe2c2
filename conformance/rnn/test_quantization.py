"""Quantizers, and the models that they make."""

import torch
from torch import Tensor

from conformance.harness.targets import quantizers
from conformance.kit import (
    CELL_KINDS,
    KINDS,
    Holder,
    Need,
    Oracle,
    Stage,
    attempt,
    cases,
    check_call,
    check_result,
    each_kind,
    leaves,
    make_cell,
    require,
    wrap,
)

EIGHT_BITS = torch.bfloat16  # whose precision that is
QUANTIZABLE = ["gru", "lstm"]
# Wide enough that a rounding of one sign adds up, where honest roundings cancel.
WIDE = {"input_size": 64, "length": 2}


class Output(Holder):
    output_names = ("output",)

    def forward(self, x: Tensor):
        return self.rnn(x)[0]


class Flat(Holder):
    def forward(self, x: Tensor):
        return tuple(leaves(self.rnn(x)))


def named(suffix, group):
    return [case.but(name=f"{case.name}-{suffix}") for case in group]


def demanding(model, rows=False):
    """The input weights lean to one sign. With `rows`, they differ in size from row to row."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "weight_ih" in name:
                weight.mul_(0.25).add_(0.06)
            if rows and "weight" in name:
                weight[::2] *= 0.4
    return model


def cell_model(case):
    return wrap(case.prepare(make_cell(case.config)), case.config).eval()


def cell_inputs(case):
    return tuple(each[0] for each in case.inputs())


def scaled(inputs, factor):
    return (inputs[0] * factor, *inputs[1:])


def require_none(in_float):
    require(not in_float, f"the quantizer left in float: {', '.join(in_float)}")


def check_reach(model, quantized, inputs, precision=EIGHT_BITS):
    require_none(quantizers.float_weights(quantized))
    truth = Oracle(model, precision)(*inputs)
    with attempt(Stage.RUN):
        results = quantized(*inputs)
    check_result(results, truth)


def check_as_in_eager(target, quantized, example, *judged, dynamic=(), precision=EIGHT_BITS):
    require_none(quantizers.float_weights(quantized))  # or a target would pass on a model in float
    oracle = quantizers.AsInEager(quantized, precision, Holder.output_names)
    with quantizers.in_any_form(target):
        built = target.build(quantized, example, dynamic)
        for number, inputs in enumerate(judged, 1):
            check_call(built, oracle, inputs, f"call {number}" if judged[1:] else "")


@cases(
    each_kind(bidirectional=True, layers=2, arguments={"cell": False}),
    each_kind("cell", kinds=CELL_KINDS, arguments={"cell": True}),
    needs=Need.KERNELS,
    axes={"quantized": "dynamic"},
)
def test_reach_dynamic(case, target, cell):
    """PyTorch's dynamic quantization leaves no weight in float, and the results are right to 8 bits."""
    model = cell_model(case) if cell else case.model()
    check_reach(model, quantizers.dynamic(case, model), cell_inputs(case) if cell else case.inputs())


@cases(each_kind(given_state=False), needs=Need.KERNELS, axes={"quantized": "static"})
def test_reach_static(case, target):
    """PyTorch's static quantization leaves no weight in float, and the results have the limit of int8."""
    rnn, inputs = case.rnn(), case.inputs()
    check_reach(Output(rnn), quantizers.static(case, rnn, [inputs]), inputs, torch.int8)


@cases(
    each_kind(given_state=False, length=2, arguments={"form": "whole"}),
    each_kind("decomposed", kinds=["lstm"], given_state=False, length=2, arguments={"form": "decomposed"}),
    each_kind("length", kinds=["gru"], given_state=False, length=2, arguments={"form": "length"}),
    needs=Need.KERNELS,
    axes={"quantized": "pt2e"},
)
def test_reach_pt2e(case, target, form):
    """torchao's x86 quantizer leaves no weight in float, whether or not the RNN is decomposed or its length fixed."""
    model, inputs, quantizer = Flat(case.rnn()).eval(), case.inputs(), quantizers.x86_quantizer(case)
    calibration, dims = ([inputs, case.inputs(length=5)], [{0: "length"}]) if form == "length" else ([inputs], ())
    quantized = quantizers.pt2e(case, model, quantizer, calibration, form != "whole", dims)
    check_reach(model, quantized, calibration[-1])


@cases(
    named("dynamic", each_kind(main=KINDS, given_state=False)),
    needs=Need.ONNX_GRAPH,
    axes={"quantized": "onnxruntime"},
)
def test_reach_onnxruntime(case, target):
    """ONNX Runtime's quantizer leaves no weight of an exported file in float, and the results are right to 8 bits."""
    model = case.model()
    oracle = Oracle(model, EIGHT_BITS)
    with attempt(Stage.EXPORT):
        exported = target.target.export(model, case.inputs(), ())
    file = quantizers.onnxruntime(case, exported)
    require_none(quantizers.float_products(file))
    with quantizers.in_any_form(target):
        check_call(target.load(file), oracle, case.inputs())


@cases(
    each_kind(
        kinds=QUANTIZABLE, main=["lstm"], variants=["lstm"], bidirectional=True, **WIDE, arguments={"weights": "tensor"}
    ),
    each_kind(
        "channels",
        kinds=QUANTIZABLE,
        main=["gru"],
        layers=2,
        batch_first=True,
        **WIDE,
        arguments={"weights": "channel"},
    ),
    each_kind("float16", kinds=QUANTIZABLE, main=[], **WIDE, arguments={"weights": "float16"}),
    needs=Need.QUANTIZED,
    axes={"quantized": "dynamic"},
)
def test_dynamic(case, target, weights):
    """A dynamically quantized RNN gives eager's results, on inputs of a wider and a narrower range than the example."""
    quantized = quantizers.dynamic(case, demanding(case.model(), rows=weights == "channel"), weights)
    example, judged = scaled(case.inputs(), 0.25), [case.inputs(), scaled(case.inputs(), 0.1)]
    precision = torch.float16 if weights == "float16" else EIGHT_BITS
    check_as_in_eager(target, quantized, example, *judged, precision=precision)


@cases(
    each_kind(kinds=QUANTIZABLE, main=["gru"], bidirectional=True, given_state=False, **WIDE),
    needs=Need.QUANTIZED | Need.DYNAMIC,
    axes={"quantized": "dynamic"},
)
def test_dynamic_sizes(case, target):
    """A dynamically quantized RNN gives eager's results at another length and batch size."""
    quantized = quantizers.dynamic(case, demanding(case.model()))
    judged = case.inputs(length=9, batch=3), case.inputs(length=3, batch=17)
    check_as_in_eager(target, quantized, case.inputs(), *judged, dynamic=[{0: "length", 1: "batch"}])


@cases(
    each_kind("long", kinds=["lstm"], main=[], bidirectional=True, given_state=False, length=140),
    each_kind("wide", kinds=["gru"], main=[], bidirectional=True, given_state=False, input_size=1030),
    needs=Need.QUANTIZED | Need.DYNAMIC,
    axes={"quantized": "dynamic"},
)
def test_dynamic_large(case, target):
    """A dynamically quantized RNN gives eager's results on a long sequence, and on a wide input."""
    quantized = quantizers.dynamic(case, case.model())
    judged = scaled(case.inputs(), case.config.input_size**-0.5)  # or honest roundings would grow with the width
    check_as_in_eager(target, quantized, case.inputs(length=3), judged, dynamic=[{0: "length"}])


@cases(
    each_kind(kinds=CELL_KINDS, main=["gru"], **WIDE),
    needs=Need.QUANTIZED,
    axes={"quantized": "dynamic", "module": "cell"},
)
def test_dynamic_cell(case, target):
    """A dynamically quantized cell gives eager's results."""
    quantized = quantizers.dynamic(case, demanding(cell_model(case)))
    check_as_in_eager(target, quantized, scaled(cell_inputs(case), 0.25), cell_inputs(case))


@cases(
    [case.but(scored=False) for case in each_kind(kinds=["lstm"], variants=["lstm"], given_state=False, length=2)],
    needs=Need.QUANTIZED,
    axes={"quantized": "static"},
)
def test_static(case, target):
    """A statically quantized LSTM gives eager's results. PyTorch is retiring this flow, so it is not scored."""
    quantized = quantizers.static(case, case.rnn(), [case.inputs() for _ in range(4)])
    check_as_in_eager(target, quantized, case.inputs(), case.inputs())


@cases(
    named("decomposed", each_kind(main=["lstm"], variants=["relu"], given_state=False, **WIDE)),
    needs=Need.QUANTIZED,
    axes={"quantized": "pt2e"},
)
def test_pt2e(case, target):
    """An RNN whose products torchao has quantized gives eager's results, beyond the calibrated range too."""
    model, quantizer = demanding(Flat(case.rnn()).eval(), rows=True), quantizers.linear_quantizer(case)
    quantized = quantizers.pt2e(case, model, quantizer, [case.inputs() for _ in range(4)], decomposed=True)
    check_as_in_eager(target, quantized, case.inputs(), case.inputs(), scaled(case.inputs(), 3))
