"""Constructor options, sizes and unusual inputs."""

import itertools

import torch

from conformance.kit import (
    KINDS,
    Case,
    Config,
    Expected,
    Need,
    Oracle,
    Tier,
    as_programs,
    cases,
    check_result,
    check_values,
    each_kind,
    leaves,
    play,
    rotating,
)

# A covering array: every pair of values of type, direction, layers, dtype, bias, layout and state is in some row.
COVER = """
    tanh-uni-l2-f16-nostate tanh-uni-l1-f64-nobias-batchfirst tanh-bi-l1-f32-unbatched-nostate
    tanh-uni-l3-bf16-nobias-batchfirst-unbatched relu-uni-l1-f32-nobias-nostate relu-uni-l3-bf16-batchfirst
    relu-uni-l1-f16-nobias-unbatched-nostate relu-bi-l2-f64-batchfirst-unbatched-nostate gru-uni-l1-bf16
    gru-bi-l1-f16-nobias-batchfirst gru-uni-l3-f64-nobias-unbatched-nostate gru-uni-l2-f32-batchfirst-unbatched
    lstm-bi-l3-f32-nostate lstm-uni-l1-f64-nobias-batchfirst-nostate lstm-uni-l2-bf16-unbatched-nostate
    lstm-uni-l1-f16-batchfirst-unbatched lstmp-uni-l1-f64-nobias lstmp-uni-l2-f32-nobias-batchfirst
    lstmp-uni-l3-f16-unbatched lstmp-bi-l1-bf16-nobias-batchfirst-unbatched-nostate
""".split()  # noqa: SIM905
SMOKE = ("gru-bi-l2-f32-batchfirst", "lstm-uni-l2-f32-nobias-nostate", "tanh-uni-l2-f32-unbatched")
WIDTHS = (2, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 129, 257)


def option_cases():
    """The covering array, and every combination in float32, the one dtype that all back ends have."""
    layouts = ({}, {"batch_first": True}, {"batched": False})
    crossed = [
        Config(kind, bidirectional, 2, bias=bias, given_state=given, **layout).label
        for kind, bidirectional, bias, given, layout in itertools.product(KINDS, *[(True, False)] * 3, layouts)
        if layout or not (bias and given)
    ]
    for label in dict.fromkeys([*COVER, *crossed]):
        reach = Tier.MAIN if label in (*SMOKE, *COVER[::2]) else Tier.ALL
        yield Case(label, Config.parse(label), smoke=label in SMOKE, reach=reach)


