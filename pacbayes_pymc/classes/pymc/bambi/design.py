"""The arrays that Bambi makes of a table, made again for any rows.

Bambi builds them into its PyMC model as constants. `plain_model` puts containers in their place.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.bambi import expressions
from pacbayes_pymc.classes.pymc.bambi.expressions import HoldsFormulas, raw, settled
from pacbayes_pymc.errors import PacBayesError, listing

_LEFT = -1  # Bambi's code for a left-censored row
_RIGHT = 1


@dataclass(frozen=True, eq=False)
class Array(HoldsFormulas):
    """How to make one array from a table, and the `columns` that it reads.

    Attributes
    ----------
    expression
        The parts of the formula that it comes from.
    held
        Reads what Bambi will build into its graph, if it keeps that anywhere.
    levels
        Those of a grouping factor. The codes of new groups come after theirs.
    """

    name: str
    columns: frozenset[str]
    make: Callable[[pd.DataFrame], np.ndarray]
    expression: tuple[str, ...] = ()
    held: Callable[[], np.ndarray] | None = None
    levels: tuple[str, ...] | None = None


def predicted_parameters(model: Any) -> dict[str, Any]:
    """Return the likelihood's parameters that have a formula."""
    return {name: own for name, own in parameters(model).items() if hasattr(own, "common_terms")}


def parameters(model: Any) -> dict[str, Any]:
    """Return all the likelihood's parameters."""
    return model.parameters if hasattr(model, "parameters") else model.components


def parts_with_priors(model: Any) -> list[Any]:
    """Return the terms of all formulas, and the parameters that have none."""
    terms = [term for own in predicted_parameters(model).values() for term in own.terms.values()]
    return terms + [own for own in parameters(model).values() if not hasattr(own, "common_terms")]


def named_parts(model: Any) -> list[Any]:
    """Return all that may have an alias."""
    return [*parts_with_priors(model), *predicted_parameters(model).values(), response_term(model)]


def response_term(model: Any) -> Any:
    """Return Bambi's description of the response."""
    return model.response_term if hasattr(model, "response_term") else model.response_component.term


def label_of(term: Any) -> str:
    """Return the name of a term's variable."""
    return term.alias or term.name


def is_centred(model: Any, parameter: Any) -> bool:
    """Whether the intercept of the PyMC model is that of centred predictors."""
    return bool(model.center_predictors and parameter.intercept_term and parameter.common_terms)


def terms_of(model: Any, kind: str) -> list[Any]:
    """Return the terms of one kind, from all the formulas."""
    predicted = predicted_parameters(model).values()
    return [term for own in predicted for term in getattr(own, f"{kind}_terms").values()]


def own_rows(model: Any) -> pd.DataFrame:
    """Return the complete rows as the formulas read them. `model.data` may have changed since."""
    first, *others = (own.design.data for own in predicted_parameters(model).values())
    if not all(own.index.equals(first.index) for own in others):
        raise PacBayesError(
            "The model's formulas have dropped different rows, so Bambi pairs the wrong ones. "
            "Build it on complete rows."
        )
    columns = {name: x.array for own in (first, *others) for name, x in own.items()}
    return pd.DataFrame(columns, first.index, copy=True)


def _columns_of(rows: pd.DataFrame, *terms: Any) -> frozenset[str]:
    return frozenset(name for term in terms for name in term.var_names if name in rows)


def _common(model: Any, name: str, parameter: Any, rows: pd.DataFrame) -> Array:
    terms = list(parameter.common_terms.values())
    parts = [settled(term.term, rows) for term in terms]
    centred = is_centred(model, parameter)

    centre = np.column_stack([term.data for term in terms]).mean(axis=0) if centred else 0

    def held() -> np.ndarray:
        stacked = np.column_stack([term.data for term in terms])
        return stacked - (stacked.mean(axis=0) if centred else 0)

    return Array(
        f"{name}_design",
        _columns_of(rows, *parts),
        lambda table: np.column_stack([own.eval_new_data(table) for own in parts]) - centre,
        tuple(own.name for own in parts),
        held,
    )


def _argument(
    name: str, component: Any, expression: Any, rows: pd.DataFrame, held: Callable[[], np.ndarray]
) -> Array:
    """Return one argument of a call, which needs none of the others' columns."""

    def make(table: pd.DataFrame) -> np.ndarray:
        return np.full(len(table), np.asarray(expression.eval(table, component.env), dtype=float))

    columns = frozenset(own for own in expressions.names_in(expression) if own in rows)
    return Array(name, columns, make, (str(expression),), held)


def _basis(term: Any, rows: pd.DataFrame) -> np.ndarray:
    unit = term.maximum_distance if term.scale_predictors else 1
    inputs = (term.term.eval_new_data(rows).reshape(len(rows), -1) - term.mean) / unit
    return term.hsgp.prior_linearized(inputs)[0].eval(mode="FAST_COMPILE")


def _spelled(values: Any) -> np.ndarray:
    """Return levels as text, in which 308 and 308.0 are the same."""
    plain = np.asarray(values, object)
    whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in plain)
    return np.array([str(x) for x in whole], dtype=object)


def _grouping(term: Any, table: pd.DataFrame) -> Array:
    factor = settled(term.term.factor, table)
    known = pd.MultiIndex.from_product([_spelled(own.levels) for own in factor.components])

    def make(rows: pd.DataFrame) -> np.ndarray:
        given = pd.MultiIndex.from_arrays([_spelled(raw(own, rows)) for own in factor.components])
        codes = known.get_indexer(given)
        codes[codes < 0] = len(known) + pd.factorize(given[codes < 0].to_numpy())[0]
        return codes

    columns = _columns_of(table, factor)
    levels = tuple(map(":".join, known))
    return Array(factor.name, columns, make, ("|", factor.name), lambda: term.group_index, levels)


