"""What a job may ask about a user's model, other than a verdict."""

from dataclasses import replace

from conformance.harness.cases.config import dtype_name
from conformance.harness.core.errors import Unavailable, UsageError, describe
from conformance.harness.core.failure import skip
from conformance.harness.report.try_record import CaseFacts, ModelFacts
from conformance.harness.usermodel.cases import PREPARATIONS, model_cases
from conformance.harness.usermodel.linear_layers import with_linear_layers
from conformance.harness.usermodel.prepared import Inapplicable
from conformance.harness.usermodel.user_model import UserModel, load


def examine(reference: str, seed: int) -> ModelFacts:
    """Which cases the model has. It is studied as each of them will study it."""
    facts = ModelFacts()
    try:
        given = load(reference, seed)
    except UsageError as error:
        return ModelFacts(refusal=str(error), mistake=not isinstance(error, Unavailable))
    for case in model_cases(reference):
        if case.name == "dynamic" and not any(given.dims):
            continue
        try:
            prepared = PREPARATIONS[case.name](given, case.but(seed=seed).generator)
            facts.cases[case.id] = CaseFacts(
                axes=prepared.axes(), steps=prepared.steps, dtype=dtype_name(prepared.dtype), state=prepared.state
            )
        except Exception as error:
            why = str(error) if isinstance(error, Inapplicable) else f"cannot be copied and run: {describe(error)}"
            if case.name == "values":
                return ModelFacts(refusal=f"The model of {reference} {why}")
            facts.missing[case.id] = why.splitlines()[0].rstrip(".")
            facts.notes.append(f"There is no case {case.id}, since the model {facts.missing[case.id]}.")
            continue
        facts.notes += [note for note in prepared.notes if note not in facts.notes]
    return facts


def without_rnns(given: UserModel) -> UserModel:
    try:
        return replace(given, model=with_linear_layers(given.model))
    except TypeError as error:
        raise skip(str(error)) from error
