"""The three cases of a user's function. Making them runs none of its code."""

import importlib

from conformance.harness.models.resizing import Resizing
from conformance.harness.models.study import Study
from conformance.harness.models.training import Training
from conformance.harness.results.trial import case_id
from conformance.harness.spec.case import Case, Need, Tier

STUDIES: dict[str, type[Study]] = {"values": Study, "gradients": Training, "dynamic": Resizing}
_NEEDS = {"values": Need.NOTHING, "gradients": Need.GRADIENTS, "dynamic": Need.DYNAMIC}


def model_cases(reference: str) -> list[Case]:
    """They are in every level, for every target that can express them."""
    requirements = importlib.import_module("conformance.model.test_model")
    return [
        Case(
            name,
            needs=needs,
            smoke=True,
            reach=Tier.NATIVE,
            scored=False,
            arguments={"model": reference},
            id=case_id(reference, name),
            requirement=getattr(requirements, f"test_{name}"),
        )
        for name, needs in _NEEDS.items()
    ]