def predictor_arrays(model: Any, rows: pd.DataFrame) -> Iterator[Array]:
    """Yield all that the formulas' right sides may have put into the model."""
    for name, parameter in predicted_parameters(model).items():
        if parameter.common_terms:
            yield _common(model, name, parameter, rows)
        for term in parameter.offset_terms.values():
            (call,) = settled(term.term, rows).components
            held = partial(getattr, term, "data")
            yield _argument(term.name, call, expressions.argument(call, 0, "x"), rows, held)
        for term in parameter.hsgp_terms.values():
            if term.by_levels is None:
                columns = _columns_of(rows, term.term)
                yield Array(f"{label_of(term)}_basis", columns, partial(_basis, term), (term.name,))
        for term in parameter.group_specific_terms.values():
            yield _grouping(term, rows)
            slope = settled(term.term.expr, rows)
            yield Array(
                f"{label_of(term)}_predictor",
                _columns_of(rows, slope),
                slope.eval_new_data,
                (slope.name,),
                partial(getattr, term, "predictor"),
            )


def bounds_of(model: Any, rows: pd.DataFrame) -> dict[int, Array]:
    """Return the bounds of `truncated` that are read from the table, by their place in it."""
    term = response_term(model)
    if not term.is_truncated:
        return {}
    (call,) = settled(term.term, rows).components
    found = {}
    for place, keyword in ((1, "lb"), (2, "ub")):
        if (given := expressions.argument(call, place, keyword)) is not None:
            held = partial(lambda column: term.term.data[:, column], place)
            found[place] = _argument(f"{label_of(term)}_{place}", call, given, rows, held)
    return {place: own for place, own in found.items() if own.columns}


def response_arrays(model: Any, own: pd.DataFrame) -> Iterator[Array]:
    """Yield the response, and then all else that the formula's left side may have made."""
    term = response_term(model)
    (component,) = settled(term.term, own).components
    name = label_of(term)

    def array(suffix: str, make: Callable[[pd.DataFrame], np.ndarray]) -> Array:
        return Array(name + suffix, _columns_of(own, term.term), make, (name, suffix))

    def values(rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(raw(component, rows), dtype=float)

    def part(place: int, rows: pd.DataFrame) -> np.ndarray:
        return values(rows)[:, place]

    def bound(code: int, rows: pd.DataFrame) -> np.ndarray:
        return np.where(part(1, rows) == code, part(0, rows), code * np.inf)

    yield array("", values)
    if np.ndim(term.term.data) < 2 or term.categorical:
        return
    yield array("", partial(part, 0))
    if term.is_censored:
        yield array("_lower", partial(bound, _LEFT))
        yield array("_upper", partial(bound, _RIGHT))
    elif term.is_truncated:
        yield from bounds_of(model, own).values()
    elif component.kind == "proportion":
        trials = expressions.argument(component, 1, "trials")
        yield _argument(f"{name}_trials", component, trials, own, lambda: term.term.data[:, 1])
    else:
        yield array("_total", lambda rows: values(rows).sum(axis=1))
        for place in range(1, term.term.data.shape[1]):
            yield array(f"_{place}", partial(part, place))


def labelled_response(model: Any, rows: pd.DataFrame, codes: np.ndarray) -> Array:
    """Return a response of labels, given the `codes` that Bambi has made of the model's `rows`."""
    term = response_term(model)
    (component,) = settled(term.term, rows).components
    labels = np.asarray(raw(component, rows), object)
    known = pd.Series(codes, labels).groupby(level=0, sort=False).first().sort_values()
    # With y["yes"], several labels may share a code.
    named = np.array_equal(known, np.arange(len(known)))

    def make(table: pd.DataFrame) -> Any:
        found = np.asarray(raw(component, table), object)
        places = known.index.get_indexer(found)
        if (places < 0).any():
            raise PacBayesError(
                f"The response has the unseen levels {listing(pd.unique(found[places < 0]))}. The "
                f"known levels are {listing(known.index)}."
            )
        found = known.to_numpy()[places]
        return pd.Categorical.from_codes(found, known.index.infer_objects()) if named else found

    return Array(label_of(term), _columns_of(rows, term.term), make)


def products(model: Any) -> list[list[Any]]:
    """Return the variables and calls of each term, and of each side of a group-specific one."""
    terms = [response_term(model).term]
    for own in (x.term for x in parts_with_priors(model) if hasattr(x, "term")):
        terms += [own.expr, own.factor] if hasattr(own, "expr") else [own]
    return [list(getattr(term, "components", ())) for term in terms]


def components(model: Any) -> list[Any]:
    """Return the variables and calls of all the formulas."""
    return [own for term in products(model) for own in term]


def learned_transforms(model: Any, but: Collection[str] = ()) -> list[str]:
    """Name the calls in the formulas that take numbers from the rows, as `scale` and `bs` do."""
    return list(dict.fromkeys(x.name for x in components(model) if expressions.has_state(x, but)))


def references(model: Any) -> dict[str, list[str]]:
    """For each term with a factor, return what its coefficients are measured against."""
    found = {}
    for term in (*terms_of(model, "common"), *terms_of(model, "group_specific")):
        parts = getattr(getattr(term.term, "expr", term.term), "components", ())
        if factors := [own for own in parts if own.kind == "categoric"]:
            found[label_of(term)] = [x for own in factors for x in expressions.baseline(own)]
    return found


def group_scales(model: Any) -> dict[str, str]:
    """For each group-specific term, name the variable that multiplies its offsets."""
    return {
        label_of(term): f"{label_of(term)}_{term.hyperprior_alias.get('sigma', 'sigma')}"
        for term in terms_of(model, "group_specific")
    }
