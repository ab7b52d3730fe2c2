"""The form of captured graphs."""

import expecttest

from conformance.kit import CELL_KINDS, Need, cases, check_values, each_kind, require


def require_snapshot(nodes, snapshot):
    """`tox -e snapshots` rewrites the literal in the caller's source. Start a new one as empty triple quotes."""
    __tracebackhide__ = True
    try:
        expecttest.assert_expected_inline("\n".join(nodes), snapshot, skip=1)
    except AssertionError as error:
        difference = [line for line in str(error).splitlines() if line.startswith(("- ", "+ "))]
        require(False, "\n".join(["the graph's RNN operators (+) are not the expected ones (-)", *difference]))


def normalised(node):
    """An ONNX node with the defaults that matter filled in, and those that do not left out."""
    attributes = {"direction": "forward", **node.attributes}
    if node.op == "RNN":
        attributes.setdefault("activations", ["Tanh"] * (2 if attributes["direction"] == "bidirectional" else 1))
    if node.op == "GRU":
        attributes.setdefault("linear_before_reset", 0)
    kept = {name: attributes[name] for name in sorted(attributes) if (name, attributes[name]) not in _ONNX_DEFAULTS}
    return str(type(node)(node.op, kept))


_ONNX_DEFAULTS = [("layout", 0), ("input_forget", 0)]


@cases(
    each_kind(main=["relu", "lstm"], variants=["gru"], layers=2, bidirectional=True, length=1), needs=Need.ATEN_GRAPH
)
def test_operator(case, target):
    """A trace or an export holds the RNN as one ATen operator, with the module's settings."""
    built = check_values(target, case.model(), case.inputs(), case.inputs())
    nodes = map(str, built.graph.rnn_nodes)
    match case.config.kind:
        case "tanh":
            require_snapshot(
                nodes,
                """rnn_tanh(has_biases=True, num_layers=2, dropout=0.0, train=False, bidirectional=True, batch_first=False)""",
            )
        case "relu":
            require_snapshot(
                nodes,
                """rnn_relu(has_biases=True, num_layers=2, dropout=0.0, train=False, bidirectional=True, batch_first=False)""",
            )
        case "gru":
            require_snapshot(
                nodes,
                """gru(has_biases=True, num_layers=2, dropout=0.0, train=False, bidirectional=True, batch_first=False)""",
            )
        case "lstm" | "lstmp":
            require_snapshot(
                nodes,
                """lstm(has_biases=True, num_layers=2, dropout=0.0, train=False, bidirectional=True, batch_first=False)""",
            )


@cases(
    each_kind(kinds=CELL_KINDS, main=CELL_KINDS, smoke=["tanh"], layers=2, bidirectional=True, length=2),
    needs=Need.ONNX_GRAPH,
)
def test_onnx_node(case, target):
    """An ONNX file holds one native node a layer, with the right attributes. ONNX has none with a projection."""
    built = check_values(target, case.model(), case.inputs(), case.inputs())
    nodes = map(normalised, built.graph.rnn_nodes)
    match case.config.kind:
        case "tanh":
            require_snapshot(
                nodes,
                """\
RNN(activations=['Tanh', 'Tanh'], direction=bidirectional, hidden_size=11)
RNN(activations=['Tanh', 'Tanh'], direction=bidirectional, hidden_size=11)""",
            )
        case "relu":
            require_snapshot(
                nodes,
                """\
RNN(activations=['Relu', 'Relu'], direction=bidirectional, hidden_size=11)
RNN(activations=['Relu', 'Relu'], direction=bidirectional, hidden_size=11)""",
            )
        case "gru":
            require_snapshot(
                nodes,
                """\
GRU(direction=bidirectional, hidden_size=11, linear_before_reset=1)
GRU(direction=bidirectional, hidden_size=11, linear_before_reset=1)""",
            )
        case "lstm":
            require_snapshot(
                nodes,
                """\
LSTM(direction=bidirectional, hidden_size=11)
LSTM(direction=bidirectional, hidden_size=11)""",
            )


@cases(each_kind(main=[], variants=["tanh", "gru"]), needs=Need.GRAPH, axes={"length": 4})
def test_size(case, target):
    """A graph does not grow with the length of the sequence."""
    short, long = (
        len(check_values(target, case.model(), case.inputs(length=length), case.inputs(length=length)).graph.nodes)
        for length in (2, 4)
    )
    require(long <= short, f"the graph has {short} nodes at length 2 and {long} at length 4")


@cases(each_kind(main=["relu"], variants=["gru"], hidden_size=32, projection=24), needs=Need.GRAPH)
def test_weights_once(case, target):
    """A saved graph holds each weight once, with at most a quarter as much again in other constants."""
    model = case.model()
    weights = sum(weight.numel() for weight in model.parameters())
    stored = check_values(target, model, case.inputs(), case.inputs()).graph.stored
    # An exporter may add the two biases up.
    require(0.9 * weights <= stored <= 1.25 * weights, f"the graph stores {stored} values for {weights} weights")


@cases(
    each_kind("small", kinds=["gru", "lstm"], main=["gru"], length=1),
    each_kind("large", kinds=["gru", "lstm"], length=1, input_size=64, hidden_size=128),
    needs=Need.ONNX_GRAPH,
)
def test_onnx_initializers(case, target):
    """A native node's weights are initializers at any size, since quantizers and weight packers skip it otherwise."""
    graph = check_values(target, case.model(), case.inputs(), case.inputs()).graph
    require(graph.rnn_nodes, "the file holds no native node")
    require(not graph.computed_weights, f"{graph.computed_weights} of the node's weights are computed by other nodes")
