"""The survey of a run on a corpus, for which its manifest takes the place of the catalogue."""

from dataclasses import replace
from pathlib import Path

from conformance.harness.core.adapter import Route
from conformance.harness.core.errors import Unavailable, UsageError, suggestion
from conformance.harness.core.failure import Kind
from conformance.harness.core.needs import Need
from conformance.harness.core.packages import missing_packages, this_machine, versions_of
from conformance.harness.core.verdicts import Level, Stage, Verdict
from conformance.harness.corpus.manifest import MANIFEST, Included, LeftOut, Manifest, Refusal, checksum, verify
from conformance.harness.report.editions import listed
from conformance.harness.report.globs import matches
from conformance.harness.report.report import TargetInfo
from conformance.harness.runner.execution.child_call import call_in_child, loading
from conformance.harness.runner.execution.jobs import Job, Replay, Settled, Setup
from conformance.harness.runner.planning.digests import Digests
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.runner.planning.survey import Survey, digests_for
from conformance.harness.system.loading import import_all

_DECIDED_BY_THE_CORPUS = ("shim", "seed", "device")


def survey_corpus(settings: Settings) -> Survey:
    if given := [name for name in _DECIDED_BY_THE_CORPUS if name in settings.model_fields_set]:
        raise UsageError(f"--{given[0]} cannot be given with a corpus, whose files are already made.")
    if not settings.target:
        raise UsageError("--corpus needs a --target, such as onnxruntime.")
    if settings.supplied and not settings.supplied.is_dir():
        raise UsageError(f"There is no folder of results {settings.supplied}.")
    if reason := missing_packages("onnx", "onnx", "onnxruntime", "ml_dtypes"):
        raise Unavailable(f"A corpus cannot be read here: {reason}.")
    return call_in_child(_survey, settings, Path(str(settings.corpus)), seconds=settings.timeout)


def _survey(settings: Settings, corpus: Path) -> Survey:
    manifest = Manifest.read(corpus)
    level = settings.level if "level" in settings.model_fields_set else manifest.level
    if manifest.level == Level.SMOKE != level:
        raise UsageError(f"The corpus {corpus} holds only the smoke level.")
    entries = [entry for entry in manifest.entries if entry.smoke or level != Level.SMOKE]
    chosen = _chosen(entries, settings)
    for entry in chosen:
        if isinstance(entry, Included):
            verify(corpus, entry)
    if settings.supplied and settings.supplied.samefile(corpus):
        raise UsageError(f"{settings.supplied} is the corpus itself. Give the folder to which the runtime wrote.")
    found = Survey([], set(), manifest.environment.model_copy(deep=True), [], manifest.shims, set(listed()), Digests())
    vars(found.environment).update(this_machine(), options=settings.option_texts)
    controls = Route("onnx", None, manifest.exporter).controls
    setup = Setup(reference="", vendor=True, controls=controls, shims=manifest.shims)
    task = Replay(corpus=str(corpus), results=str(settings.supplied) if settings.supplied else None)
    like = Job(case="", target="", setup=setup, task=task, seed=manifest.seed).but(options=settings.backend_options)
    for reference in dict.fromkeys(settings.target):
        jobs = [_job(like, entry, settings) for entry in chosen]
        if settings.supplied:
            found.targets.append(TargetInfo(name=reference, reference=reference, builtin=False))
            found.jobs += [job.but(target=reference) for job in jobs]
        else:
            _add_runtime(found, reference, jobs, chosen, manifest)
    if len({info.name.lower() for info in found.targets}) < len(found.targets):
        raise UsageError("Two targets have one name. Rename one.")
    found.jobs = [_blocked(job) if job.setup.vendor else job for job in found.jobs]
    if not manifest.filtered:
        found.whole_level = {(entry.case, info.name) for entry in entries for info in found.targets}
    found.code = digests_for(settings, found.jobs)
    found.code.source["the corpus"] = checksum(corpus / MANIFEST)
    found.facts = {"level": level, "seed": manifest.seed, "edition": manifest.edition, "corpus": str(corpus)}
    found.facts["supplied"] = settings.supplied and str(settings.supplied)
    return found


