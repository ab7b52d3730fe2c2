"""What people read, as snapshots of made-up runs. EXPECTTEST_ACCEPT=1 renews them."""

import io

import pytest
from expecttest import assert_expected_inline

from conformance.harness.bisect import render
from conformance.harness.bisect.answer import Answer, Change, Sighting
from conformance.harness.bisect.question import Question
from conformance.harness.core.errors import describe
from conformance.harness.report import pages
from conformance.harness.report.baseline import update_baseline
from conformance.harness.report.causes import causes_of
from conformance.harness.report.terminal import plain_console, print_summary
from tests.support.reports import report, result

WRONG = {"message": "output is off by 99 eps", "error": 99, "diagnosis": "tanh in place of relu"}
RUN = report(
    *(result(f"{kind}-uni-l1-f32", axes={"type": kind}) for kind in ("tanh", "gru", "lstm")),
    result("relu-uni-l1-f32", "wrong", axes={"type": "relu"}, differs=True, **WRONG),
    result("lstmp-uni-l1-f32", "blocked", message="the exporter takes no projection", axes={"type": "lstmp"}),
    result("gru-uni-l1-bf16", "error", message="declared unsupported: torch.bfloat16", seconds=0),
)


def summary(run):
    console = plain_console(file=io.StringIO(), width=120, force_terminal=False)
    print_summary(console, run.model_copy(update={"causes": causes_of(run)}))
    lines = console.file.getvalue().replace("─", "-").strip().splitlines()  # expecttest writes only ASCII
    return "".join(f"{line.rstrip()}\n" for line in lines)


def test_the_summary_of_a_run():
    assert_expected_inline(
        summary(RUN),
        """\
acme: 60% (3 of 5 pass), 1 silently wrong

Causes of failures on acme, each with a command for its smallest case
  1 wrong: The results are those of tanh in place of relu.
    rnn-conformance run --target a.py:t --case rnn/values/relu-uni-l1-f32
  1 error: declared unsupported: torch.bfloat16
    rnn-conformance run --target a.py:t --case rnn/values/gru-uni-l1-bf16
  1 blocked: the exporter takes no projection
    rnn-conformance run --target a.py:t --case rnn/values/lstmp-uni-l1-f32

 topic       acme
 ----------------
 rnn/values   3/5

 score        60%
 blocked        1


rnn/values/relu-uni-l1-f32 on acme: wrong (run)
  output is off by 99 eps
  the results are those of tanh in place of relu
  rerun: rnn-conformance run --target a.py:t --case rnn/values/relu-uni-l1-f32
  smallest form: rnn-conformance repro --target a.py:t --case rnn/values/relu-uni-l1-f32

6 verdicts: 3 pass, 1 wrong, 1 error, 1 blocked.
Not as expected: 1.
""",
    )


def test_the_markdown_page():
    assert_expected_inline(
        pages.markdown([RUN]),
        """\
## RNN conformance

| Target | Score | Silently wrong | Passed | Level | Notes |
|----------|---------|------------------|----------|---------|-----------|
| acme | 60% | 1 | 3/5 | smoke | 1 blocked |

- torch 2.13.0

### Causes on acme

| Cases | Verdict | Cause | Smallest |
|---------|-----------|-------------------------------------------------|----------------------------------------------------------------------------|
| 1 | wrong | The results are those of tanh in place of relu. | rnn-conformance run --target a.py&#58;t --case rnn/values/relu-uni-l1-f32 |
| 1 | error | declared unsupported: torch.bfloat16 | rnn-conformance run --target a.py&#58;t --case rnn/values/gru-uni-l1-bf16 |
| 1 | blocked | the exporter takes no projection | rnn-conformance run --target a.py&#58;t --case rnn/values/lstmp-uni-l1-f32 |

### Support

| Profile or feature | acme |
|------------------------|----------------------------------------------------|
| float32-inference | 3 of 5 pass (the whole profile has 693), 1 blocked |
| RNN with tanh | 1 of 1 pass |
| RNN with relu | 0 of 1 pass |
| GRU | 1 of 1 pass |
| LSTM | 1 of 1 pass |
| LSTM with a projection | 0 of 1 pass, 1 blocked |
| bfloat16 | 0 of 1 pass (the whole profile has 69) |

| Topic | acme |
|------------|--------|
| rnn/values | 3/5 |

### 1 not as expected

```text
rnn/values/relu-uni-l1-f32 on acme: wrong (run)
  output is off by 99 eps
  the results are those of tanh in place of relu
  rerun: rnn-conformance run --target a.py:t --case rnn/values/relu-uni-l1-f32
  smallest form: rnn-conformance repro --target a.py:t --case rnn/values/relu-uni-l1-f32
```
""",
    )


def test_the_answer_of_a_bisection():
    def sighting(build, verdict, message=""):
        return Sighting(build=build, verdict=verdict, message=message, commit=None, again=[], notes=[])

    builds = {"last_old": "1.0", "first_new": "1.3", "untested": ["1.1", "1.2"], "flaky": False}
    change = Change(
        case="rnn/values/a",
        old=sighting("1.0", "pass"),
        new=sighting("1.3", "wrong", "output is off by 99 eps"),
        between=[sighting("1.1", "skipped", "the download failed: HTTP 404"), sighting("1.2", "crash")],
        missing_days=[],
        compare=None,
        **builds,
    )
    answer = Answer(
        question=Question(package="acme", target="onnx"),
        source="wheels",
        builds=["1.0", "1.1", "1.2", "1.3", "1.4"],
        probed=["1.0", "1.4", "1.2", "1.1", "1.3"],
        changes=[change],
        unchanged=["rnn/values/b"],
        skipped_at_an_end=["rnn/values/c"],
        **builds,
    )
    assert_expected_inline(
        render.terminal(answer),
        """\
rnn/values/a on onnx: regressed from pass to wrong between acme 1.0 and 1.3
  last old: 1.0, commit unknown: pass
  first new: 1.3, commit unknown: wrong
    output is off by 99 eps
  untested: 1.1: the download failed: HTTP 404
  untested: 1.2: its verdict is crash, which is neither the old nor the new one
  to find the commit, in a checkout of acme:
    git bisect start NEW_COMMIT OLD_COMMIT
    git bisect run rnn-conformance check --target onnx --case rnn/values/a --package acme --build 'git submodule sync --recursive && git submodule update --init --recursive && pip install --no-build-isolation -e .'

Tested 5 of 5 builds from wheels. Cases with the same verdict on the oldest and the newest build: 1. Skipped on the oldest or the newest build: rnn/values/c.""",
    )


def baseline(run, path):
    update_baseline(path, run)
    return path.read_text()


@pytest.mark.parametrize("form", ["html", "markdown", "summary", "baseline"])
def test_a_long_message_is_shown_whole(tmp_path, form):
    sentence = "the kernel " + "really " * 100 + "needs a licence"
    run = report(result("a", "error", message=describe(RuntimeError(sentence))), result("b"))
    forms = {"summary": lambda _: summary(run), "baseline": lambda _: baseline(run, tmp_path / "baseline.toml")}
    text = (pages.FORMATS | forms)[form]([run])
    assert text.count(sentence) == text.count("the kernel") > 0


def test_a_dump_is_cut_between_words_and_says_so():
    assert describe(RuntimeError("weight " * 10**5)).endswith(" weight [and 698005 more characters]")
