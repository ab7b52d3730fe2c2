"""Sixteen nightlies with a planted fault, and the script that finds it."""

from tests.support.nightlies import wheel

SCRIPT = "import torch\nassert torch.WORKS, 'the <b>planted</b> fault'\n"
ENDS = ("--old", "2026-01-01", "--new", "2026-01-16")


def version(day):
    return f"{'2.14.0' if day < 6 else '2.15.0'}.dev202601{day:02}+cpu"


def nightly(day, **options):
    return wheel("torch", version(day), **{"source": f"WORKS = {day < 9}", **options})


def nightlies(missing=()):
    return dict(nightly(day) for day in range(1, 17) if day not in missing)


def boundary(answer):
    return answer["last_old"], answer["first_new"], answer["untested"]
