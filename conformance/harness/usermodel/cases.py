"""The three cases of a user's function. Making them runs none of its code."""

import importlib

from conformance.harness.cases.case import Case
from conformance.harness.core.needs import Need, Tier
from conformance.harness.report.try_record import case_id
from conformance.harness.usermodel.dynamic import PreparedForSizes
from conformance.harness.usermodel.prepared import PreparedModel
from conformance.harness.usermodel.training import PreparedForTraining
from conformance.harness.usermodel.user_model import UserModel

PREPARATIONS: dict[str, type[PreparedModel]] = {
    "values": PreparedModel,
    "gradients": PreparedForTraining,
    "dynamic": PreparedForSizes,
}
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


def model_case(reference: str, name: str, given: UserModel) -> Case:
    """The one with that id, with the model as its argument."""
    return next(case for case in model_cases(reference) if case.id == name).but(arguments={"given": given})
