"""Writes the files that are derived from the code: the report's schema, the lists of requirements, faults and what
is not tested, the scoreboard, and the README's copy of the headline figures.
"""

import json
import re
from itertools import groupby
from os.path import commonprefix
from pathlib import Path
from sys import modules

from conformance.harness.cases.catalog import catalog
from conformance.harness.report.expectations import SHIPPED, ExpectationFile
from conformance.harness.report.markdown import table
from conformance.harness.report.report import Report
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import read_text, read_toml, validated, write_atomically
from tools.scoreboard_page import pages
from tools.untested_page import untested

ROOT = Path(__file__).resolve().parent.parent
INTRODUCTION = """# Requirements

What the suite asks of a compiler, generated from the docstrings. Each heading is a topic, with its number of cases.
`rnn-conformance run --case 'rnn/state/*'` runs one.
"""
FAULTS = """# Known faults in PyTorch

What stock PyTorch fails, generated from the [expectations](formats.md#expectations). To see a fault, give its options
to `rnn-conformance run`, or to `repro` for [a bug report](vendors.md#3-report-a-failure). `CPU bf16` has bfloat16
kernels, `CPU !bf16` has none, and `CPU bf16-emulated` has AVX-512 without its bfloat16 instructions.
"""


def requirements() -> str:
    lines = [INTRODUCTION]
    for topic, group in groupby(catalog().values(), lambda case: case.id.rpartition("/")[0]):
        cases = list(group)
        lines += [f"## {topic} ({len(cases)})\n", f"{modules[cases[0].requirement.__module__].__doc__}".strip() + "\n"]
        for text, members in groupby(cases, lambda case: " ".join(str(case.requirement.__doc__).split())):
            names = [case.id.rpartition("/")[2] for case in members]
            start = commonprefix(names)  # noqa: RUF071 (these are no paths)
            label = start if len(names) == 1 else f"{start}*"
            lines.append(f"- `{label}`: {text}" if start else f"- {text}")
        lines.append("")
    return "\n".join(lines)


def faults() -> str:
    """Each reason once, with the first case and target that its first entry covers, at the standard level if any.

    An entry for a fault that shows only sometimes names its own case.
    """
    levels = [Settings.parse(level=level) for level in ("standard", "full")]
    jobs = [job for settings in levels for job in select_jobs(settings, choose_targets(settings))]
    rows: dict[str, list[str]] = {}
    for file in sorted(SHIPPED.glob("*.toml")):
        entries = validated(ExpectationFile, read_toml(file), file).expect
        for position, entry in enumerate(entries):
            covered = [job for job in jobs if entry.covers(*job.key, job.axes)]
            own = [job for job in covered if not any(e.covers(*job.key, job.axes) for e in entries[:position])]
            if job := next(iter(own or covered), None):
                shim = f" --shim {entry.shim}" if entry.shim and not entry.shim.startswith("!") else ""
                only = [f"{name} {specifier}" for name, specifier in entry.versions.items()]
                only += [f"CPU {word}" for word in entry.cpu]
                if entry.build:
                    only.append(f"{entry.build} build")
                reason = entry.reason.replace("_", "\\_")
                if entry.link:
                    reason += f" ([{'pull request' if '/pull/' in str(entry.link) else 'report'}]({entry.link}))"
                options = f"`--target {job.target} --case {entry.sometimes or job.case}{shim}`"
                rows.setdefault(entry.reason, [reason, entry.verdict, ", ".join(f"`{word}`" for word in only), options])
    return "\n".join([FAULTS, *table(["Fault", "Verdict", "Only with", "Options"], list(rows.values()), escape=str)])


def readme() -> str:
    """Each marked block is the first table under the heading of docs/measurements.md that it names."""
    figures = read_text(ROOT / "docs" / "measurements.md")

    def block(mark: re.Match[str]) -> str:
        table = re.findall(rf"^## {mark[1]}\n.*?\n((?:\|[^\n]*\n)+)", figures, re.DOTALL | re.MULTILINE)[0]
        return f"<!-- generated: {mark[1]} -->\n{table}<!-- end -->"

    return re.sub(r"<!-- generated: (.*?) -->.*?<!-- end -->", block, read_text(ROOT / "README.md"), flags=re.DOTALL)


def generated() -> dict[Path, str]:
    return {
        ROOT / "fixtures" / "report.schema.json": json.dumps(Report.model_json_schema(), indent=1) + "\n",
        ROOT / "docs" / "requirements.md": requirements(),
        ROOT / "docs" / "faults.md": faults(),
        ROOT / "docs" / "untested.md": untested(),
        ROOT / "README.md": readme(),
        **pages(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        write_atomically(path, text)
