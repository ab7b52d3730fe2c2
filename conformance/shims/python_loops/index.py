"""The index of the turn that stands for all later ones: a symbol, with a watch on every question asked about it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sympy
from torch import SymInt
from torch._dynamo.source import EphemeralSource
from torch._subclasses import fake_tensor
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from conformance.shims.mechanism.patching import attribute
from conformance.shims.python_loops.tracer import Left


def _in_an_operator() -> bool:
    """Such a question is about bounds or layout, and the turn's graph is checked for each use of the index."""
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    return any(each.f_code.co_name == "expect_true" or each.f_globals is vars(fake_tensor) for each in frames)


class Index:
    """Counts turns, from `first` to `count - 1`. `ranges` are what was known of the sizes before the loop began."""

    def __init__(self, env: ShapeEnv, first: int, count: SymInt, ranges: dict[Any, Any]) -> None:
        self.env, self.first, self.count = env, first, count
        source = EphemeralSource(f"turn {len(env.var_to_range)}")
        self.symbol = env.create_symbol(first, source, DimDynamic.DYNAMIC, do_not_specialize_zero_one=True)
        env.var_to_range[self.symbol] = ValueRanges(first, int_oo)
        self.number: Any = env.create_symintnode(self.symbol, hint=first)
        self.decides = False  # whether Python has done something that other turns may do otherwise
        self._ranges, self._unrecorded = ranges, list[Any]()

    def is_in(self, number: object) -> bool:
        return self.symbol in getattr(getattr(getattr(number, "node", None), "expr", None), "free_symbols", ())

    def _ends(self, expr: Any) -> list[Any]:
        """In the first and the last turn, if these bound it."""
        if not (expr.is_polynomial(self.symbol) and sympy.degree(expr, self.symbol) <= 1):
            return []
        return [expr.subs(self.symbol, end) for end in (self.first, self.count.node.expr - 1)]

    def _known(self, question: Any) -> Any:
        ranges = tuple((each, self._ranges.get(each, self.env.var_to_range[each])) for each in question.free_symbols)
        return self.env._maybe_evaluate_static(question, var_to_range=ranges, axioms=()) if ranges else question

    def always(self, question: Any) -> Any:
        """The answer that every turn gives, or None."""
        if (answer := self._known(question)) is not None or not isinstance(question, sympy.core.relational.Relational):
            return answer
        ends = self._ends(question.lhs - question.rhs)
        for relation in (sympy.Gt, sympy.Lt, sympy.Ge, sympy.Le):
            if ends and all(self._known(relation(end, 0)) is sympy.true for end in ends):
                sign = 1 if relation in (sympy.Gt, sympy.Ge) else -1
                answers = {
                    question.func(each, 0) for each in ([sign, 0] if relation in (sympy.Ge, sympy.Le) else [sign])
                }
                return answers.pop() if len(answers) == 1 else None
        return None

    def is_distinct(self, position: SymInt) -> bool:
        """Whether each turn has another one, also where negative ones count from the end."""
        expr = position.node.expr
        if not (self.is_in(position) and self._ends(expr) and sympy.diff(expr, self.symbol).is_number):
            return False
        return self.always(sympy.Ge(expr, 0)) is not None

    def require_not_negative(self, number: SymInt | int, reason: str) -> None:
        """In every turn. This may guard the sizes, so it is only for what raises where a guard is lost."""
        ends = self._ends(sympy.sympify(number.node.expr if isinstance(number, SymInt) else number))
        if not (ends and all(self.env.evaluate_expr(sympy.Ge(end, 0)) for end in ends)):
            raise Left(reason)

    def _answer(self, stock: Any, question: Any, hint: Any = None, *others: Any, **options: Any) -> Any:
        if self.symbol not in getattr(question, "free_symbols", ()):
            return stock(question, hint, *others, **options)
        if (answer := self.always(question)) is not None:
            return answer
        now = question.subs(self.symbol, self.first)
        if isinstance(hint, bool) and (options.get("fallback_value") is not None or _in_an_operator()):
            self._unrecorded.append(now)
            return sympy.sympify(hint)
        self.decides = True
        return stock(now, hint, *others, **options)

    def _assert(self, stock: Any, claim: Any, *others: Any, **options: Any) -> Any:
        if self.symbol not in getattr(claim, "free_symbols", ()):
            return stock(claim, *others, **options)
        self._unrecorded.append(claim.subs(self.symbol, self.first))
        return True

    def _guard_or(self, stock: Any, question: Any, default: bool) -> bool:
        """The ONNX exporter has such questions answered without a look at the example, which makes offsets unknown."""
        if not self.is_in(question):
            return stock(question, default)
        return bool(self.env.evaluate_sym_node(question.node, fallback_value=default))

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Afterwards the symbol is the number of the turn that was traced."""
        try:
            with (
                attribute(symbolic_shapes, "_guard_or", partial(self._guard_or, symbolic_shapes._guard_or)),
                attribute(self.env, "evaluate_expr", partial(self._answer, self.env.evaluate_expr)),
                attribute(
                    self.env,
                    "guard_or_defer_runtime_assert",
                    partial(self._assert, self.env.guard_or_defer_runtime_assert),
                ),
            ):
                yield
        finally:
            self.env._set_replacement(self.symbol, sympy.Integer(self.first), "python-loops")

    def keep_turn(self) -> None:
        """The turn stays in the graph as it is, and so do its guards."""
        for question in self._unrecorded:
            self.env.evaluate_expr(question)
