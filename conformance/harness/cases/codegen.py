"""A recipe's model as ordinary PyTorch source. That very text is what runs, and what a failure shows."""

from collections.abc import Iterator

from torch import nn

from conformance.harness.cases import edge_codegen
from conformance.harness.cases.grammar import TRANSFORMS
from conformance.harness.cases.loop_codegen import loop_source
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.source import IMPORTS, class_text, function_text, module_of

_CLASSES = {"tanh": "RNN", "relu": "RNN", "gru": "GRU", "lstm": "LSTM", "lstmp": "LSTM"}


def model_class(recipe: Recipe) -> type[nn.Module]:
    return module_of(f"{IMPORTS}\n\n{model_source(recipe)}\n").Model


def model_source(recipe: Recipe) -> str:
    model = class_text("Model", _Writer(recipe).methods())
    return f"{loop_source(recipe)}\n\n\n{model}" if recipe.by_hand else model


def fixed_lengths(length: int, batch: int) -> list[int]:
    """Those of a model that lists its sequences: unsorted, with the whole length among them."""
    return [length - (2 * row + batch - 1) % batch % length for row in range(batch - 1)] + [length]


class _Writer:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.config, self.names = recipe, recipe.config, recipe.state_names
        self.state = self.joined(self.names)
        self.time, self.loops = self.config.time_axis, recipe.module == "cell" and not recipe.by_hand
        self.layout = ", batch_first=True" if self.config.batch_first else ""

    @staticmethod
    def joined(parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"

    def methods(self) -> Iterator[str]:
        recipe, arguments = self.recipe, ", ".join(self.recipe.input_names)
        yield function_text("__init__(self)", ["super().__init__()", *self.members()])
        if self.loops:
            steps = [f"for step in x.unbind({self.time}):", "    state = cell(step, state)"]
            steps += [f"    outputs.append(state{'[0]' * (len(self.names) == 2)})"]
            yield function_text(
                "loop(self, cell, x, state=None)",
                ["outputs = []", *steps, f"return torch.stack(outputs, {self.time}), state"],
            )
        body = [*edge_codegen.front(recipe), *self.pack(), *self.initial_state(), *self.structure(), *self.after()]
        results = recipe.returned(self.names)
        if recipe.autocast:  # the dtype that it gives an RNN's results depends on the kernel
            body = ["with torch.autocast(x.device.type, dtype=torch.bfloat16):", *(f"    {line}" for line in body)]
            results = [f"{name}.float()" for name in results]
        body.append(f"return ({', '.join(results)},)")
        yield function_text(f"{'network' if recipe.derivative in TRANSFORMS else 'forward'}(self, {arguments})", body)
        if recipe.derivative in TRANSFORMS:
            first = f"self.network({arguments})[0]"
            gradient = f"torch.func.grad(lambda x: {first}.sin().sum())(x)"
            transformed = {
                "grad": gradient,
                "second": f"torch.func.grad(lambda x: ({gradient} * x).sum())(x)",
                "jvp": f"torch.func.jvp(lambda x: {first}, (x,), (x.flip(-1),))[1]",
                "vmap": f"torch.func.vmap(lambda x: {first})(torch.stack([x, -x]))",
            }
            yield function_text(f"forward(self, {arguments})", [f"return ({transformed[recipe.derivative]},)"])

    def rnn(self, input_size: int, layers: int) -> str:
        if self.recipe.by_hand:
            return f"Loop({input_size})"
        config, cell = self.config, self.recipe.module == "cell"
        options = {
            f"num_layers={layers}": layers > 1,
            'nonlinearity="relu"': config.kind == "relu",
            "bias=False": not config.bias,
            "batch_first=True": config.batch_first and not cell,
            f"dropout={config.dropout}": config.dropout and layers > 1,
            "bidirectional=True": config.bidirectional,
            f"proj_size={config.projection}": config.kind == "lstmp",
        }
        words = [str(input_size), str(config.hidden_size), *(text for text, given in options.items() if given)]
        return f"nn.{_CLASSES[config.kind]}{'Cell' * cell}({', '.join(words)})"

    def members(self) -> Iterator[str]:
        recipe, config = self.recipe, self.config
        same = self.rnn(config.input_size, config.layers)
        yield f"self.rnn = {same}"
        if recipe.state == "handed":
            yield f"self.encoder = {same}"
        if recipe.structure in ("chain", "pair", "branch"):
            yield f"self.second = {self.rnn(config.output_size, 1) if recipe.structure == 'chain' else same}"
        yield from self.ties() if recipe.weights == "tied" else ()
        if recipe.weights == "frozen":
            for name in ["weight_ih", "bias_hh"] if config.bias else ["weight_ih"]:
                yield f"self.rnn.{name}{'' if recipe.module == 'cell' else '_l0'}.requires_grad_(False)"
        yield from edge_codegen.members(recipe)
        shapes = recipe.state_shapes(config.but(batch=1) if recipe.state == "learned" else config)
        for name, shape in zip(self.names, shapes, strict=True):
            if recipe.state == "learned":
                yield f"self.{name}0 = nn.Parameter(torch.randn({shape}))"
            elif recipe.state == "kept":
                yield f'self.register_buffer("{name}0", torch.randn({shape}))'

    def ties(self) -> Iterator[str]:
        """Between modules, between directions, and between the two biases, as far as it has those."""
        recipe, layer = self.recipe, "" if self.recipe.module == "cell" else "_l0"
        for other, exists in (
            ("encoder", recipe.state == "handed"),
            ("second", recipe.structure in ("pair", "branch")),
        ):
            if exists:
                yield f"self.{other}.weight_ih{layer} = self.rnn.weight_ih{layer}"
        if self.config.bidirectional:
            yield "self.rnn.weight_hh_l0_reverse = self.rnn.weight_hh_l0"
        if self.config.bias:
            yield f"self.rnn.bias_hh{layer} = self.rnn.bias_ih{layer}"

    def pack(self) -> Iterator[str]:
        recipe, config = self.recipe, self.config
        if recipe.input == "sequences":
            yield f"lengths = {fixed_lengths(config.length, config.batch)}"
            row = "x[row, :length]" if config.batch_first else "x[:length, row]"
            yield f"packed = pack_sequence([{row} for row, length in enumerate(lengths)], enforce_sorted=False)"
        elif recipe.packed:
            lengths = "lengths.tolist()" if recipe.input == "listed" else "lengths"
            order = "" if recipe.input == "sorted" else ", enforce_sorted=False"
            yield f"packed = pack_padded_sequence(x, {lengths}{self.layout}{order})"
        if recipe.packed and recipe.before == "scaled":
            yield from [f"packed = {self.on_data('packed', '{} + 0.25')}", "packed.data.mul_(0.5)"]

    @property
    def source(self) -> str:
        return "packed" if self.recipe.packed else "x"

    def call(self, module: str, *arguments: str) -> str:
        listed = ", ".join(filter(None, arguments))
        return f"self.loop(self.{module}, {listed})" if self.loops else f"self.{module}({listed})"

    def on_data(self, name: str, expression: str) -> str:
        """`expression` of the tensor `{}`, done to a sequence that may be packed."""
        if self.recipe.packed:
            return f"PackedSequence({expression.format(f'{name}.data')}, *{name}[1:])"
        return expression.format(name)

    def initial_state(self) -> Iterator[str]:
        recipe = self.recipe
        if recipe.state == "handed":
            yield f"_, {self.state} = {self.call('encoder', self.source)}"
        for name, (rows, *_, width) in zip(self.names, self.config.state_shapes, strict=True):
            if recipe.state == "filled":
                shape = f"({rows}, x.shape[{1 - self.time}], {width})"
                yield (
                    f"{name} = x.new_full({shape}, 0.5)" if name == self.names[-1] else f"{name} = x.new_zeros({shape})"
                )
        for name in self.names if recipe.state in ("learned", "kept") else ():
            if recipe.state == "kept" or not self.config.batched:
                yield f"{name} = self.{name}0"
            else:
                sizes = f"{'-1, ' * (recipe.module != 'cell')}x.shape[{1 - self.time}], -1"
                yield f"{name} = self.{name}0.expand({sizes}).contiguous()"

    def structure(self) -> Iterator[str]:
        kind, state, source = self.recipe.structure, self.state, self.source
        given = "" if self.recipe.state == "absent" else state
        other = "other.data" if self.recipe.packed else "other"
        if kind == "chunks":
            yield from [f"outputs, state = [], {given or None}", f"for chunk in x.chunk(2, {self.time}):"]
            yield from [f"    y, state = {self.call('rnn', 'chunk', 'state')}", "    outputs.append(y)"]
            yield f"y, {state} = torch.cat(outputs, {self.time}), state"
            return
        if kind == "branch":
            yield from self.branch(given)
            return
        if kind == "pair":
            yield f"other, _ = {self.call('second', source, given)}"
        yield f"y, {state} = {self.call('rnn', source, given)}"
        if kind == "chain":
            in_place = self.recipe.after == "residual"
            # The sine of a relu's unbounded output would magnify its rounding.
            between = self.on_data("y", "-{}" if self.config.kind == "relu" else "{}.sin()")
            yield f"y{'.data' * self.recipe.packed}.mul_(1.5)" if in_place else f"y = {between}"
            yield f"y, _ = {self.call('second', 'y')}"
        if kind == "shared":
            yield f"other, {state} = {self.call('rnn', self.on_data(source, '{}.flip(-1)'), given)}"
        if kind in ("pair", "shared"):
            # A difference would leave few digits: of one module's gradients, of two relus' outputs, or in a half type.
            sign = "+" if kind == "shared" or self.config.kind == "relu" or self.config.dtype.itemsize == 2 else "-"
            yield f"y = {self.on_data('y', f'{{}} {sign} {other}')}"

    def branch(self, given: str) -> Iterator[str]:
        operands, results = ", ".join(["x", *self.names] if given else ["x"]), ", ".join(["y", *self.names])
        for name, module in (("one", "rnn"), ("another", "second")):
            yield function_text(
                f"{name}({operands})", [f"y, {self.state} = {self.call(module, 'x', given)}", f"return {results}"]
            )
        yield "if torch.compiler.is_compiling():"
        yield f"    {results} = torch.cond(flag, one, another, ({operands},))"
        yield "else:"
        yield f"    {results} = (one if flag else another)({operands})"

    def after(self) -> Iterator[str]:
        recipe = self.recipe
        for name in self.names if recipe.state == "kept" else ():
            yield f"self.{name}0.copy_({name})"
        if recipe.packed and recipe.after != "final":
            whole = recipe.input != "sorted" or recipe.after == "residual" or "skip" in recipe.reads
            yield f"y, _ = pad_packed_sequence(y{self.layout}{f', total_length=x.shape[{self.time}]' * whole})"
        if recipe.after == "residual":
            yield "y += x[..., :1]"
        if recipe.after == "head" and not recipe.reads:
            yield "y = self.head(y)"
        yield from edge_codegen.reads(recipe)
