"""The source of a hand-written recurrence: a module `Loop` that takes and returns what an RNN module does."""

from collections.abc import Iterator

from conformance.harness.cases.grammar import INDEXED
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.source import class_text, function_text

_CELLS = {"tanh": "nn.RNNCell", "relu": "nn.RNNCell", "gru": "nn.GRUCell", "lstm": "nn.LSTMCell"}
# With the usual eps, the norm of a narrow layer would magnify honest rounding without bound.
_LAYER_NORM_CELL = """class LayerNormCell(nn.Module):
    def __init__(self, input_size, hidden_size, bias=True):
        super().__init__()
        self.from_input = nn.Linear(input_size, 4 * hidden_size, bias)
        self.from_hidden = nn.Linear(hidden_size, 4 * hidden_size, bias)
        self.gate_norm, self.cell_norm = nn.LayerNorm(4 * hidden_size, 0.5), nn.LayerNorm(hidden_size, 0.5)

    def forward(self, x, state):
        h, c = state
        i, f, g, o = self.gate_norm(self.from_input(x) + self.from_hidden(h)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * self.cell_norm(c).tanh(), c"""


def loop_source(recipe: Recipe) -> str:
    loop = class_text("Loop", _Writer(recipe).methods())
    return f"{_LAYER_NORM_CELL}\n\n\n{loop}" if recipe.recurrence == "layernorm" else loop


