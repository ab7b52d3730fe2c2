"""Whether `first_wrong` is right on planted faults, and how often it is given.

    python -m benchmarks.first_wrong [--faults 20] [--seed 0]

Each fault is drawn with its case: a type, a dtype, up to three layers, one direction or two, dense or packed input, and
3 to 40 steps. It spoils the state, the output or the final state, in a bare kernel and in a target that gets the model.
"""

import argparse
from collections import Counter
from random import Random

import torch

from benchmarks.tables import print_head, print_row
from conformance.harness.cases.axes import KINDS
from conformance.harness.cases.config import Config
from conformance.harness.cases.recipe import Recipe
from conformance.harness.report.editions import PROGRAMS
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings

KEYS = ("layer", "direction", "step")


def drawn(random: Random) -> tuple[Recipe, str, dict[str, object]]:
    config = Config(random.choice(KINDS), random.random() < 0.6, random.randint(1, 3))
    config = config.but(
        precision=random.choice(["f32", "f32", "f64", "f16", "bf16"]), batch_first=random.random() < 0.3
    )
    config = config.but(length=random.choice([3, 5, 9, 40]))
    direction = random.choice(["forward", "reverse"][: config.directions])
    place = {"layer": random.randrange(config.layers), "direction": direction, "step": random.randrange(config.length)}
    spoils = random.choice(["state", "state", "output", "final"])
    return Recipe(config, input=random.choice(["dense", "dense", "unsorted"])), spoils, place


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print_head("Target", "Faults", "Caught", "Located", *(f"With the {key}" for key in KEYS), "Located wrongly")
    for target in ("kernel", "whole"):
        random, tally = Random(arguments.seed), Counter[str]()
        for _ in range(arguments.faults):
            recipe, spoils, place = drawn(random)
            name = "_".join(map(str, [target, spoils, *place.values()]))
            settings = Settings.parse(target=[f"tests.support.planted:{name}"], case=[PROGRAMS + recipe.label])
            result = execute(select_jobs(settings, choose_targets(settings))[0])[0].result
            given, truth = result.first_wrong or {}, place | ({"step": None} if spoils == "final" else {})
            tally.update([*given, *(["located"] if given else []), result.verdict])
            if any(truth[key] != value for key, value in given.items()):
                tally["wrongly"] += 1
                print(f"{name} on {result.case} is located at {given}")
        print_row(target, arguments.faults, *(tally[key] for key in ("wrong", "located", *KEYS, "wrongly")))


if __name__ == "__main__":
    main()
