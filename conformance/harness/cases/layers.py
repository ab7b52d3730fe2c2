"""PyTorch's recurrent modules from a config, and the thin models that give them flat inputs."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from conformance.harness.cases.config import Config

RNN_CLASSES: dict[str, Any] = {"tanh": nn.RNN, "relu": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM, "lstmp": nn.LSTM}
_CELL_CLASSES: dict[str, Any] = {"tanh": nn.RNNCell, "relu": nn.RNNCell, "gru": nn.GRUCell, "lstm": nn.LSTMCell}


def _kind_options(config: Config) -> dict[str, Any]:
    if config.kind in ("tanh", "relu"):
        return {"nonlinearity": config.kind}
    return {"proj_size": config.projection} if config.kind == "lstmp" else {}


def make_rnn(config: Config, subclass: type | None = None) -> nn.RNNBase:
    return (subclass or RNN_CLASSES[config.kind])(
        config.input_size,
        config.hidden_size,
        num_layers=config.layers,
        bias=config.bias,
        batch_first=config.batch_first,
        dropout=config.dropout,
        bidirectional=config.bidirectional,
        **_kind_options(config),
    )


def make_cell(config: Config) -> nn.RNNCellBase:
    return _CELL_CLASSES[config.kind](config.input_size, config.hidden_size, config.bias, **_kind_options(config))


class Holder(nn.Module):
    """A model around one recurrent module. `output_names` label its flattened results in messages."""

    output_names: ClassVar[Sequence[str]] = ("output", "h_n", "c_n")

    def __init__(self, rnn: nn.Module) -> None:
        super().__init__()
        self.rnn = rnn


class FromZeros(Holder):
    def forward(self, x: Tensor) -> Any:
        return self.rnn(x)


class FromState(Holder):
    def forward(self, x: Tensor, h: Tensor) -> Any:
        return self.rnn(x, h)


class FromStates(Holder):
    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> Any:
        return self.rnn(x, (h, c))


class Flattens(Holder):
    """Calls `flatten_parameters` in `forward`, as models written for cuDNN do."""

    def forward(self, x: Tensor) -> Any:
        self.rnn.flatten_parameters()  # type: ignore[operator]
        return self.rnn(x)


def wrap(rnn: nn.Module, config: Config) -> Holder:
    if not config.given_state:
        return FromZeros(rnn)
    return FromStates(rnn) if len(config.state_sizes) == 2 else FromState(rnn)