def _joined(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


class _Writer:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.config, self.kind = recipe, recipe.config, recipe.recurrence
        self.time, self.names = self.config.time_axis, recipe.state_names
        places = [f"state[{place}]" for place in range(len(self.names))]
        spelled = {"tupled": places, "slots": places, "attribute": [f"self.{name}" for name in self.names]}
        #: How the loop reads each part of the state.
        self.parts = spelled.get(recipe.carry, self.names)

    def methods(self) -> Iterator[str]:
        yield function_text("__init__(self, input_size)", ["super().__init__()", *self.members()])
        turn = [*self.step(), *self.advance(), self.gather()]
        body = [*self.start(), *self.prepare(), self.header(), *(f"    {line}" for line in turn), self.end()]
        if self.kind == "minimal":  # its gates are computed for all steps at once, and its loop is in a helper
            yield function_text("steps(self, x, state)", body)
            body = ["return self.steps(self.gates(x), state)"]
        yield function_text("forward(self, x, state=None)", body)

    def cell(self, input_size: str) -> str:
        words = [input_size, str(self.config.hidden_size)]
        if not self.config.bias:
            words.append("bias=False")
        if self.config.kind == "relu":
            words.append('nonlinearity="relu"')
        return f"{'LayerNormCell' if self.kind == 'layernorm' else _CELLS[self.config.kind]}({', '.join(words)})"

    def members(self) -> Iterator[str]:
        hidden = self.config.hidden_size
        if self.kind == "minimal":
            yield f"self.gates = nn.Linear(input_size, {2 * hidden}, {self.config.bias})"
        elif self.kind == "attention":
            yield f"self.keys, self.query = nn.Linear(input_size, {hidden}), nn.Linear({hidden}, {hidden})"
            yield f"self.cell = {self.cell(f'input_size + {hidden}')}"
        elif self.recipe.carry == "inner":
            yield f"self.cells = nn.ModuleList([{self.cell('input_size')}, {self.cell(str(hidden))}])"
        else:
            yield f"self.cell = {self.cell('input_size')}"

    def at(self, name: str, index: str = "t") -> str:
        return f"{name}[:, {index}]" if self.time else f"{name}[{index}]"

    def zeros(self, like: str, batch_axis: int) -> str:
        return _joined([f"{like}.new_zeros({like}.size({batch_axis}), {self.config.hidden_size})"] * len(self.names))

    def start(self) -> Iterator[str]:
        carry = self.recipe.carry
        if carry in ("unset", "scalar"):
            yield f"{' = '.join(self.names)} = {'None' if carry == 'unset' else 0}"
            return
        yield from ["if state is None:", f"    state = {self.zeros('x', 1 - self.time)}"]
        if carry == "inner":
            yield "states = [state for _ in self.cells]"
        elif carry == "slots":
            yield "state = list(state)" if len(self.names) == 2 else "state = [state]"
        elif carry != "tupled":
            yield f"{', '.join(self.parts)} = state"
        elif len(self.names) == 1:
            yield "state = (state,)"

    def prepare(self) -> Iterator[str]:
        time, header, gather = self.time, self.recipe.header, self.recipe.gather
        if self.kind == "attention":
            yield "memory = self.keys(x)"
        if gather == "written":
            yield f"y = x.new_zeros(x.size(0), x.size(1), {self.config.hidden_size})"
        else:
            yield "y = 0" if gather == "summed" else "outputs = []"
        if header == "lagged":
            yield f"x = torch.cat([torch.zeros_like({self.at('x', ':1')}), x], {time})"
        if self.kind == "masked" and header in (*INDEXED, "zipped"):
            yield "dones = x[..., :1] > 0.5"

    def header(self) -> str:
        time, masked = self.time, self.kind == "masked"
        beside = f"done in zip(x.unbind({time}), dones" if masked else f"other in zip(x.unbind({time}), x.flip({time})"
        return {
            "unbind": f"for step in x.unbind({time}):",
            "indexed": f"for t in range(x.size({time})):",
            "lagged": f"for t in range(1, x.size({time})):",
            "alternate": f"for t in range(0, x.shape[{time}], 2):",
            "reversed": f"for t in reversed(range(x.shape[{time}])):",
            "countdown": f"for t in range(x.size({time}) - 1, -1, -1):",
            "enumerated": f"for t, step in enumerate(x.unbind({time})):",
            "zipped": f"for step, {beside}.unbind({time})):",
            "split": f"for piece in x.split(1, {time}):",
            "chunked": f"for piece in x.chunk(x.size({time}), dim={time}):",
            "iterated": "for step in x.transpose(0, 1):" if time else "for step in x:",
        }[self.recipe.header]

    def step(self) -> Iterator[str]:
        """What a turn reads: `step`, and for resets `done`."""
        header = self.recipe.header
        if header == "lagged":
            yield f"step = {self.at('x')} + 0.5 * {self.at('x', 't - 1')}"
        elif header in INDEXED and header != "enumerated":
            yield f"step = {self.at('x')}"
        elif header in ("split", "chunked"):
            yield f"step = piece.squeeze({self.time})"
        elif header == "zipped" and self.kind != "masked":
            yield "step = step + 0.5 * other"
        if self.kind == "masked" and header != "zipped":
            yield f"done = {self.at('dones')}" if header in INDEXED else "done = step[..., :1] > 0.5"

    def advance(self) -> Iterator[str]:
        carry, parts, time = self.recipe.carry, self.parts, self.time
        if carry == "inner":
            yield from ["for layer, cell in enumerate(self.cells):", "    states[layer] = cell(step, states[layer])"]
            yield f"    step = states[layer]{'[0]' if len(parts) == 2 else ''}"
            return
        given = _joined([f"{part} * ~done" for part in parts] if self.kind == "masked" else parts)
        if carry == "unset" and self.kind != "stepped":
            yield from ["if h is None:", f"    {', '.join(parts)} = {self.zeros('step', 0)}"]
        elif carry == "unset" and len(parts) == 2:
            given = f"None if h is None else {given}"
        if self.kind == "attention":
            yield f"scores = (memory * self.query({parts[0]}).unsqueeze({time})).sum(-1, keepdim=True)"
            yield f"step = torch.cat([step, (scores.softmax({time}) * memory).sum({time})], -1)"
        new = f"self.cell(step, {given})"
        if self.kind == "minimal":
            yield from ["z, candidate = step.chunk(2, -1)", "z = z.sigmoid()"]
            new = f"(1 - z) * {given} + z * candidate"
        if carry == "tupled":
            yield f"state = {new}" if len(parts) == 2 else f"state = ({new},)"
        else:
            yield f"{', '.join(parts)} = {new}"

    def gather(self) -> str:
        h = "step" if self.recipe.carry == "inner" else self.parts[0]
        return {
            "stack": f"outputs.append({h})",
            "cat": f"outputs.append({h}.unsqueeze({self.time}))",
            "written": f"{self.at('y', 't - 1' if self.recipe.header == 'lagged' else 't')} = {h}",
            "summed": f"y = y + {h}",
        }[self.recipe.gather]

    def end(self) -> str:
        gather = self.recipe.gather
        y = {"written": "y", "summed": f"y.unsqueeze({self.time})"}.get(gather, f"torch.{gather}(outputs, {self.time})")
        return f"return {y}, {'states[-1]' if self.recipe.carry == 'inner' else _joined(self.parts)}"
