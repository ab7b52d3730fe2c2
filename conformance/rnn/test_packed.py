"""Packed sequences. The lengths are data: the judged call always has others than the example."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from conformance.kit import (
    CELL_KINDS,
    KINDS,
    Holder,
    Need,
    Oracle,
    Pack,
    Unpack,
    cases,
    check_call,
    check_gradients,
    check_values,
    each_kind,
    require,
    with_grad,
)

# Each pair is the example's lengths, then the judged call's. The padded length is 4.
SORTED = ([4, 4, 3, 2, 1], [4, 3, 3, 1, 1])
UNSORTED = ([4, 1, 3, 2, 4], [2, 3, 1, 4, 2])
SHORT = ([4, 1, 3, 2, 4], [2, 1, 3, 1, 2])
EQUALLY_MANY = ([4, 1, 3, 2, 4], [3, 4, 3, 3, 1])  # steps in all
# Each has what a plan for the one before might be kept for: as many steps in all, the same longest, the same lengths.
ALIKE = (*EQUALLY_MANY, [4, 4, 2, 2, 2], [2, 2, 4, 2, 4], [3, 3, 3, 2, 3], EQUALLY_MANY[1])
PACKED = {"input": "packed"}


class Padded(Holder):
    output_names = ("output", "h_n", "c_n")

    def __init__(self, rnn, enforce_sorted=False, **unpacking):
        super().__init__(rnn)
        self.pack, self.unpack = Pack(rnn.batch_first, enforce_sorted), Unpack(rnn.batch_first, **unpacking)

    def forward(self, x: Tensor, lengths: Tensor):
        packed, state = self.rnn(self.pack(x, lengths))
        return self.unpack(packed)[0], state


class PaddedFromState(Padded):
    def forward(self, x: Tensor, lengths: Tensor, h: Tensor):
        packed, state = self.rnn(self.pack(x, lengths), h)
        return self.unpack(packed)[0], state


class PaddedFromStates(Padded):
    def forward(self, x: Tensor, lengths: Tensor, h: Tensor, c: Tensor):
        packed, state = self.rnn(self.pack(x, lengths), (h, c))
        return self.unpack(packed)[0], state


class FinalStateOnly(Padded):
    output_names = ("h_n", "c_n")

    def forward(self, x: Tensor, lengths: Tensor):
        return self.rnn(self.pack(x, lengths))[1]


class WithLengths(Padded):
    output_names = ("output", "lengths")

    def forward(self, x: Tensor, lengths: Tensor):
        return self.unpack(self.rnn(self.pack(x, lengths))[0])


def padded_model(case, **options):
    states = len(case.config.state_sizes) if case.config.given_state else 0
    return (Padded, PaddedFromState, PaddedFromStates)[states](case.rnn(), **options).eval()


def draw(case, lengths):
    """The padding holds random numbers, which must not matter."""
    x, *state = case.inputs()
    return (x, torch.tensor(lengths), *state)


def variant(name, lengths, options=None, **settings):
    arguments = {"lengths": lengths, "options": options or {}}
    for case in each_kind(name, **{"length": 4, "given_state": False, "arguments": arguments, **settings}):
        yield case.but(own_axes=arguments["options"])


@cases(
    variant("sorted", SORTED, {"enforce_sorted": True}, main=["tanh", "gru", "lstm"]),
    variant(
        "unsorted",
        UNSORTED,
        main=KINDS,
        native=["gru"],
        variants=["lstm"],
        smoke=["lstm"],
        given_state=True,
        bidirectional=True,
    ),
    variant("stacked", UNSORTED, main=["relu"], layers=2, bidirectional=True, batch_first=True),
    variant("padding-value", UNSORTED, {"padding_value": 9.0}, main=CELL_KINDS),
    variant("trimmed", SHORT, main=["gru", "lstm"]),
    variant("total-length", SHORT, {"total_length": 6, "padding_value": -1.0}, main=["tanh", "lstm"]),
    axes=PACKED,
)
def test_packed(case, target, lengths, options):
    """Each sequence runs to its own length, in both directions; unpacking restores the order, pads and trims."""
    check_values(target, padded_model(case, **options), *(draw(case, each) for each in lengths))


@cases(each_kind(main=["gru"], length=4, given_state=False), axes=PACKED)
def test_lengths(case, target):
    """Unpacking also returns each sequence's length, as int64 and in the caller's order."""
    check_values(target, WithLengths(case.rnn()).eval(), *(draw(case, each) for each in UNSORTED))


@cases(each_kind(main=["gru", "lstmp"], length=4, bidirectional=True, given_state=False), axes=PACKED)
def test_final_state(case, target):
    """The final states are those at each sequence's own end, also when the output is never unpacked."""
    check_values(target, FinalStateOnly(case.rnn()).eval(), *(draw(case, each) for each in UNSORTED))


