"""Reports made up for the tests of whatever reads them."""

from conformance.harness.report.editions import CURRENT
from conformance.harness.report.report import Environment, Report, Result, TargetInfo

HOSTILE = '</script><img src=x onerror="document.title=1"> | `*a*` [b](https://c.example) \x1b[31m\x00 ]]> &amp;'


def result(name, verdict="pass", target="acme", message=None, seconds=1, **more):
    text = "" if verdict == "pass" else message or f"why it is {verdict}"
    return Result(
        case=f"rnn/values/{name}", target=target, verdict=verdict, stage="run", message=text, seconds=seconds, **more
    )


def report(*results, torch="2.13.0", **more):
    environment = Environment(
        python="3.11", platform="linux", packages={"torch": torch}, torch_commit="abc", cpu_features=[], device="cpu"
    )
    names = dict.fromkeys(each.target for each in results)
    fields = {
        "complete": True,
        "edition": CURRENT,
        "targets": [TargetInfo(name=name, reference="a.py:t", builtin=False) for name in names],
    }
    return Report(version="0.1.0", level="smoke", environment=environment, results=list(results), **{**fields, **more})
