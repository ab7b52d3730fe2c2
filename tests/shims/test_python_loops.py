"""The shim `python-loops`. CI takes a few of the programs, and `long` all of them on every route."""

import gc
import importlib
import inspect
import sys

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, parametrize

from conformance import shims
from conformance.shims.python_loops import dynamo_tracer
from tests.support import loop_programs
from tests.support.loop_programs import ROLLS, TRAPS, Looping
from tests.support.loop_routes import SHAPES, assert_same, built

QUICK = {
    ("state_from_none", "onnx"),
    ("writes_rows", "export"),
    ("broadcast_state_and_feedback", "strict"),
    ("reversed_afterwards", "dynamo"),
    ("late_branch_backwards", "export"),
    ("last_item_written_afterwards", "export"),
    ("effect_on_a_global", "export"),
    ("counter_in_a_closure", "dynamo"),
    ("one_tensor_appended_again", "dynamo"),
    ("lists_joined_by_plus", "export"),
    ("whole_power_of_the_index", "export"),
    ("counter_on_a_tensor", "export"),
    ("order_of_a_dict", "export"),
    ("state_behind_super", "export"),
    ("gradient_arrives_late", "dynamo"),
    ("frozen_loop", "export"),
    ("asks_for_types", "export"),
    ("named_state_and_a_constant", "export"),
    ("state_out_of_sight", "export"),
    ("counter_that_c_keeps", "export"),
    ("list_as_a_pytree", "export"),
    ("detaches_in_place", "export"),
    ("data_written_afterwards", "dynamo"),
    ("gradient_inside", "export"),
    ("functions_take_turns", "export"),
    ("counter_in_an_enum", "dynamo"),
    ("view_written_after_a_graph_break", "dynamo"),
    ("loop_up_to_the_index", "export"),
    ("shared_only_in_the_first_turns", "export"),
}


def runs(names, routes):
    pairs = [(name, route) for name in names for route in routes]
    return [pytest.param(*pair, marks=[] if pair in QUICK else [pytest.mark.long]) for pair in pairs]


@pytest.fixture(autouse=True)
def shimmed():
    torch.manual_seed(0)
    with shims.applied("all"):
        yield


@pytest.mark.parametrize(("name", "route"), runs(ROLLS, ["export", "strict", "onnx", "dynamo", "compile"]))
def test_a_loop_takes_other_lengths(name, route):
    model = Looping(ROLLS[name]).eval()
    program = built(route, model, torch.randn(5, 4, 3))
    for length, batch in ((9, 2), (2, 3)):
        assert_same(program, model, torch.randn(length, batch, 3), gradients=route != "onnx")


@pytest.mark.parametrize(("name", "route"), runs(TRAPS, ["export", "dynamo"]))
def test_a_trap_is_refused_with_its_place_or_left_to_stock(name, route):
    program, reason = TRAPS[name]
    model = Looping(program).eval()
    if route == "export":
        with pytest.raises(Exception, match=r"loop_programs.py:\d+: python-loops cannot roll") as refusal:
            built(route, model, torch.randn(5, 4, 3))
        lines, first = inspect.getsourcelines(program)
        assert any(f"loop_programs.py:{first + at}: " in str(refusal.value) for at in range(len(lines)))
        assert reason in str(refusal.value)
    else:
        compiled = torch.compile(model, backend="eager", dynamic=True)
        for length in (4, 9):
            assert_same(compiled, model, torch.randn(length, 2, 3), gradients=False)


@pytest.mark.long
@pytest.mark.parametrize("name", ["with_a_step", "start_and_previous_row"])
def test_a_decomposed_loop_may_make_one_turn(name):
    model = Looping(ROLLS[name]).eval()
    program = torch.export.export(model, (torch.randn(5, 4, 3),), dynamic_shapes=SHAPES).run_decompositions()
    assert_same(program.module(), model, torch.randn(2, 3, 3))


