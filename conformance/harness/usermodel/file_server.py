"""A script for a process that cannot import this package: it runs a saved file's `call.py`, and then serves its `call`.

Each request is a pickled list of inputs, and each answer a pickled list of results, or the text of an error.
An empty request starts a new stream.
"""

import ast
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _serve(script: Path) -> None:
    sys.modules["conformance"] = None  # type: ignore[assignment]
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(work: Callable[..., Any], *inputs: Any) -> None:
        try:
            data = pickle.dumps(list(work(*inputs)))
        except Exception as error:
            data = pickle.dumps(f"{type(error).__name__}: {error}")
        answers.write(data)
        answers.flush()

    def load() -> list[Any]:
        """The last statement calls the example. Without it, the script leaves a stream at its start."""
        statements = ast.parse(script.read_bytes()).body
        for body in (statements, statements[:-1]):
            exec(compile(ast.Module(body, []), script, "exec"), names)
        return []

    names: dict[str, Any] = {"__name__": "__main__", "__file__": str(script)}
    answer(load)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        inputs = pickle.load(sys.stdin.buffer)
        answer(names["call"] if inputs else lambda: names["state"].clear() or [], *inputs)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
