"""Faulty targets, each with one fault that a real kernel or compiler has had or could have.

A fault overrides one piece of the honest target's arithmetic (`Kernel`) or of the runtime around it (`Runtime`).
"""

from tests.honest import Runtime
from tests.mutants import (
    arithmetic,
    combined_inputs,
    combined_networks,
    combined_use,
    escaped,
    extremes,
    runtime,
    training,
)
from tests.mutants.registry import MUTANTS

__all__ = [
    "MUTANTS",
    "arithmetic",
    "combined_inputs",
    "combined_networks",
    "combined_use",
    "escaped",
    "extremes",
    "honest",
    "runtime",
    "training",
]

honest = Runtime("honest")
