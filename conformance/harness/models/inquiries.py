"""What a job may ask about a user's model, other than a verdict."""

from dataclasses import replace

from conformance.harness.errors import Unavailable, UsageError, describe
from conformance.harness.models.cases import STUDIES, model_cases
from conformance.harness.models.given import Given, load
from conformance.harness.models.stand_ins import with_stand_ins
from conformance.harness.models.study import Inapplicable
from conformance.harness.results.outcome import skip
from conformance.harness.results.trial import CaseFacts, ModelFacts
from conformance.harness.spec.config import dtype_name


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
            study = STUDIES[case.name](given, case.but(seed=seed).generator)
            facts.cases[case.id] = CaseFacts(axes=study.axes(), steps=study.steps, dtype=dtype_name(study.dtype))
        except Exception as error:
            why = str(error) if isinstance(error, Inapplicable) else f"cannot be copied and run: {describe(error)}"
            if case.name == "values":
                return ModelFacts(refusal=f"The model of {reference} {why}")
            facts.notes.append(f"There is no case {case.id}, since the model {why.splitlines()[0].split('. ')[0]}.")
            continue
        facts.notes += [note for note in study.notes if note not in facts.notes]
    return facts


def without_rnns(given: Given) -> Given:
    try:
        return replace(given, model=with_stand_ins(given.model))
    except TypeError as error:
        raise skip(str(error)) from error