@cases(each_kind(main=["gru", "lstm"], length=4, bidirectional=True), needs=Need.GRADIENTS, axes=PACKED)
def test_gradients(case, target):
    """Gradients flow through packing and unpacking, and the padding gets none."""
    lengths = [UNSORTED[0]]

    def next_draw():
        return with_grad(draw(case, lengths.pop() if lengths else UNSORTED[1]))

    check_gradients(case, target, padded_model(case), next_draw)


@cases(each_kind(kinds=["tanh", "gru", "lstm"], main=[], length=4, bidirectional=True), axes=PACKED)
def test_replanned(case, target):
    """Each call follows its own lengths, however like an earlier call's they are."""
    check_values(target, padded_model(case, total_length=4), *(draw(case, each) for each in ALIKE))


class GivesPacked(Padded):
    output_names = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")

    def forward(self, x, lengths):
        return self.rnn(self.pack(x, lengths))[0]


class TakesPacked(Padded):
    def forward(self, packed):
        output, state = self.rnn(packed)
        return output.data, state


class Listed(Holder):
    output_names = ("the first output", "the second output", "h_n", "c_n")

    def forward(self, first, second):
        packed, state = self.rnn(pack_sequence([first, second], enforce_sorted=False))
        return *unpack_sequence(packed), state


@cases(each_kind(main=["gru"], length=5, given_state=False), needs=Need.PYTHON, axes=PACKED)
def test_as_result(case, target):
    """A model may return a PackedSequence."""
    orders = [5, 1, 3, 2, 4], [2, 4, 1, 5, 3]  # no two are equal, or their order would be the sort's to choose
    check_values(target, GivesPacked(case.rnn()).eval(), *(draw(case, each) for each in orders))


@cases(each_kind(main=["lstm"], length=4, given_state=False), needs=Need.PYTHON | Need.ATEN_GRAPH, axes=PACKED)
def test_as_argument(case, target):
    """A model may take a PackedSequence, on the routes whose inputs are not all tensors."""
    check_values(target, TakesPacked(case.rnn()).eval(), *((Pack()(*draw(case, each)),) for each in EQUALLY_MANY))


@cases(
    each_kind(kinds=["gru", "lstm"], main=[], length=4, given_state=False),
    needs=Need.PYTHON | Need.ATEN_GRAPH,
    axes=PACKED,
)
def test_as_argument_again(case, target):
    """A later PackedSequence may have the very same shapes, and other lengths."""
    drawn = [(Pack()(*draw(case, each)),) for each in ALIKE[:4]]
    check_values(target, TakesPacked(case.rnn()).eval(), *drawn)


@cases(each_kind(main=["gru"], given_state=False), needs=Need.PYTHON | Need.DYNAMIC, axes=PACKED)
def test_listed(case, target):
    """`pack_sequence` and `unpack_sequence` take sequences of any lengths."""
    drawn = [tuple(case.randn(n, case.config.input_size) for n in pair) for pair in ((5, 3), (2, 6), (4, 4))]
    check_values(target, Listed(case.rnn()).eval(), *drawn, dynamic=[{0: "first"}, {0: "second"}])


class FromList(FinalStateOnly):
    def forward(self, x, lengths):
        return super().forward(x, lengths.tolist())


@cases(each_kind(main=["gru"], length=4, given_state=False), needs=Need.PYTHON, axes=PACKED)
def test_tolist(case, target):
    """The lengths may go through `tolist()`."""
    check_values(target, FromList(case.rnn()).eval(), *(draw(case, each) for each in UNSORTED))


@cases(each_kind(main=["gru"], length=4, given_state=False), needs=Need.PYTHON | Need.DYNAMO, axes=PACKED)
def test_python_list(case, target):
    """Lengths in a Python list are data too: one graph serves them all."""
    model, compiler = FinalStateOnly(case.rnn()).eval(), target.compiler()
    oracle, built = Oracle(model), compiler(model)
    for lengths in (*UNSORTED, *SORTED, SHORT[1]):
        check_call(built, oracle, (*case.inputs(), lengths))
    require(len(compiler.recorder.graphs) == 1, f"5 lists took {len(compiler.recorder.graphs)} graphs")
