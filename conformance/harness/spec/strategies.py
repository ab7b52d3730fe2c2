"""Hypothesis strategies for configs. They shrink towards one small layer with default options."""

from collections.abc import Sequence

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from conformance.harness.spec.config import DTYPES, KINDS, Config

UNHURRIED = settings(database=None, deadline=None, derandomize=False, suppress_health_check=list(HealthCheck))


@st.composite
def configs(
    draw: st.DrawFn,
    kinds: Sequence[str] = KINDS,
    precisions: Sequence[str] = ("f32", *(name for name in DTYPES if name != "f32")),
    longest: int = 12,
    deepest: int = 4,
    widest: int = 70,
) -> Config:
    kind = draw(st.sampled_from(kinds))
    hidden_size = draw(st.integers(2 if kind == "lstmp" else 1, widest))
    return Config(
        kind,
        bidirectional=draw(st.booleans()),
        layers=draw(st.integers(1, deepest)),
        precision=draw(st.sampled_from(precisions)),
        bias=not draw(st.booleans()),
        batch_first=draw(st.booleans()),
        batched=draw(st.integers(0, 4)) < 4,
        given_state=not draw(st.booleans()),
        length=draw(st.integers(1, longest)),
        batch=draw(st.integers(1, widest)),
        # Weights scale with the hidden size alone, so a far wider input would only measure amplified rounding.
        input_size=draw(st.integers(1, min(widest, 4 * hidden_size))),
        hidden_size=hidden_size,
        projection=draw(st.integers(1, hidden_size - 1)) if kind == "lstmp" else Config.projection,
    )


def sample(strategy: st.SearchStrategy[Config], count: int, entropy: int) -> list[Config]:
    """Seeded draws, without the first, which is always the smallest."""
    drawn: list[Config] = []

    @seed(entropy)
    @settings(UNHURRIED, max_examples=count + 1, phases=[Phase.generate])
    @given(strategy)
    def collect(config: Config) -> None:
        drawn.append(config)

    collect()
    return drawn[-count:]
