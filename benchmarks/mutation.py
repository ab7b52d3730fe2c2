"""The mutation score: for each faulty target in tests/support/mutants/, the first case that gives it `wrong`.

Run it from the root of a checkout: python -m benchmarks.mutation
"""

import sys
from importlib import import_module

from benchmarks.tables import print_head, print_row
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.globs import matches
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings


def first_catch(isolator: Isolator, reference: str, level: str, likely: str) -> str | None:
    """The cases that are meant to catch the fault go first, which changes only the time that this takes."""
    settings = Settings.parse(target=[reference], level=level)
    jobs = sorted(select_jobs(settings, choose_targets(settings)), key=lambda job: not matches(job.case, likely))
    return next((job.case for job in jobs if isolator.run(job).verdict == Verdict.WRONG), None)


def main() -> int:
    package, missed = import_module("tests.support.mutants"), 0
    mutants = package.MUTANTS
    print_head("Family", "Fault", "Structural", "Level", "Caught by")
    with Isolator(Settings().forks) as isolator:
        for name, mutant in sorted(mutants.items(), key=lambda item: item[1].family):
            likely = package.CAUGHT_BY.get(name, mutant.caught_by)
            in_smoke = first_catch(isolator, mutant.reference, "smoke", likely)
            case = in_smoke or first_catch(isolator, mutant.reference, "standard", likely)
            missed += not (in_smoke if mutant.structural else case)
            level = "smoke" if in_smoke else "standard" if case else "none"
            print_row(mutant.family, mutant.fault, "yes" if mutant.structural else "", level, f"`{case}`")
    print(f"\n{len(mutants) - missed} of {len(mutants)} were caught at their level.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
