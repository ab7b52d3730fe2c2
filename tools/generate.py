"""Writes the files that are derived from the code: the report's schema and the list of requirements."""

import json
from itertools import groupby
from pathlib import Path
from sys import modules

from conformance.harness.files import write_atomically
from conformance.harness.results.report import Report
from conformance.harness.spec.catalog import catalog

ROOT = Path(__file__).resolve().parent.parent
INTRODUCTION = """# Requirements

Generated from the docstrings by `tox -e generate`. `rnn-conformance list cases --case 'rnn/state/*'` prints the ids of
a topic. A requirement applies to every RNN type that has its feature.
"""


def requirements() -> str:
    lines = [INTRODUCTION]
    for topic, group in groupby(catalog().values(), lambda case: case.id.rpartition("/")[0]):
        cases = list(group)
        lines += [f"## {topic}\n", f"{modules[cases[0].requirement.__module__].__doc__}\n"]
        lines += ["| Requirement | Cases | For example |", "|---|--:|---|"]
        for text, members in groupby(cases, lambda case: " ".join(str(case.requirement.__doc__).split())):
            names = [case.id.rpartition("/")[2] for case in members]
            lines.append(f"| {text} | {len(names)} | `{names[0]}` |")
        lines.append("")
    return "\n".join(lines)


def generated() -> dict[Path, str]:
    return {
        ROOT / "fixtures" / "report.schema.json": json.dumps(Report.model_json_schema(), indent=1) + "\n",
        ROOT / "docs" / "requirements.md": requirements(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        write_atomically(path, text)
