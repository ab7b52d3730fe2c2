"""How the commands grow with a report's size, and how soon the light ones answer.

python -m benchmarks.scale REPORT.json, with the report of a standard run. The page needs Chromium.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.tables import COMMAND, print_head, print_row, seconds, timed
from conformance.harness.report.report import Report, Shard

SHARDS, FACTORS = 4, (1, 10)


def best(*arguments: object) -> float:
    return min(timed(*COMMAND, *arguments) for _ in range(3))


def page_seconds(page_file: Path) -> dict[str, float]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"]).new_page()

        def drawn() -> None:
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

        def load() -> None:
            page.goto(page_file.as_uri())
            drawn()

        def narrow() -> None:
            page.locator("input[type=search]").fill("lstm")
            drawn()

        return {"page: load": seconds(load), "page: filter": seconds(narrow)}


def measure(report: Report, factor: int, folder: Path) -> dict[str, float]:
    """The report is grown by copies of its cases, and collection by copies of a target."""
    results = [r.model_copy(update={"case": f"{r.case}-{n}"}) for n in range(factor) for r in report.results]
    shards, whole = [folder / f"{index}.json" for index in range(SHARDS)], folder / "whole.json"
    for index, path in enumerate(shards):
        shard = Shard(index=index + 1, count=SHARDS, plan="", total=len(results))
        report.model_copy(update={"shard": shard, "results": results[index::SHARDS]}).write(path)
    names = [f"t{number}" for number in range(2 * factor)]  # a vendor's compile target gets half as many cases
    lines = [f"{name} = compile_target('{name}', 'eager')\n" for name in names]
    (folder / "many.py").write_text("".join(["from conformance import compile_target\n", *lines]))
    collect = ["-m", "pytest", "--pyargs", "conformance", "--collect-only", "-qq", f"--rnn-out={folder}"]
    return {
        "collection": timed(sys.executable, *collect, *(f"--rnn-target={folder}/many.py:{name}" for name in names)),
        "merge": best("merge", *shards, "--out", whole),
        "report": best("report", whole, "--out", folder / "page.html"),
        **page_seconds(folder / "page.html"),
        "badge": best("badge", whole, "--out", folder),
        "diff": best("diff", whole, whole),
        "--help": best("--help"),
    }


def main(path: str) -> None:
    report = Report.read(Path(path))
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(report, factor, Path(folder)) for factor in FACTORS)
    print_head("Seconds for", *(f"{factor * len(report.results)} verdicts" for factor in FACTORS), "Ratio")
    for name in small:
        print_row(name, small[name], large[name], large[name] / small[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
