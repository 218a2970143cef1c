"""The kinds of class that can be averaged, behind one protocol."""

from collections.abc import Mapping
from typing import Any

from pacbayes_pymc.classes.estimators import Estimator
from pacbayes_pymc.classes.pymc.bambi.specification import BambiClass, is_bambi
from pacbayes_pymc.classes.pymc.graph.named_dims import ordinary
from pacbayes_pymc.classes.pymc.history.applying import applied_model
from pacbayes_pymc.classes.pymc.history.summaries import (
    summary_of_normals,
    summary_of_trace,
    variables_in,
)
from pacbayes_pymc.classes.pymc.specification import ModelClass
from pacbayes_pymc.classes.subsets import Subsets
from pacbayes_pymc.core.protocols import Specification
from pacbayes_pymc.core.versions import MODEL_TYPES
from pacbayes_pymc.errors import PacBayesError

__all__ = [
    "Estimator",
    "ModelClass",
    "Subsets",
    "applied_model",
    "is_bambi",
    "ordinary",
    "specifications",
    "summary_of_normals",
    "summary_of_trace",
    "variables_in",
]


def specifications(classes: Any) -> dict[str, Specification]:
    """Read the `classes` argument."""
    named = classes if isinstance(classes, Mapping) else {"model": classes}
    if not named:
        raise PacBayesError("classes is empty. Pass at least one class.")
    return {name: _specification(name, value) for name, value in named.items()}


def _specification(name: Any, value: Any) -> Specification:
    if not isinstance(name, str) or not name:
        raise PacBayesError(f"A class's name must be text, but one is {name!r}.")
    if isinstance(value, Specification):
        return value
    if isinstance(value, MODEL_TYPES):
        return ModelClass(value)
    if is_bambi(value):
        return BambiClass(value)
    if isinstance(value, str):
        return Subsets(value)
    raise PacBayesError(
        f"Class {name!r} is of type {type(value).__name__}. Pass a pm.Model, a pb.ModelClass, a "
        "bambi.Model, a formula, a pb.Subsets, a pb.Estimator, or a mapping from names to these."
    )