def width_cases():
    """Each width serves once as the hidden size, once as the input size and once as the batch."""
    for index, width in enumerate(WIDTHS):
        sizes = {"input_size": WIDTHS[index - 5], "batch": WIDTHS[index - 9], "projection": max(1, width * 3 // 4)}
        main = rotating(index) if index % 4 == 2 else ()
        yield from each_kind(f"hidden{width}", main=main, hidden_size=width, length=2, **sizes)


@cases(as_programs(option_cases()))
def test_options(case, target, recipe):
    """Bias, batch_first, unbatched input and the default state mean what the documentation says."""
    play(case, target, recipe)


@cases(
    each_kind("length1", main=[], variants=["gru"], smoke=["lstm"], length=1, bidirectional=True, layers=2),
    each_kind("batch1", main=[], smoke=["gru"], batch=1, bidirectional=True),
    each_kind("ones", main=["lstm"], length=1, batch=1, input_size=1, hidden_size=1, kinds=KINDS[:4]),
    each_kind(
        "square", main=[], length=4, batch=4, input_size=4, hidden_size=4, projection=3, layers=2, bidirectional=True
    ),
    each_kind("square-batchfirst", main=[], length=4, batch=4, batch_first=True, layers=2),
    each_kind("deep", main=[], layers=6, length=2),
    each_kind("wide", main=[], input_size=1030, hidden_size=520, projection=260, batch=2, length=2),
    each_kind("crowd", main=[], batch=1030, length=2),
    each_kind("batch0", main=["tanh", "gru", "lstm"], batch=0),
    width_cases(),
)
def test_size(case, target):
    """Every size works: empty, 1, all alike, and on both sides of each vector width."""
    model = case.model()
    if case.config.kind == "relu" and case.config.hidden_size == 1:  # a lone relu that is off would pass on zeros
        model.rnn.bias_ih_l0 += 4
    check_values(target, model, case.inputs(), case.inputs())


@cases(
    as_programs(
        each_kind("t9", main=["lstm"], length=9, batch_first=True),
        each_kind("t35", main=[], length=35, bidirectional=True),
        each_kind("t260", main=[], length=260, batch=2),
    )
)
def test_long(case, target, recipe):
    """The state is carried through every step of a long sequence."""
    play(case, target, recipe)


@cases(each_kind(main=["gru"]), each_kind("f16", main=[], precision="f16"))
def test_saturating(case, target):
    """Activations stay accurate from the steep part of their curve to far out on the flat."""
    x, *state = case.inputs()
    # One feature a row carries the whole magnitude, so that no large terms cancel and rounding stays small.
    largest = 4 if case.config.precision == "f32" else 3
    magnitudes = torch.logspace(0.5, largest, case.config.batch).to(x)[:, None]
    spikes = x.clamp(-3, 3) * magnitudes * (x.abs() == x.abs().amax(-1, keepdim=True))
    dense = [(10 * x, *state)] if case.config.precision == "f32" else []
    check_values(target, case.model(), case.inputs(), *dense, (spikes, *state))


@cases(each_kind(main=["lstm"]))
def test_large_state(case, target):
    """A large initial state is used as it is. Nothing clips the cell."""
    x, *state = case.inputs()
    scales = (5, 300)
    check_values(
        target, case.model(), case.inputs(), (x, *(part * scale for part, scale in zip(state, scales, strict=False)))
    )


@cases(each_kind(main=[], length=2))
def test_large_weights(case, target):
    """Weights and biases far beyond their initial scale, as training leaves them, are used as they are."""
    model = case.model()
    for name, weight in model.named_parameters():
        weight.view(-1)[:: len(weight.view(-1)) // 3] *= 10 if "hh" in name or "hr" in name else 60
    check_values(target, model, case.inputs(), case.inputs())


@cases(each_kind(main=[], length=4))
def test_zeros(case, target):
    """A step of zeros is data, not padding, and a step that repeats the last one is still a step."""
    x, *state = case.inputs()
    x[1, 0] = x[-1, 1] = x[:, 2] = 0
    x[2] = x[1]
    check_values(target, case.model(), case.inputs(), (x, *state), (0 * x, *(0 * part for part in state)))


@cases(each_kind(main=[], variants=["lstm"]), needs=Need.STRIDES)
def test_strided(case, target):
    """Inputs and states may be views: transposed, sliced with a step, offset or expanded."""

    def offset(tensor):
        return torch.cat([tensor.new_ones(3), tensor.flatten()])[3:].view_as(tensor)

    def transposed(tensor):
        return tensor.transpose(0, 2).contiguous().transpose(0, 2)

    x, *state = case.inputs()
    views = (torch.stack([x + 1, x], -1)[..., 1], *(part[:, :1].expand_as(part) for part in state))
    judged = [tuple(map(offset, case.inputs())), tuple(map(transposed, case.inputs())), views]
    if x.is_cuda:  # cuDNN refuses a state that is not contiguous, so eager promises nothing for one
        judged = [(x, *(part.contiguous() for part in state)) for x, *state in judged]
    check_values(target, case.model(), case.inputs(), *judged)


@cases(each_kind(kinds=["lstm", "lstmp"], main=[], precision="f16", length=12))
def test_memory(case, target):
    """A cell that forgets nothing keeps the whole precision of its dtype from step to step."""
    model, size = case.model(), case.config.hidden_size
    model.rnn.bias_ih_l0[size : 2 * size] += 30
    check_values(target, model, case.inputs(), case.inputs())


def _with_nan(case):
    x, *state = case.inputs()
    x[1, 2, 3] = torch.nan
    return (x, *state)


@cases(each_kind(main=["gru"], bidirectional=True), axes={"values": "nonfinite", "watches": "isolation"})
def test_nan_isolated(case, target):
    """A NaN in one sequence never reaches another sequence of the batch, or the next call."""
    model, inputs, clean = case.model(), _with_nan(case), case.inputs()
    oracle, others = Oracle(model), [0, 1, 3, 4]
    truth = oracle(*inputs)
    built = check_values(target, model, case.inputs(), case.inputs())
    got = tuple(tensor[:, others] for tensor in leaves(built(*inputs)))
    check_result(got, Expected(tuple(t[:, others] for t in leaves(truth.values)), truth.dtype, truth.names))
    check_result(built(*clean), oracle(*clean), "in the call after the NaN")


@cases(each_kind(main=["relu", "gru", "lstm"]), axes={"values": "nonfinite"})
def test_nan_propagates(case, target):
    """A NaN in the input shows in that sequence's later results, rather than turning into a plausible number."""
    check_values(target, case.model(), case.inputs(), _with_nan(case))