@pytest.mark.parametrize("end", ["h = h + len(outputs)", "break"])
@pytest.mark.parametrize("header", ["t in range(0, len(x), 4)", "_, t in enumerate(reversed(range(0, len(x), 4)))"])
def test_a_loop_that_is_left_fixes_the_length_and_not_only_its_number_of_turns(header, end):
    """A guard on the turns would be lost in an ONNX file."""
    body = f"    outputs = []\n    for {header}:\n        outputs.append(h := h + x[t])\n        {end}\n    return h"
    exec(f"def program(m, x, h):\n{body}", space := {})
    with pytest.raises(Exception, match="python-loops cannot roll"):
        built("export", Looping(space["program"]), torch.randn(7, 4, 3))


def test_a_loop_that_is_left_has_each_effect_once():
    with pytest.raises(Exception, match="python-loops cannot roll"):
        built("export", Looping(TRAPS["effect_on_a_global"][0]), torch.randn(5, 4, 3))
    assert loop_programs.LOG == [0] * 5


@pytest.mark.parametrize("length", [None, torch.export.Dim.AUTO])
def test_a_length_that_need_not_be_dynamic_is_unrolled_as_before(length):
    def graph():
        program = torch.export.export(
            Looping(ROLLS["running_sums"]), (torch.randn(3, 2, 3),), dynamic_shapes=({0: length},)
        )
        return [node.target for node in program.graph.nodes]

    with shims.suspended():
        stock = graph()
    assert graph() == stock


COLLECTIONS = []


def test_what_the_garbage_collector_calls_is_no_part_of_a_turn():
    def note(phase, info):
        COLLECTIONS.append(phase)

    thresholds = gc.get_threshold()
    gc.callbacks.append(note)
    gc.set_threshold(50, 10**6)
    try:
        built("export", Looping(ROLLS["no_state"]), torch.randn(3, 2, 3))
    finally:
        gc.callbacks.remove(note)
        gc.set_threshold(*thresholds)
    assert COLLECTIONS and gc.isenabled()


def test_an_export_leaves_python_as_it_was():
    before = dict(vars(loop_programs))
    built("export", Looping(ROLLS["no_state"]), torch.randn(3, 2, 3))
    assert vars(loop_programs) == before and type(vars(loop_programs)) is dict and sys.getprofile() is None


@pytest.mark.parametrize("turn", [0, 1, -1])
def test_an_export_that_raises_leaves_python_and_a_list_as_they_were(turn, tmp_path, monkeypatch):
    """In a turn that is traced as it is, in the one that stands for the rest, and after the loop."""
    (tmp_path / "imported_late.py").write_text("from tests.support.loop_programs import *")
    monkeypatch.syspath_prepend(tmp_path)
    history = [first := torch.ones(2, 3)]

    def program(m, x, h):
        importlib.import_module("imported_late")
        for t, row in enumerate(x):
            history.append(row * 2)
            if t == turn:
                raise KeyError("mine")
        raise KeyError("mine")

    before = dict(vars(loop_programs)), dict(vars(torch.SymInt)), dict(vars(torch.SymBool))
    with pytest.raises(KeyError, match="mine"):
        torch.export.export(Looping(program), (torch.randn(5, 2, 3),), dynamic_shapes=({0: SHAPES[0][0]},))
    assert (vars(loop_programs), vars(torch.SymInt), vars(torch.SymBool)) == before and sys.getprofile() is None
    assert type(history) is list and history[0] is first
    assert "range" not in vars(sys.modules.pop("imported_late"))


def test_a_model_has_the_built_in_classes_wherever_it_does_not_call_them():
    source = """
class Kinds:
    @property
    def are_known(self):
        return type(()) is tuple and range is type(range(2)) and {list: len}[type([])](list[int]([1]))

def program(m, x, h):
    match [1, 2]:
        case list(items) if Kinds().are_known and type("Made", (), {}).__module__ == __name__:
            return x * len(tuple.__new__(*(tuple, items)))
"""
    exec(source, space := {"__name__": "users"})
    x = torch.ones(3, 2, 3)
    torch.testing.assert_close(built("export", Looping(space["program"]), x)(x), 2 * x)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("module", [{"__name__": __name__}, {}], ids=["in a module", "in none"])
