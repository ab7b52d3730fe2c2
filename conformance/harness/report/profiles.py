"""Profiles: fixed lists of cases, whose scores compare between targets."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from conformance.harness.core.errors import UsageError, suggestion
from conformance.harness.core.verdicts import Verdict, percent
from conformance.harness.report.editions import PROGRAMS, listed
from conformance.harness.report.report import Result

PLAIN, COMBINED = "float32-inference", "combined"
# From this edition on, so many generated programs weigh as much as one requirement. Before it, any number did.
_WEIGHED_SINCE, _PROGRAMS_A_REQUIREMENT = 3, 20
# These ask about a quantizer alone. No vendor gets them, so they count only for a target that has run them.
_QUANTIZERS = "rnn/quantization/reach-"
PROFILES = {
    PLAIN: "dense input of fixed sizes in float32, with no gradients",
    "float16": "the same in float16",
    "bfloat16": "the same in bfloat16, under autocast, or dynamically quantized",
    "float64": "the same in float64",
    "dynamic-shapes": "sizes that differ from the example's",
    "packed-input": "packed sequences",
    "training": "gradients and dropout",
    "robustness": "bad inputs, NaN, and memory that is reused or shared",
    "control-flow": "branches, and recurrences written with scan or while_loop",
    "strides-and-buffers": "inputs that are not contiguous, and modules that write to their buffers",
    "guards": "changes to a compiled module, recompilation, graph breaks and hooks",
    "python-loops": "recurrences that are written by hand, as a Python loop",
    COMBINED: "two or more of the features and dtypes above",
    "quantization": "quantized modules, and what quantizers make of an RNN",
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


def weight_of(cases: list[str], edition: int) -> int:
    """Of a requirement with these cases."""
    weighed = edition >= _WEIGHED_SINCE and cases[0].startswith(PROGRAMS)
    return math.ceil(len(cases) / _PROGRAMS_A_REQUIREMENT) if weighed else 1


@dataclass(frozen=True)
class ProfileScore:
    """Each requirement has its weight. Only a pass earns anything, so a blocked or skipped case costs its share."""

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
        groups = [g for g in groups if not g[0].startswith(_QUANTIZERS) or any(case in verdicts for case in g)]
        if tally := Counter(verdicts[case] for group in groups for case in group if case in verdicts):
            shares = [Fraction(sum(verdicts.get(case) == Verdict.PASS for case in g), len(g)) for g in groups]
            weights = [weight_of(group, edition) for group in groups]
            earned = sum((share * weight for share, weight in zip(shares, weights, strict=True)), Fraction())
            scores[profile] = ProfileScore(earned / sum(weights), tally, sum(map(len, groups)))
    return scores
