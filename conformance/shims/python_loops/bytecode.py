"""What a function's bytecode says about a `for` in it."""

import dis
import inspect
from functools import lru_cache
from types import CodeType
from typing import cast

from conformance.shims.python_loops.tracer import Left

_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"}
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_CLOSES_A_LOOP = {"JUMP_BACKWARD", "END_FOR", "POP_TOP", "POP_ITER"}


@lru_cache(256)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def current(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The instruction that a frame is at, and those after it."""
    start = max(each.offset for each in instructions(code) if each.offset <= offset)
    return [each for each in instructions(code) if each.offset >= start and each.opname != "EXTENDED_ARG"]


@lru_cache(4096)
def loads_to_call(code: CodeType, offset: int) -> bool:
    """Whether it loads a global there, and the smallest expression that begins with that name is a call."""
    this, *later = current(code, offset)
    name, *spans = [cast(dis.Positions, each.positions) for each in (this, *later)]
    alike = (span for span in spans if (span.lineno, span.col_offset) == (name.lineno, name.col_offset))
    span = next((span for span in alike if span != name), None)
    return this.opname == "LOAD_GLOBAL" and any(each.positions == span and "CALL" in each.opname for each in later)


def loop_heads(code: CodeType) -> list[dis.Instruction]:
    return [each for each in instructions(code) if each.opname == "FOR_ITER"]


def check_statement(code: CodeType, head: dis.Instruction) -> None:
    """Raises for a loop whose state is not all in variables."""
    body = [each.opname for each in instructions(code) if head.offset < each.offset < head.argval]
    last = next((name for name in reversed(body) if name not in {*_CLOSES_A_LOOP, "EXTENDED_ARG"}), None)
    if last in ("LIST_APPEND", "SET_ADD", "MAP_ADD"):
        raise Left("it is a comprehension; a `for` statement that appends can be rolled")
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Left("it is in a generator")


def live_names(code: CodeType, head: dis.Instruction) -> list[str]:
    """The variables whose values at the head of a loop may yet be read, in a later turn or after it."""
    shared = _held_by_functions(code)
    names = [name for name in dict.fromkeys(code.co_varnames + code.co_cellvars) if name not in shared]
    if {"locals", "vars", "eval", "exec"}.isdisjoint(code.co_names):
        for_super = code.co_varnames[: code.co_argcount][:1] if "super" in code.co_names else ()  # read from the frame
        names = [name for name in names if name in for_super or _is_read(code, head, name)]
    return [*names, *(name for name in code.co_cellvars if name in shared), *code.co_freevars]


def _held_by_functions(code: CodeType) -> set[str]:
    """The variables that an inner function may read at any time. A comprehension reads them where it stands."""
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    held = (_held_by_functions(each) if each.co_name in _COMPREHENSIONS else each.co_freevars for each in inner)
    return {name for names in held for name in names}


def _is_read(code: CodeType, head: dis.Instruction, name: str) -> bool:
    listed, handlers = instructions(code), dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    position = {each.offset: at for at, each in enumerate(listed)}
    seen, ahead = set(), [position[head.offset]]
    while ahead:
        if (at := ahead.pop()) in seen:
            continue
        seen.add(at)
        each = listed[at]
        ahead += [position[entry.target] for entry in handlers if entry.start <= each.offset < entry.end]
        if each.opcode in (*dis.haslocal, *dis.hasfree) and each.opname != "MAKE_CELL":
            named = each.argval if isinstance(each.argval, tuple) else (each.argval,)  # two, from Python 3.13 on
            if name == named[0] and each.opname.startswith("STORE"):
                continue
            if name in named:
                if "LOAD" in each.opname:
                    return True
                continue
        if each.opcode in dis.hasjrel:
            ahead.append(position[each.argval])
        if each.opname not in _ENDS and at + 1 < len(listed):
            ahead.append(at + 1)
    return False
