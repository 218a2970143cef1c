"""A Bambi model as the user would have made it on other rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.bambi import design, expressions
from pacbayes_pymc.classes.pymc.bambi.plain_model import plain_model_of
from pacbayes_pymc.errors import PacBayesError, listing

_OPTIONS = ("family", "potentials", "dropna", "auto_scale", "noncentered", "center_predictors")
# On other rows these give the same functions in other units. Knots would give other functions.
_CHANGES_OF_UNITS = ("Center", "Scale", "Polynomial")
# A default prior that widens or narrows by more has met a column that varies only by rounding.
_MOST_RESCALED = 1e8


def rebuilt(bambi: Any, rows: pd.DataFrame) -> Any:
    """Return the model with default priors, centres and transforms that know only these rows.

    It keeps every level of the model's factors and groups. Where that would not be the same
    model, the error gives the reason, as a clause to follow "because".
    """
    check_repeatable(bambi)
    model = _with_same_levels(bambi, rows)
    for (name, old), (_, new) in zip(*map(_default_scales, (bambi, model)), strict=True):
        if not old.min() / _MOST_RESCALED < new.min() <= new.max() < old.max() * _MOST_RESCALED:
            raise PacBayesError(
                f"those rows vary too little to scale the default prior of {name!r} (state it)"
            )
    return model


def scaled_to(bambi: Any, rows: pd.DataFrame) -> Any:
    """Return a model that `check_repeatable` has passed, on these rows and one for each level.

    Whether it raises depends on these rows and on the names of the levels alone.
    """
    model = _with_same_levels(bambi, _with_every_level(bambi, rows))
    columns = [(term.name, term.data) for term in design.terms_of(model, "common")]
    scales = [(name, np.where(own > 0, own, np.nan)) for name, own in _default_scales(model)]
    response = np.asarray(design.response_term(model).term.data)
    if scales and (response == response[0]).all():
        raise PacBayesError("the response varies in too few rows (state every prior)")
    for name, own in (*columns, *scales):
        if not np.isfinite(own).all():
            raise PacBayesError(
                f"{name!r} varies in too few rows (state its prior, or make a column of 0 and 1 a "
                "factor, as in C(x))"
            )
    return model


def _with_every_level(bambi: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """Add copies of the rows that go through the levels of each term's factors."""
    seen = plain_model_of(bambi).rows
    terms = ([_levels(own, seen) for own in term] for term in design.products(bambi))
    factors = [dict(filter(None, term)) for term in terms]
    for levels in {tuple(own): own for own in factors if own}.values():
        cells = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(False)
        copies = rows.iloc[np.arange(len(cells)) % len(rows)].reset_index(drop=True)
        rows = pd.concat([rows, copies.assign(**cells)], ignore_index=True)
    return rows


def _levels(factor: Any, seen: pd.DataFrame) -> tuple[str, list[Any]] | None:
    """Return a factor's column and the values that are its levels, unless it computes them."""
    names = [name for name in factor.var_names if name in seen]
    if factor.kind != "categoric" or len(names) != 1:
        return None
    column = seen[names[0]]
    values = {str(x): x for x in getattr(column.dtype, "categories", column.unique())}
    levels = list(map(str, factor.levels))
    return (names[0], [values[x] for x in levels]) if set(levels) <= set(values) else None


def _with_same_levels(bambi: Any, rows: pd.DataFrame) -> Any:
    model = _created(bambi, rows)
    for old, new in zip(*map(design.components, (bambi, model)), strict=True):
        if old.kind == "categoric" and list(old.levels) != list(new.levels):
            raise PacBayesError(
                f"those rows lack a level of {old.name!r} (make it a column of dtype category)"
            )
    return model


def check_repeatable(bambi: Any) -> None:
    """Bambi keeps no record of how it was called, so try what it does keep on its own rows."""
    if bambi.auto_scale and getattr(bambi, "_added_priors", True):
        raise PacBayesError(
            "after set_priors its default priors cannot be told from stated ones (pass `priors` "
            "to bmb.Model)"
        )
    if knots := design.learned_transforms(bambi, but=_CHANGES_OF_UNITS):
        raise PacBayesError(
            f"{listing(knots)} would be another basis there (compute its columns beforehand)"
        )
    if any(map(expressions.has_state, design.response_term(bambi).term.components)):
        raise PacBayesError("its response would have another unit (transform it beforehand)")
    own = plain_model_of(bambi)
    again = plain_model_of(_created(bambi, own.rows))
    made = ([x.make(own.rows) for x in (*one.containers, one.response)] for one in (own, again))
    if own.fixed or own.state != again.state or not all(map(np.array_equal, *made)):
        raise PacBayesError(
            "its priors, or a variable in its formula, have changed since it was created (create "
            "it again)"
        )


def _created(bambi: Any, rows: pd.DataFrame) -> Any:
    options = {name: getattr(bambi, name) for name in _OPTIONS}
    table = _with_levels(bambi, rows)
    kind: Any = type(bambi)
    create = partial(kind, bambi.formula, table, priors=_stated(bambi), **options)
    # formulae looks names up in the caller's frame, which must so hold the user's and none of ours.
    calls = (own for own in design.components(bambi) if hasattr(own, "call"))
    names = {name: x for own in calls for name, x in expressions.named_by(own).items()}
    try:
        with np.errstate(all="ignore"):
            model = eval("_create()", names | {"_create": create})
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        raise PacBayesError(
            f"Bambi refuses those rows with {str(error)!r} (state every prior, with "
            "auto_scale=False and center_predictors=False)"
        ) from error
    for old, new in zip(*map(design.named_parts, (bambi, model)), strict=True):
        for name in ("alias", "hyperprior_alias"):
            if getattr(old, name, None):
                setattr(new, name, getattr(old, name))
    return model


def _with_levels(bambi: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """formulae keeps the absent levels of an ordered category alone."""
    own = plain_model_of(bambi).rows
    table = rows.astype(own.select_dtypes("category").dtypes.to_dict())
    for factor in design.components(bambi):
        is_column = factor.kind == "categoric" and not hasattr(factor, "call")
        if is_column and table[factor.name].nunique() < len(factor.levels):
            table[factor.name] = pd.Categorical(table[factor.name], factor.levels, ordered=True)
    return table


def _is_stated(part: Any) -> bool:
    prior = getattr(part, "prior", None)
    return prior is not None and not getattr(prior, "auto_scale", False)


def _stated(bambi: Any) -> dict[str, Any]:
    """Return the user's priors, in the form of Bambi's argument."""
    found = {name: x.prior for name, x in design.parameters(bambi).items() if _is_stated(x)}
    for name, own in design.predicted_parameters(bambi).items():
        found[name] = {key: term.prior for key, term in own.terms.items() if _is_stated(term)}
    return found


def _default_scales(bambi: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the sd of each default prior, or that of its hyperprior. Slopes come first."""
    for part in sorted(design.parts_with_priors(bambi), key=lambda x: x.name.endswith("Intercept")):
        scale: Any = None if _is_stated(part) else getattr(part, "prior", None)
        while hasattr(scale, "args"):
            scale = scale.args.get("sigma")
        if scale is not None:
            yield part.name, np.asarray(scale)
