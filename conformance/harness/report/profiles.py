"""Profiles: fixed lists of cases, whose scores compare between targets."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from conformance.harness.core.errors import UsageError, suggestion
from conformance.harness.core.verdicts import Verdict, percent
from conformance.harness.report.editions import listed
from conformance.harness.report.report import Result

PLAIN, COMBINED = "float32-inference", "combined"
PROFILES = {
    PLAIN: "dense input of fixed sizes in float32, with no gradients",
    "float16": "the same in float16",
    "bfloat16": "the same in bfloat16, under autocast, or quantized",
    "float64": "the same in float64",
    "dynamic-shapes": "sizes that differ from the example's",
    "packed-input": "packed sequences",
    "training": "gradients and dropout",
    "robustness": "bad inputs, NaN, and memory that is reused or shared",
    "control-flow": "branches, and recurrences written with scan or while_loop",
    "strides-and-buffers": "inputs with gaps, and modules that write to their buffers",
    "guards": "live modules, recompilation, graph breaks and hooks",
    COMBINED: "two or more of the features above",
    "graphs": "what a captured graph holds",
    "meta-kernels": "PyTorch's own operators on meta and fake tensors",
    "onnx-operators": "hand-built RNN, GRU and LSTM nodes",
}


def profile_named(word: str) -> str:
    if (name := "-".join(word.lower().replace("_", " ").split())) not in PROFILES:
        raise UsageError(f"Unknown profile '{word}'.{suggestion(name, PROFILES)} Choose from {', '.join(PROFILES)}.")
    return name


@cache
def requirements_of(profile: str, edition: int) -> list[list[str]]:
    """The cases of each requirement of the profile, as that edition had them."""
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for case, entry in listed().items():
        if entry.profile == profile and entry.edition <= edition:
            groups[case.rpartition("/")[0], entry.requirement].append(case)
    return list(groups.values())


@dataclass(frozen=True)
class ProfileScore:
    """Each requirement weighs the same. Only a pass earns anything, so a blocked or skipped case costs its share."""

    share: Fraction
    verdicts: Counter[Verdict]
    size: int

    @property
    def whole(self) -> bool:
        """Whether every case of the list has a verdict. If not, there is no score to compare."""
        return self.verdicts.total() == self.size

    @property
    def percent(self) -> str:
        return percent(self.share)

    @property
    def fraction(self) -> str:
        return f"{self.verdicts[Verdict.PASS]}/{self.verdicts.total()}"

    def __str__(self) -> str:
        passes = f"{self.verdicts[Verdict.PASS]} of {self.verdicts.total()} pass"
        return f"{self.percent} ({passes})" if self.whole else f"{passes} (the whole profile has {self.size})"


def profile_scores(results: Iterable[Result], edition: int) -> dict[str, ProfileScore]:
    """Of one target, for each profile of which it has run a case."""
    verdicts, scores = {result.case: result.verdict for result in results}, {}
    for profile in PROFILES:
        groups = requirements_of(profile, edition)
        if tally := Counter(verdicts[case] for group in groups for case in group if case in verdicts):
            shares = [Fraction(sum(verdicts.get(case) == Verdict.PASS for case in g), len(g)) for g in groups]
            scores[profile] = ProfileScore(sum(shares, Fraction()) / len(groups), tally, sum(map(len, groups)))
    return scores
