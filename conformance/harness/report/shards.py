"""Splitting a run into shards of equal cost, and merging their reports."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from conformance.harness.core.errors import UsageError
from conformance.harness.report.causes import causes_of
from conformance.harness.report.report import Environment, Report, Shard


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = (part.strip() for part in text.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise UsageError(f"Bad shard '{text}'. Write it as I/N with I from 1 to N, such as 2/4.")
    return int(index), int(count)


def split(keys: Sequence[tuple[str, str]], costs: Sequence[float], text: str) -> tuple[Shard, set[int]]:
    """A shard's record and the positions of its jobs. Each job, dearest first, goes to the shard with least so far."""
    index, count = parse_shard(text)
    if count > len(keys):
        raise UsageError(f"There are only {len(keys)} cases to split into {count} shards.")
    loads, own = [(0.0, shard) for shard in range(1, count + 1)], set()
    for position in sorted(range(len(keys)), key=lambda position: (-costs[position], keys[position])):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + costs[position], shard))
        if shard == index:
            own.add(position)
    plan = hashlib.sha256(repr(sorted(keys)).encode()).hexdigest()[:16]
    return Shard(index=index, count=count, plan=plan, total=len(keys)), own


def _python_series(report: Report) -> str:
    return ".".join(report.environment.python.split(".")[:2])


def _disagreement(subject: str, values: dict[str, str]) -> list[str]:
    """A note on which shards had which value, unless they all had the same."""
    shards: dict[str, list[str]] = {}
    for shard, value in values.items():
        shards.setdefault(value, []).append(shard)
    told = "; ".join(f"{value or 'none'} in {', '.join(names)}" for value, names in shards.items())
    return [f"The shards differ in {subject}: {told}."] if len(shards) > 1 else []


def _common_environment(shards: list[Report]) -> tuple[Environment, list[str]]:
    """Hosted runners mix CPUs and patch releases of Python. What all had in common, and notes on the rest."""
    each, first = {str(report.shard): report.environment for report in shards}, shards[0].environment
    features = [word for word in first.cpu_features if all(word in other.cpu_features for other in each.values())]
    cpus = _disagreement("CPU features", {shard: " ".join(other.cpu_features) for shard, other in each.items()})
    pythons = _disagreement("Python", {shard: other.python for shard, other in each.items()})
    python = _python_series(shards[0]) if pythons else first.python
    # Each runner may compile the same source for itself, and seldom gets the same bytes.
    built = {str(report.shard): report.shard.built for report in shards if report.shard}
    names = sorted(set().union(*built.values()))
    builds = [
        note for name in names for note in _disagreement(name, {s: own.get(name, "") for s, own in built.items()})
    ]
    return first.model_copy(update={"cpu_features": features, "python": python}), cpus + pythons + builds


def _setting(report: Report) -> dict[str, object]:
    """What all shards of one run have in common."""
    assert report.shard is not None
    return {
        **report.model_dump(include={"version", "edition", "level", "seed", "shims"}),
        **report.environment.model_dump(exclude={"cpu_features"}),
        "python": _python_series(report),
        "supplied results": bool(report.supplied),
        "targets": sorted(info.model_dump_json(exclude={"reference"}) for info in report.targets),
        "number of shards": report.shard.count,
        "selection of cases": report.shard.plan,
        "use of a corpus": bool(report.corpus),
        **report.shard.source,
    }


def merge(reports: Sequence[tuple[Path, Report]]) -> Report:
    first_path, first = reports[0]
    seen: dict[int, Path] = {}
    for path, report in reports:
        if report.shard is None:
            raise UsageError(f"{path} is not a shard. Only reports from run --shard I/N can be merged.")
        if not report.complete:
            raise UsageError(f"{path} is from an interrupted run. Run shard {report.shard} again.")
        theirs, ours = _setting(report), _setting(first)
        if name := next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None):
            raise UsageError(
                f"{first_path} and {path} are from different runs or environments. "
                f"They differ in {name}: {ours.get(name, 'none')} against {theirs.get(name, 'none')}."
            )
        if report.shard.index in seen:
            raise UsageError(f"Shard {report.shard} is repeated: in {seen[report.shard.index]} and in {path}.")
        seen[report.shard.index] = path
    assert first.shard is not None
    if len(seen) < first.shard.count:
        missing = next(index for index in range(1, first.shard.count + 1) if index not in seen)
        raise UsageError(f"Shard {missing}/{first.shard.count} is missing; {len(seen)} were given.")
    results = sorted((result for _, report in reports for result in report.results), key=lambda r: (r.case, r.target))
    filtered = any(report.filtered for _, report in reports)
    distinct = Counter((result.case, result.target) for result in results)
    if len(distinct) != len(results) or (not filtered and len(results) != first.shard.total):
        raise UsageError(f"The shards hold {len(distinct)} distinct results, but the run had {first.shard.total}.")
    shards = [dict(reports)[path] for _, path in sorted(seen.items())]
    environment, mixed = _common_environment(shards)
    notes = [*dict.fromkeys(note for report in shards for note in report.notes), *mixed]
    merged = {"shard": None, "results": results, "filtered": filtered, "notes": notes, "environment": environment}
    whole = first.model_copy(update=merged)
    whole.causes = causes_of(whole)
    return whole
