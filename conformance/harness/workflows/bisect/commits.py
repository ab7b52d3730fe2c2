"""From two builds to the commits between them."""

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from conformance.harness.results.verdicts import Verdict
from conformance.harness.workflows.bisect.answer import Change, Sighting
from conformance.harness.workflows.bisect.builds import day_of
from conformance.harness.workflows.bisect.question import Question

# Each tags its releases as v1.2.3.
_REPOSITORIES = {
    "torch": "pytorch/pytorch",
    "onnx": "onnx/onnx",
    "onnxscript": "microsoft/onnxscript",
    "onnxruntime": "microsoft/onnxruntime",
    "onnxruntime-gpu": "microsoft/onnxruntime",
    "executorch": "pytorch/executorch",
    "iree-base-compiler": "iree-org/iree",
    "iree-base-runtime": "iree-org/iree",
}


def _version(sighting: Sighting) -> Version | None:
    try:
        return Version(sighting.build.split()[0])
    except InvalidVersion:
        return None


def revision(package: str, sighting: Sighting) -> str | None:
    """The commit that the build states, or else the tag of a release."""
    version = _version(sighting)
    tagged = version and not version.is_prerelease and canonicalize_name(package) in _REPOSITORIES
    return sighting.commit or (f"v{version.base_version}" if version and tagged else None)


def compare_link(package: str, old: Sighting, new: Sighting) -> str | None:
    repository, first, last = (
        _REPOSITORIES.get(canonicalize_name(package)),
        revision(package, old),
        revision(package, new),
    )
    return f"https://github.com/{repository}/compare/{first}...{last}" if repository and first and last else None


def git_commands(question: Question, change: Change) -> list[str]:
    """How to go on in a checkout. To git, the old side is good and the new side is bad, whatever the verdicts."""
    lines, ends = [], []
    for name, sighting in (("NEW", change.new), ("OLD", change.old)):
        version = _version(sighting)
        if canonicalize_name(question.package) == "torch" and sighting.commit and version and day_of(version):
            # The commit is on the nightly branch, and its subject is "DATE nightly release (COMMIT ON MAIN)".
            lines.append(f"{name}=$(git log -1 --format=%s {sighting.commit} | sed 's/.*(//; s/).*//')")
            ends.append(f"${name}")
        else:
            ends.append(revision(question.package, sighting) or f"{name}_COMMIT")
    sides = f" --old-verdict {change.old.verdict} --new-verdict {change.new.verdict}"
    plain = change.old.verdict == Verdict.PASS and change.new.verdict.counts_against
    return [
        *["git fetch origin nightly"] * bool(lines),
        *lines,
        f"git bisect start {' '.join(ends)}",
        f"git bisect run rnn-conformance check {question.flags(change.case)}{'' if plain else sides}"
        " --build 'pip install --no-build-isolation -e .'",
    ]
