"""The arrays that Bambi makes of a table, made again for any rows.

Bambi builds them into its PyMC model as constants. `twin` finds each by its values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.errors import PacBayesError, listing

_LEFT = -1  # Bambi's code for a left-censored row
_RIGHT = 1


@dataclass(frozen=True, eq=False)
class Array:
    """How to make one array from a table, and the `columns` that it reads.

    `levels` are those of a grouping factor. The codes of new groups come after theirs.
    """

    name: str
    columns: frozenset[str]
    make: Callable[[pd.DataFrame], np.ndarray]
    levels: tuple[str, ...] | None = None


def predicted_parameters(model: Any) -> dict[str, Any]:
    """Return the likelihood's parameters that have a formula."""
    named = model.parameters if hasattr(model, "parameters") else model.components
    return {name: own for name, own in named.items() if hasattr(own, "common_terms")}


def fixed_parameters(model: Any) -> list[Any]:
    """Return the others."""
    named = model.parameters if hasattr(model, "parameters") else model.components
    return [own for own in named.values() if not hasattr(own, "common_terms")]


def response_term(model: Any) -> Any:
    """Return Bambi's description of the response."""
    return model.response_term if hasattr(model, "response_term") else model.response_component.term


def label_of(term: Any) -> str:
    """Return the name of a term's variable."""
    return term.alias or term.name


def is_centred(model: Any, parameter: Any) -> bool:
    """Whether the intercept of the PyMC model is that of centred predictors."""
    return bool(model.center_predictors and parameter.intercept_term and parameter.common_terms)


def _columns_of(model: Any, *terms: Any) -> frozenset[str]:
    return frozenset(name for term in terms for name in term.var_names if name in model.data)


def _raw(component: Any, rows: pd.DataFrame) -> Any:
    """Evaluate a variable or a call of a formula, without coding its levels."""
    if not hasattr(component, "call"):
        return rows[component.name]
    found = component.call.eval(rows, component.env)
    return found.eval() if type(found).__name__ == "Proportion" else found


def _common(model: Any, parameter: Any, rows: pd.DataFrame) -> np.ndarray:
    terms = parameter.common_terms.values()
    matrix = np.column_stack([term.term.eval_new_data(rows) for term in terms])
    if not is_centred(model, parameter):
        return matrix
    return matrix - np.column_stack([term.data for term in terms]).mean(axis=0)


def _basis(term: Any, rows: pd.DataFrame) -> np.ndarray:
    unit = term.maximum_distance if term.scale_predictors else 1
    inputs = (term.term.eval_new_data(rows).reshape(len(rows), -1) - term.mean) / unit
    return term.hsgp.prior_linearized(inputs)[0].eval(mode="FAST_COMPILE")


def _spelled(values: Any) -> np.ndarray:
    """Return levels as text, in which 308 and 308.0 are the same."""
    plain = np.asarray(values.data if type(values).__name__ == "CategoricalBox" else values, object)
    whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in plain)
    return np.array([str(x) for x in whole], dtype=object)


def _grouping(model: Any, term: Any) -> Array:
    factor = term.term.factor

    def labels(rows: pd.DataFrame) -> pd.Index:
        parts = [_spelled(_raw(component, rows)) for component in factor.components]
        return pd.MultiIndex.from_arrays(parts)

    known = pd.MultiIndex.from_product([_spelled(own.levels) for own in factor.components])

    def make(rows: pd.DataFrame) -> np.ndarray:
        given = labels(rows)
        codes = known.get_indexer(given)
        codes[codes < 0] = len(known) + pd.factorize(given[codes < 0])[0]
        return codes

    return Array(factor.name, _columns_of(model, factor), make, tuple(map(":".join, known)))