def _chosen(entries: list[Included | LeftOut], settings: Settings) -> list[Included | LeftOut]:
    for glob in settings.case:
        if not any(matches(entry.case, glob) for entry in entries):
            hint = suggestion(glob, [entry.case for entry in entries])
            raise UsageError(f"No case of the corpus matches '{glob}'.{hint}")
    chosen = [entry for entry in entries if any(matches(entry.case, glob) for glob in settings.case or ["*"])]
    if not (chosen := [entry for entry in chosen if settings.in_profile(entry.case)]):
        raise UsageError("The corpus has no case of this selection.")
    places = {case: place for place, case in enumerate(listed())}
    return sorted(chosen, key=lambda entry: (not entry.case.startswith("rnn/values/"), places.get(entry.case, 0)))


def _job(like: Job, entry: Included | LeftOut, settings: Settings) -> Job:
    exported = entry.axes.get("module") != "node"  # or PyTorch has no part in it
    refusal = entry if isinstance(entry, LeftOut) else entry.unexported
    repaired = isinstance(entry, Included) and entry.repaired
    return like.but(
        **entry.model_dump(include={"case", "axes", "scored", "program"}),
        controls=like.setup.controls if exported else [],
        repairable=exported,
        task=_left_out(refusal) if refusal else like.task,
        repair=like.task.model_copy(update={"repaired": True}) if repaired else None,
        cost=entry.steps + 8,
        timeout=settings.time_limit(entry.steps),
    )


def _left_out(entry: Refusal) -> Settled:
    kind = next((kind for kind in Kind if kind.verdict == entry.verdict), Kind.RAISED)
    return Settled.by(kind, entry.stage, entry.reason)


def _blocked(job: Job) -> Job:
    """What PyTorch could not export is no fault of a vendor's."""
    if not isinstance(job.task, Settled) or (failure := job.task.failure).kind in (Kind.SKIPPED, Kind.DECLARED):
        return job
    context = f"PyTorch fails this without {job.target} too, with {failure.verdict} ({failure.stage})"
    return job.but(task=Settled(verdict=Verdict.BLOCKED, failure=replace(failure, context=context)))


def _add_runtime(
    found: Survey, reference: str, jobs: list[Job], entries: list[Included | LeftOut], manifest: Manifest
) -> None:
    from conformance.harness.runner.execution.corpus_jobs import BUILTIN, find_runtime

    with loading(reference):
        runtime = find_runtime(reference)
        if reason := runtime.unavailable():
            raise Unavailable(f"The target {runtime.name} cannot run here: {reason}.")
        import_all(runtime.preload)
    assert runtime.route
    builtin = reference.lower() in BUILTIN
    found.targets.append(TargetInfo(name=runtime.name, reference=reference, builtin=builtin, declared=runtime.easing))
    found.environment.packages |= versions_of(["onnxruntime", *runtime.requires])
    if runtime.route.exporter != manifest.exporter or runtime.route.opset not in (None, manifest.opset):
        opset = f"opset {manifest.opset}" if manifest.opset else "its default opset"
        found.notes.append(
            f"{runtime.name} asks for other files than these, of the {manifest.exporter} exporter in {opset}."
        )
    for job, entry in zip(jobs, entries, strict=True):
        job = job.but(target=runtime.name, reference=reference, preload=runtime.preload, vendor=not builtin)
        if lacks := runtime.unsupported(entry.dtype, Need.DYNAMIC if entry.dynamic else Need.NOTHING):
            job = job.but(task=Settled.by(Kind.DECLARED, Stage.LOWER, lacks))
        found.jobs.append(job.but(controls=[], repairable=False, repair=None) if builtin else job)