def test_a_model_with_a_cond_of_its_own_still_exports(strict, module):
    source = "lambda m, x, h: torch.cond(x.sum() > 0, lambda x: x * len(range(2)), lambda x: torch.neg(x), (x,))"
    x, program = torch.ones(3, 2, 3), eval(source, module | {"torch": torch})
    exported = torch.export.export(Looping(program), (x,), dynamic_shapes=SHAPES, strict=strict)
    torch.testing.assert_close(exported.module()(x), 2 * x)


def test_a_buffer_that_a_loop_assigns_is_kept_between_calls():
    def program(m, x, h):
        for row in x:
            m.level = m.level * 0.5 + row.mean(0)
        return h + m.level

    traced, model = Looping(program), Looping(program)
    for each in (traced, model):
        each.register_buffer("level", torch.zeros(3))
    exported = built("export", traced, torch.randn(5, 4, 3))
    for length in (7, 1, 3):
        assert_same(exported, model, torch.randn(length, 2, 3), gradients=False)


def test_a_cached_parametrization_costs_no_turn():
    def program(m, x, h):
        with parametrize.cached():
            for row in x:
                h = m.step(row, h)
        return h

    parametrizations.weight_norm((model := Looping(program)).layers[0])
    exported = torch.export.export(model, (torch.randn(5, 4, 3),), dynamic_shapes=SHAPES)
    assert_same(exported.module(), model, torch.randn(1, 2, 3), gradients=False)


def test_what_a_compiled_loop_writes_without_a_gradient_has_none():
    def program(m, x, h):
        for row in x:
            h = m.step(row, h)
            average.mul_(0.9).add_(h.detach().mean())
        return h

    average = torch.zeros(())
    built("compile", Looping(program), torch.randn(5, 4, 3))
    assert average != 0 and not average.requires_grad


def test_a_compiled_loop_keeps_tangents():
    def program(m, x, h):
        with forward_ad.dual_level():
            for row in forward_ad.make_dual(x, torch.ones_like(x)):
                h = h * 0.5 + row
            return forward_ad.unpack_dual(h).tangent

    model = Looping(program)
    assert_same(torch.compile(model, backend="eager", dynamic=True), model, torch.randn(4, 2, 3), gradients=False)


def test_a_number_from_the_index_need_not_fit_in_a_half():
    def program(m, x, h):
        for t in range(len(x)):
            h = h + (x[t] * 1e4).half() / (2e4 * (t + 1))
        return h

    model = Looping(program)
    assert_same(built("export", model, torch.randn(5, 4, 3)), model, torch.rand(7, 2, 3), gradients=False)


def test_a_loop_that_dynamo_gives_up_is_closed_at_once(monkeypatch):
    """Left to the garbage collector, its patches would be undone in the middle of another loop's."""
    loops, stock = [], dynamo_tracer.turns
    monkeypatch.setattr(dynamo_tracer, "turns", lambda *given: loops.append(stock(*given)) or loops[-1])
    torch.compile(Looping(TRAPS["length_of_its_list"][0]), backend="eager", dynamic=True)(torch.randn(4, 2, 3))
    assert loops and all(inspect.getgeneratorstate(loop) == inspect.GEN_CLOSED for loop in loops)


@pytest.mark.long
@pytest.mark.parametrize("name", ["returns_its_list", "iterator_taken_up_again", "loop_up_to_the_index"])
def test_onnx_fixes_a_length_that_may_be_fixed_where_a_loop_is_left(name):
    model, x = Looping(TRAPS[name][0]).eval(), torch.randn(5, 4, 3)
    program = torch.onnx.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},), verbose=False)
    assert_same(program, model, x, gradients=False)


