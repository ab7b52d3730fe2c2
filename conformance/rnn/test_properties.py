"""Drawn programs, and laws that need no oracle. Draws can change with Hypothesis, so none is scored."""

import functools
from dataclasses import replace

import torch

from conformance.harness.cases.grammar import AXES
from conformance.harness.cases.strategies import recipes
from conformance.harness.targets.programs import play
from conformance.harness.targets.properties import for_all, for_all_scripts
from conformance.harness.targets.scope import scope_of
from conformance.kit import Expected, Need, cases, check_result, check_values, each_kind, leaves, wrap
from conformance.rnn.test_packed import Padded

# A law makes a program of its own, and takes only the network from the grammar.
NETWORKS = {
    **{name: values[:1] for name, values in AXES.items() if name not in ("direction", "bias", "layout")},
    **{"layers": (1, 2), "size": ("custom",), "state": ("given", "absent"), "longest": 4, "widest": 20},
}
# The programs that cost little. The frozen cover has the large ones.
QUICK = {"size": ("custom", "tiny", "ones", "aligned"), "longest": 4, "widest": 20}


def for_drawn_configs(**fixed):
    """Run a requirement on drawn networks of the case's type, with some fields of their config fixed."""

    def decorate(requirement):
        @functools.wraps(requirement)
        def run(case, target):
            drawn = recipes(**{**NETWORKS, "type": [case.config.kind]})
            drawn = drawn.map(lambda recipe: replace(recipe, config=recipe.config.but(**fixed)))
            for_all(case, target, drawn, lambda case, recipe: requirement(case, target), shown=False)

        return run

    return decorate


def unscored(**options):
    """Only the type and the dtype are known before the draw."""
    for case in each_kind(**options):
        yield case.but(
            scored=False, own_axes={name: None for name in case.config.axes if name not in ("type", "dtype")}
        )


def run(case, target, model, inputs):
    """The flat results of a model that the target built on other inputs of the same shapes."""
    example = tuple(case.randn(*tensor.shape) if tensor.is_floating_point() else tensor for tensor in inputs)
    return leaves(target.build(model.eval(), example)(*(tensor.contiguous() for tensor in inputs)))


def assert_same(got, expected, law):
    __tracebackhide__ = True
    truth = Expected(
        tuple(tensor.cpu().double() if tensor.is_floating_point() else tensor for tensor in expected), torch.float32
    )
    check_result(tuple(got), truth, law)


def part_of(case, rnn, suffix, **changes):
    """One layer or direction of `rnn`, as a model of its own."""
    part = case.rnn(**changes)
    part.load_state_dict({name: getattr(rnn, name.replace("_l0", suffix)) for name in part.state_dict()})
    return wrap(part, case.config)


PLAIN = {"batched": True, "batch_first": False, "given_state": True}


ANY_PROGRAM = dict.fromkeys(["dtype", "module", "input", "gradients", "dynamic"])


def programs(case, target, **limited):
    return recipes(**scope_of(target.target), type=[case.config.kind], **QUICK, **limited)


@cases(unscored(main=[]), needs=Need.PYTHON, axes=ANY_PROGRAM)
def test_programs(case, target):
    """Any drawn program that the route can express follows the equations."""
    for_all(case, target, programs(case, target), lambda case, recipe: play(case, target, recipe, True), shown=True)


@cases(unscored(main=[]), needs=Need.PYTHON, axes=ANY_PROGRAM)
def test_scripts(case, target):
    """Any order of calls, backward passes, edits and updates follows the equations, on one model or two."""
    for_all_scripts(case, target, programs(case, target, script=["once"]))


@cases(unscored(main=["lstm"]))
@for_drawn_configs()
def test_oracle(case, target):
    """Any drawn configuration follows the documented recurrence."""
    check_values(target, case.model(), case.inputs(), case.inputs())


@cases(unscored(main=["lstm"]))
@for_drawn_configs(**PLAIN, bidirectional=False)
def test_chunks(case, target):
    """Two chunks, with the state fed back, equal the whole."""
    model, (x, *state) = case.model(), case.inputs(length=2 * case.config.length)
    first, second = x.chunk(2)
    whole = run(case, target, model, (x, *state))
    built = target.build(model, case.inputs())
    early, *state = leaves(built(first, *state))
    late, *state = leaves(built(second, *state))
    assert_same([torch.cat([early, late]), *state], whole, "chunks against the whole")


@cases(unscored(main=["gru"]))
@for_drawn_configs(**PLAIN, batch=6)
def test_batch_order(case, target):
    """Reordering the batch reorders the results, and changes nothing else."""
    inputs, order = case.inputs(), [3, 0, 5, 1, 4, 2]
    built = target.build(case.model(), case.inputs())
    straight = [tensor[:, order] for tensor in leaves(built(*inputs))]
    assert_same(leaves(built(*(tensor[:, order].contiguous() for tensor in inputs))), straight, "a reordered batch")


@cases(unscored(main=["gru"]), axes={"input": "packed"})
@for_drawn_configs(**PLAIN, length=4, batch=3)
def test_padding(case, target):
    """What lies in the padding of a packed batch never reaches a result."""
    x, lengths = case.inputs()[0], torch.tensor([2, 4, 1])
    padding = (torch.arange(4)[:, None] >= lengths)[..., None].to(x.device)
    built = target.build(Padded(case.rnn()).eval(), (case.inputs()[0], lengths))
    plain = [tensor.clone() for tensor in leaves(built(x, lengths))]
    assert_same(leaves(built(x.masked_fill(padding, torch.nan), lengths)), plain, "NaN in the padding")


@cases(unscored(main=["relu"]))
@for_drawn_configs(**PLAIN, layers=2, bidirectional=False)
def test_stacked(case, target):
    """Two stacked layers equal two single layers in a chain."""
    model, (x, *state) = case.model(), case.inputs()
    stacked, finals = run(case, target, model, (x, *state)), []
    for depth in range(2):
        layer = part_of(case, model.rnn, f"_l{depth}", layers=1, input_size=x.shape[-1])
        x, *final = run(case, target, layer, (x, *(part[depth : depth + 1] for part in state)))
        finals.append(final)
    assert_same([x, *map(torch.cat, zip(*finals, strict=True))], stacked, "chained against stacked layers")


@cases(unscored(main=["tanh"]))
@for_drawn_configs(**PLAIN, layers=1, bidirectional=True)
def test_two_passes(case, target):
    """A bidirectional layer equals a pass over the sequence beside a pass over its reverse."""
    model, (x, *state) = case.model(), case.inputs()
    both = run(case, target, model, (x, *state))
    forward, reverse = (part_of(case, model.rnn, suffix, bidirectional=False) for suffix in ("_l0", "_l0_reverse"))
    ahead, *first = run(case, target, forward, (x, *(part[:1] for part in state)))
    back, *second = run(case, target, reverse, (x.flip(0), *(part[1:] for part in state)))
    joined = [torch.cat([ahead, back.flip(0)], -1), *map(torch.cat, zip(first, second, strict=True))]
    assert_same(joined, both, "two passes against one bidirectional layer")