def predictor_arrays(model: Any) -> Iterator[Array]:
    """Yield all that the formulas' right sides may have put into the model."""
    for name, parameter in predicted_parameters(model).items():
        common = [term.term for term in parameter.common_terms.values()]
        if common:
            columns = _columns_of(model, *common)
            yield Array(f"{name}_design", columns, partial(_common, model, parameter))
        for term in parameter.offset_terms.values():
            (call,) = term.term.components
            yield Array(term.name, _columns_of(model, term.term), partial(_offset, call))
        for term in parameter.hsgp_terms.values():
            if term.by_levels is None:
                columns = _columns_of(model, term.term)
                yield Array(f"{label_of(term)}_basis", columns, partial(_basis, term))
        for term in parameter.group_specific_terms.values():
            expression = term.term.expr
            yield _grouping(model, term)
            columns = _columns_of(model, expression)
            yield Array(f"{label_of(term)}_predictor", columns, expression.eval_new_data)


def _offset(component: Any, rows: pd.DataFrame) -> np.ndarray:
    return np.asarray(component.eval_new_data(rows), dtype=float)


def response_arrays(model: Any) -> Iterator[Array]:
    """Yield the response, and then all else that the formula's left side may have made."""
    term = response_term(model)
    (component,) = term.term.components
    columns = _columns_of(model, term.term)
    name = label_of(term)

    def values(rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(_raw(component, rows), dtype=float)

    def part(place: int, rows: pd.DataFrame) -> np.ndarray:
        return values(rows)[:, place]

    def bound(code: int, rows: pd.DataFrame) -> np.ndarray:
        return np.where(part(1, rows) == code, part(0, rows), code * np.inf)

    yield Array(name, columns, values)
    if np.ndim(term.term.data) < 2 or term.categorical:
        return
    yield Array(name, columns, partial(part, 0))
    if term.is_censored:
        yield Array(f"{name}_lower", columns, partial(bound, _LEFT))
        yield Array(f"{name}_upper", columns, partial(bound, _RIGHT))
    elif component.kind == "proportion":
        trials = columns - set(component.call.args[0].eval(model.data, component.env).to_frame())
        yield Array(f"{name}_trials", trials, partial(_offset, component))
    else:
        yield Array(f"{name}_total", columns, lambda rows: values(rows).sum(axis=1))
        for place in range(1, term.term.data.shape[1]):
            yield Array(f"{name}_{place}", columns, partial(part, place))


def labelled_response(model: Any, rows: pd.DataFrame, codes: np.ndarray) -> Array:
    """Return a response of labels, given the `codes` that Bambi has made of the model's `rows`."""
    term = response_term(model)
    (component,) = term.term.components

    def raw(table: pd.DataFrame) -> np.ndarray:
        found = _raw(component, table)
        return np.asarray(found.data if type(found).__name__ == "CategoricalBox" else found, object)

    known = pd.Series(codes, raw(rows)).groupby(level=0, sort=False).first().sort_values()
    # With y["yes"], several labels may share a code.
    named = np.array_equal(known, np.arange(len(known)))

    def make(table: pd.DataFrame) -> Any:
        found = raw(table)
        places = known.index.get_indexer(found)
        if (places < 0).any():
            raise PacBayesError(
                f"The response has the unseen levels {listing(pd.unique(found[places < 0]))}. The "
                f"known levels are {listing(known.index)}."
            )
        found = known.to_numpy()[places]
        return pd.Categorical.from_codes(found, known.index.infer_objects()) if named else found

    return Array(label_of(term), _columns_of(model, term.term), make)


def learned_transforms(model: Any) -> list[str]:
    """Name the calls in the formulas that take numbers from the rows, as `scale` and `bs` do."""
    terms = [response_term(model).term]
    for parameter in predicted_parameters(model).values():
        own = [term.term for term in parameter.terms.values()]
        terms += [
            part for x in own for part in ((x.expr, x.factor) if hasattr(x, "expr") else (x,))
        ]
    components = [own for term in terms for own in getattr(term, "components", ())]
    return list(dict.fromkeys(x.name for x in components if _has_state(getattr(x, "call", None))))


def _has_state(call: Any) -> bool:
    if getattr(call, "stateful_transform", None) is not None:
        return True
    return any(map(_has_state, [*getattr(call, "args", ()), *getattr(call, "kwargs", {}).values()]))