HEADS = [
    "for t in range(len(x)):\n        row = x[t]",
    "for t in range({k}, x.shape[0]):\n        row = x[t] - x[t - 1]",
    "for t in reversed(range(x.size(0))):\n        row = x[t]",
    "for t in range(0, x.size(0), {k} + 1):\n        row = x[t]",
    "for t, row in enumerate(x):",
    "for t, (row, _) in enumerate(zip(x.unbind(), x[1:])):",
]
PLAIN = [
    "h = m.step(row, h)",
    "g, h = h, m.step(g, h)",
    "h = h + x[t - 1] + x.mean(0)",
    "h = torch.where(row > 0, h, g)",
    "h = h * (row[:, :1] < t)",
    "g = g + h / (t + 1)",
    "kept['h'] = kept['h'] * 0.5 + h",
    "total += row",
    "out[t] = h",
    "h = h + out[t - 1]",
    "h = h + outputs[-1]",
    "h = row if t == 0 else h",
]
TRICKY = [
    "h = -h if t == {k} else h",
    "h = h + 1 if t > {k} else h",
    "h = h * 0.5 if t % ({k} + 2) else h",
    "if t >= {k}: break",
    "if t < {k}: continue",
    "count += 1; h = h + (count > {k})",
    "kept[len(kept)] = h",
    "h = h + len(outputs)",
    "h += 1",
    "g = h",
    "g, h = h, g",
    "h = out[t]",
    "h = h + x[t : t + {k}].sum(0)",
    "h = h.double() if t > {k} else h",
]
ENDS = ["pass", "pass", "h.mul_(2)", "out.add_(1)", "h = h + t", "h = h + row"]
MOST = 4  # of the constants


@st.composite
def sources(draw):
    lines = draw(st.lists(st.sampled_from(PLAIN), min_size=1, max_size=3))
    lines += ["outputs.append(h)", *draw(st.lists(st.sampled_from(TRICKY), max_size=1))]
    lines = [draw(st.sampled_from(HEADS)), *(f"    {line}" for line in draw(st.permutations(lines)))]
    lines = [
        "g, total, out, count, outputs, kept = h + 1, h * 0, torch.zeros_like(x), 0, [h + 2], dict(h=h + 3)",
        *(line.format(k=draw(st.integers(0, MOST))) for line in lines),
        draw(st.sampled_from(ENDS)),
        "return h + 0, g + 0, total, out, torch.stack(outputs), kept['h'] + count + len(kept)",
    ]
    return "def program(m, x, h):\n" + "".join(f"    {line}\n" for line in lines)


def check_drawn(source, route):
    """Right at every length, or refused. A file has no guards, and so must raise by itself where it is not right."""
    exec(source, space := {"torch": torch})
    model, example = Looping(space["program"]).eval(), torch.randn(MOST + 3, 2, 3)
    try:
        model(example)
    except RuntimeError:  # a dtype that the layer does not take
        return
    if route == "dynamo":
        torch.compiler.reset()
        program = torch.compile(model, backend="eager", dynamic=True)
    else:
        try:
            program = torch.export.export(model, (example,), dynamic_shapes=SHAPES).module(check_guards=False)
        except Exception as error:
            assert "python-loops cannot roll" in str(error)
            return
    for length in (MOST + 3, 2, MOST + 6) if route == "dynamo" else range(2, MOST + 6):
        x = torch.randn(length, 2, 3)
        try:
            expected = model(x)
        except (RuntimeError, UnboundLocalError):
            continue
        try:
            found = program(x)
        except (AssertionError, IndexError, RuntimeError):
            assert route == "export" and length <= 2 * (MOST + 1) and length != len(example)
        else:
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def drawn(count, **others):
    return settings(max_examples=count, deadline=None, suppress_health_check=list(HealthCheck), **others)


@drawn(4, derandomize=True)
@given(sources(), st.sampled_from(["export", "dynamo"]))
def test_a_drawn_loop_is_right_or_refused(source, route):
    with torch.no_grad():
        check_drawn(source, route)


@pytest.mark.long
@drawn(200)
@given(sources(), st.sampled_from(["export", "dynamo"]))
def test_many_drawn_loops_are_right_or_refused(source, route):
    with torch.no_grad():
        check_drawn(source, route)
