"""Faulty targets, each with one fault that a real kernel or compiler has had or could have.

A fault overrides one piece of the honest target's arithmetic (`Kernel`) or of the runtime around it (`Runtime`).
"""

from pathlib import Path

from tests.support.honest import Runtime
from tests.support.mutants import (
    arithmetic,
    combined_inputs,
    combined_networks,
    combined_use,
    drift,
    edges,
    escaped,
    extremes,
    later,
    runtime,
    training,
)
from tests.support.mutants.registry import MUTANTS

__all__ = [
    "CAUGHT_BY",
    "MUTANTS",
    "arithmetic",
    "combined_inputs",
    "combined_networks",
    "combined_use",
    "drift",
    "edges",
    "escaped",
    "extremes",
    "honest",
    "later",
    "runtime",
    "training",
]

honest = Runtime("honest")
# For each fault that is aimed at the generated programs, one that catches it, since a search of them all takes long.
CAUGHT_BY = dict(map(str.split, Path(__file__).with_name("caught_by.txt").read_text().splitlines()))
