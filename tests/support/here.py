"""Jobs as `run` would plan them, run in the tests' own process."""

from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings


def jobs(case, target, **options):
    settings = Settings.parse(target=[target], case=[case], **options)
    return select_jobs(settings, choose_targets(settings))


def result_here(case, target, **changes):
    (job,) = jobs(case, target)
    return execute(job.but(**changes))[0].result


def bad(name):
    return f"tests.support.misbehaving:{name}"
