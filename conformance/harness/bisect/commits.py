"""From two builds to the commits between them."""

import shlex

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from conformance.harness.bisect.answer import Change, Sighting
from conformance.harness.bisect.builds import day_of
from conformance.harness.bisect.question import Question
from conformance.harness.core.verdicts import Verdict

_SUBMODULES = "git submodule sync --recursive && git submodule update --init --recursive"
_EDITABLE = "pip install --no-build-isolation -e ."
# Wheels of earlier steps are removed, since their names hold other versions.
_ONNX_RUNTIME = (
    "rm -f build/*/Release/dist/*.whl && ./build.sh --config Release --build_wheel --parallel --skip_tests{}"
    " && pip install --force-reinstall --no-deps build/*/Release/dist/*.whl"
)
# The compiler and the runtime come from the same commit, so that they agree on the bytecode.
_IREE = (
    'cmake -G Ninja -B ../iree-build -DIREE_BUILD_PYTHON_BINDINGS=ON -DPython3_EXECUTABLE="$(command -v python)" .'
    " && cmake --build ../iree-build && pip install -e ../iree-build/compiler -e ../iree-build/runtime"
)
# Of the packages that pip cannot build from the root of a checkout.
_BUILDS = {
    "onnxruntime": _ONNX_RUNTIME.format(""),
    "onnxruntime-gpu": _ONNX_RUNTIME.format(" --use_cuda"),
    "iree-base-compiler": _IREE,
    "iree-base-runtime": _IREE,
}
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


def _is_nightly(package: str, sighting: Sighting) -> bool:
    """PyTorch's nightlies are built from a branch whose commits each have only the previous nightly as a parent."""
    version, repository = _version(sighting), _REPOSITORIES.get(canonicalize_name(package), "")
    return bool(repository.startswith("pytorch/") and sighting.commit and version and day_of(version))


def _link(package: str, first: str | None, last: str | None) -> str | None:
    repository = _REPOSITORIES.get(canonicalize_name(package))
    return f"https://github.com/{repository}/compare/{first}...{last}" if repository and first and last else None


def compare_link(package: str, old: Sighting, new: Sighting) -> str | None:
    """None for a nightly, whose own commit would list nothing of main. `git_commands` then prints the link."""
    if _is_nightly(package, old) or _is_nightly(package, new):
        return None
    return _link(package, revision(package, old), revision(package, new))


def git_commands(question: Question, change: Change) -> list[str]:
    """How to go on in a checkout. To git, the old side is good and the new side is bad, whatever the verdicts."""
    lines, ends = [], dict[str, str | None]()
    for name, sighting in (("NEW", change.new), ("OLD", change.old)):
        if _is_nightly(question.package, sighting):
            # Its subject is "DATE nightly release (COMMIT ON MAIN)". Any other commit stands for itself.
            on_main = "sed 's/.*nightly release (//; s/[ )].*//'"
            lines.append(f"{name}=$(git log -1 --format='%H %s' {sighting.commit} | {on_main})")
            ends[name] = f"${name}"
        else:
            ends[name] = revision(question.package, sighting)
    if lines and (link := _link(question.package, ends["OLD"], ends["NEW"])):
        lines.append(f"echo {link}")
    if lines:
        lines.insert(0, "git fetch origin main nightly")
    sides = f" --old-verdict {change.old.verdict} --new-verdict {change.new.verdict}"
    plain = change.old.verdict == Verdict.PASS and change.new.verdict.counts_against
    build = shlex.quote(f"{_SUBMODULES} && {_BUILDS.get(canonicalize_name(question.package), _EDITABLE)}")
    return [
        *lines,
        f"git bisect start {ends['NEW'] or 'NEW_COMMIT'} {ends['OLD'] or 'OLD_COMMIT'}",
        f"git bisect run {question.command(change.case)}{'' if plain else sides} --build {build}",
    ]
