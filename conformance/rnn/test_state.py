"""State across calls."""

import torch
from torch import Tensor

from conformance.kit import (
    Expected,
    Holder,
    Need,
    Oracle,
    cases,
    check_call,
    check_result,
    check_values,
    copies,
    each_kind,
    leaves,
    require,
)

MEMORY = {"watches": "memory"}


class KeepsState(Holder):
    def __init__(self, rnn, h):
        super().__init__(rnn)
        self.register_buffer("h", h)

    def forward(self, x: Tensor):
        output, h = self.rnn(x, self.h)
        self.h.copy_(h)
        return output


class KeepsStates(KeepsState):
    def __init__(self, rnn, h, c):
        super().__init__(rnn, h)
        self.register_buffer("c", c)

    def forward(self, x: Tensor):
        output, (h, c) = self.rnn(x, (self.h, self.c))
        self.h.copy_(h)
        self.c.copy_(c)
        return output


class KeepsAndReturns(KeepsState):
    def forward(self, x: Tensor):
        output, h = self.rnn(x, self.h)
        self.h.copy_(h)
        return output, h


class Resets(KeepsState):
    """A policy for several environments, whose memory starts again where an episode has ended."""

    def forward(self, x: Tensor, done: Tensor):
        output, h = self.rnn(x, self.h.masked_fill(done[None, :, None], 0.0))
        self.h.copy_(h)
        return output


class Remembers(Holder):
    def __init__(self, rnn):
        super().__init__(rnn)
        self.state = None

    def forward(self, x):
        output, self.state = self.rnn(x, self.state)
        return output


class StartsLearned(Remembers):
    def __init__(self, rnn, h):
        super().__init__(rnn)
        self.first = torch.nn.Parameter(h)

    def forward(self, x):
        output, self.state = self.rnn(x, self.first.repeat(1, x.shape[1], 1) if self.state is None else self.state)
        return output


def keeping(case, form):
    """A model that keeps its state in that form, and the inputs of four calls."""
    (_, *state), calls = case.inputs(), [case.inputs()[:1] for _ in range(4)]
    match form:
        case "buffer":
            model = (KeepsStates if len(state) == 2 else KeepsState)(case.rnn(), *state)
        case "returned":
            model = KeepsAndReturns(case.rnn(), *state)
        case "unset":
            model = Remembers(case.rnn())
        case "learned":
            model = StartsLearned(case.rnn(), state[0][:, :1].clone())
        case "reset":
            model, places = Resets(case.rnn(), *state), case.place(torch.arange(case.config.batch), torch.int64)
            calls = [(x, places % 3 == turn) for turn, (x,) in enumerate(calls)]
    return model.eval(), *calls


def streamed(form, kinds, main):
    return each_kind(form, kinds=kinds, main=main, length=2, arguments={"form": form})


@cases(each_kind(main=[], smoke=["lstm"], layers=2, length=2))
def test_chunks(case, target):
    """A sequence streamed in chunks, with the final state fed back, gives what the whole sequence gives."""
    model, (x, *state) = case.model(), case.inputs(length=6)
    oracle = Oracle(model)
    whole = oracle(x, *state)
    built, outputs = target.build(model, case.inputs()), []
    for chunk in x.split(2):
        truth = oracle(chunk, *state)
        results = built(chunk.clone(), *state)
        check_result(results, truth, f"chunk {len(outputs) + 1}")
        output, *state = leaves(results)
        outputs.append(output)
    check_result((torch.cat(outputs), *state), Expected(tuple(leaves(whole.values)), whole.dtype, whole.names))


@cases(each_kind(variants=["lstm"], length=2), needs=Need.MUTATION)
def test_kept(case, target):
    """State that a module keeps in its buffers advances with every call."""
    x, *state = case.inputs()
    model = (KeepsStates if len(state) == 2 else KeepsState)(case.rnn(), *state).eval()
    check_values(target, model, (x,), *(case.inputs()[:1] for _ in range(3)))


@cases(each_kind(kinds=["tanh", "gru"], main=["gru"], length=1), needs=Need.MUTATION)
def test_reset(case, target):
    """A kept state starts again for the sequences that a mask names, and goes on for the others."""
    check_values(target, *keeping(case, "reset"))


@cases(
    streamed("buffer", ["relu", "gru", "lstm"], main=["lstm"]),
    streamed("returned", ["gru"], main=[]),
    streamed("unset", ["tanh", "gru", "lstm"], main=["lstm"]),
    streamed("learned", ["gru"], main=["gru"]),
    streamed("reset", ["gru"], main=["gru"]),
    needs=Need.STREAMING,
    axes={"watches": "state"},
)
def test_streamed(case, target, form):
    """A state in a buffer, or in an attribute that starts as None, lasts between calls. A file takes and gives it."""
    check_values(target, *keeping(case, form))


@cases(each_kind(kinds=["tanh", "gru"], variants=["gru"], length=2), needs=Need.MUTATION, axes=MEMORY)
def test_returned(case, target):
    """A state that is both kept in a buffer and returned does not change at the next call."""
    x, h = case.inputs()
    model = KeepsAndReturns(case.rnn(), h).eval()
    oracle = Oracle(model)
    built, inputs = target.build(model, (x,)), case.inputs()[:1]
    truth, first = oracle(*inputs), built(*inputs)
    check_result(first, truth)
    check_call(built, oracle, case.inputs()[:1])
    check_result(first, truth, "after a later call, the first call's results have changed")


@cases(each_kind(main=[], smoke=["gru"], given_state=False), each_kind("given", main=[]), axes=MEMORY)
def test_repeated(case, target):
    """Each of many calls depends on its own inputs alone, even when they arrive in the same memory."""
    model, inputs = case.model(), case.inputs()
    oracle = Oracle(model)
    built = target.build(model, case.inputs())
    for call in range(40):
        check_call(built, oracle, inputs, f"call {call + 1}")
        # Every third call repeats the last; the others change one of the inputs in place.
        if call % 3:
            position = call % len(inputs)
            inputs[position].copy_(case.inputs()[position])


@cases(each_kind(variants=["gru"], smoke=["lstm"]), axes=MEMORY)
def test_untouched(case, target):
    """A call changes neither its inputs, nor the weights, nor the results of earlier calls."""
    model, inputs = case.model(), case.inputs()
    oracle, originals, weights = Oracle(model), copies(inputs), copies(model.parameters())
    truth = oracle(*inputs)
    built = target.build(model, case.inputs())
    first = built(*inputs, keeps_inputs="the call")
    check_result(first, truth)
    for _ in range(5):
        check_call(built, oracle, case.inputs())
    check_result(first, truth, "after later calls, the first call's results have changed")
    require(all(map(torch.equal, inputs, originals)), "a later call wrote to the first call's inputs")
    require(all(map(torch.equal, model.parameters(), weights)), "the model's weights were changed")


@cases(each_kind(main=["tanh"]), each_kind("length1", main=[], length=1), axes=MEMORY)
def test_unaliased(case, target):
    """Each result has memory of its own: writing to one changes no other result, no input and no later call."""
    model, inputs = case.model(), case.inputs()
    oracle = Oracle(model)
    built = check_values(target, model, case.inputs(), case.inputs())
    results = built(*inputs)
    for place in range(len(leaves(results))):
        built.edit(results, place, f"after a write to {model.output_names[place]}", inputs=True)
    check_call(built, oracle, inputs, "after the caller wrote to the last results")
