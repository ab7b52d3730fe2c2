"""Jobs that a test makes by hand."""

from conformance.harness.runner.execution.jobs import Job, Setup


def job_of(case, target, reference=None, **more):
    return Job(case=case, target=target, setup=Setup(reference=reference or target)).but(**more)
