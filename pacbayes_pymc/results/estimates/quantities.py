"""Finding in each class the quantity that `Fit.estimate` is asked for."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.terms import require_one_scale
from pacbayes_pymc.core.protocols import for_each
from pacbayes_pymc.errors import PacBayesError, check_number, listing
from pacbayes_pymc.results.estimates.estimate import Quantity
from pacbayes_pymc.results.netcdf import SAMPLE_DIMS, free_name
from pacbayes_pymc.results.variables import BY_TERM, COUNTS, aligned, posterior_of

Asked = str | Callable[[xr.Dataset], Any]

# Enough names to find the one that was meant.
_LISTED = 20


def name_of(asked: Asked | Mapping[str, Asked]) -> str:
    """Return what to call a quantity."""
    if isinstance(asked, Mapping):
        return ", ".join(dict.fromkeys(map(name_of, asked.values())))
    name = asked if isinstance(asked, str) else getattr(asked, "__name__", "<lambda>")
    return "quantity" if name == "<lambda>" else name


def quantities(
    average: Average, asked: Asked | Mapping[str, Asked], absent: float | None
) -> dict[str, Quantity]:
    """Return each class's values, on the same axes."""
    absent = None if absent is None else check_number("absent", absent, -np.inf)
    wanted = dict(asked) if isinstance(asked, Mapping) else dict.fromkeys(average.posteriors, asked)
    if unknown := [name for name in wanted if name not in average.posteriors]:
        raise PacBayesError(
            f"There is no class {listing(unknown)}. The classes are {listing(average.posteriors)}."
        )
    formulas = [name for name, own in average.posteriors.items() if own.terms]
    columns = [x for name in formulas for x in _one_draw(average, name).get_index("column")]
    looked_up = for_each(wanted, partial(_values, average, columns))
    found = {name: own for name, own in looked_up.items() if own is not None}
    for own in wanted.values():  # `absent` must not hide a misspelt name
        among = [name for name, other in wanted.items() if other == own]
        if isinstance(own, str) and found.keys().isdisjoint(among):
            raise _lack(average, own, among, elsewhere=False)
    if isinstance(asked, str) and asked not in COUNTS and found.keys() & formulas:
        require_one_scale(average)
    is_term = any(found[name].attrs.get("by_term") for name in formulas if name in found)
    lacking = [name for name in average.posteriors if name not in found]
    unexplained = [
        name for name in lacking if not (is_term and name in formulas and name in wanted)
    ]
    if not found or (unexplained and absent is None):
        raise _lack(average, name_of(asked), unexplained, bool(found))
    fill = absent
    if is_term:  # another kind names a factor's levels otherwise, which is not to lack them
        fill = 0.0 if set(found) <= set(formulas) else None
    has = aligned({name: xr.ones_like(own) for name, own in found.items()}, fill and 0)
    result = {}
    for name, values in aligned(found, fill).items():
        terms = _terms(found[name], values) if name in formulas else ()
        is_absent = has[name].to_numpy() == 0
        is_count = found[name].name in COUNTS or found[name].dtype == bool
        if name in formulas and not is_count:  # only a term that is out gives exactly this value
            is_absent = values.to_numpy() == ((absent or 0) if callable(wanted[name]) else 0)
        result[name] = Quantity(values, is_absent, terms)
    like = next(iter(result.values())).values
    for name in lacking:
        result[name] = absent_from(average, name, like, absent if name in unexplained else 0.0)
    return {name: result[name] for name in average.posteriors}


def absent_from(average: Average, name: str, like: xr.DataArray, value: Any) -> Quantity:
    """Return a quantity that a class lacks, with one value in its place."""
    draws = average.posteriors[name].draws
    shape = draws.chains, draws.trace_length // draws.chains, *like.shape[2:]
    axes = {dim: like.get_index(dim) for dim in like.dims[2:]}
    return Quantity(xr.DataArray(np.full(shape, value), axes, like.dims), absent=True)


def _one_draw(average: Average, name: str) -> xr.Dataset:
    return posterior_of(average, name, by_row=True, places=np.zeros(1, dtype=int))


def _values(average: Average, columns: list[str], name: str, asked: Asked) -> xr.DataArray | None:
    """Look first among the variables that have no value for each row, as those take no memory."""
    if not (isinstance(asked, str) or callable(asked)):
        raise PacBayesError(
            f"The quantity must be a name or a function of the draws, but is {asked!r}."
        )
    is_formula = average.posteriors[name].terms is not None
    for by_row in (False, True):
        posterior = posterior_of(average, name, by_row)
        if isinstance(asked, str):
            found = _coefficients(posterior, asked) if is_formula else None
            found = posterior.data_vars.get(free_name(asked)) if found is None else found
        else:
            draws = _with_coefficients(posterior, columns) if is_formula else posterior
            found = _applied(asked, draws)
        if found is not None:
            return found
    return None


def _term_of(column: Any) -> str:
    """A factor's columns have their level in brackets."""
    return re.sub(r"\[.*?\](?=:|$)", "", str(column))


def _coefficients(posterior: xr.Dataset, name: str) -> xr.DataArray | None:
    """Return those of one of a formula's columns, of one term, or of all."""
    beta = posterior[BY_TERM[0]].assign_attrs(by_term=True)
    columns = list(beta.get_index("column"))
    if name in columns:
        return beta.sel(column=name)
    # A formula's parser spaces the code in a term in its own way.
    if spaced := [x for x in columns if "(" in x and x.replace(" ", "") == name.replace(" ", "")]:
        return beta.sel(column=spaced[0])
    if of_term := [column for column in columns if _term_of(column) == name]:
        return beta.sel(column=of_term if len(of_term) > 1 else of_term[0])
    return posterior[name].assign_attrs(by_term=True) if name in BY_TERM else None


def _with_coefficients(posterior: xr.Dataset, columns: list[str]) -> xr.Dataset:
    """Name all formulas' coefficients. Those that this one lacks are 0."""
    own = posterior[BY_TERM[0]]
    beta = own.reindex(column=list(dict.fromkeys(columns)), fill_value=0.0)
    taken = {*posterior.coords, *(set(posterior.data_vars) - set(own.get_index("column")))}
    named = [name for name in beta.get_index("column") if name not in taken]
    return posterior.assign({name: beta.sel(column=name, drop=True) for name in named})


def _terms(found: xr.DataArray, values: xr.DataArray) -> list[str | None]:
    """Name the term of each coefficient that the formula has."""
    if not (found.attrs.get("by_term") and found.name == BY_TERM[0]):
        return []
    own = np.atleast_1d(found["column"].to_numpy()).tolist()
    columns = values.get_index(values.dims[2]) if values.ndim > 2 else own
    return [_term_of(column) if column in own else None for column in columns]


def _applied(function: Callable[[xr.Dataset], Any], posterior: xr.Dataset) -> xr.DataArray | None:
    try:
        with np.errstate(all="ignore"):
            found = function(posterior)
    except KeyError:
        return None
    except AttributeError as error:
        if "'Dataset' object has no attribute" not in str(error):
            raise
        return None
    shape = tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
    if isinstance(found, np.ndarray) and found.shape[:2] == shape:
        found = xr.DataArray(
            found, dims=[*SAMPLE_DIMS, *(f"dim_{k}" for k in range(found.ndim - 2))]
        )
    if isinstance(found, xr.DataArray) and tuple(map(found.sizes.get, SAMPLE_DIMS)) == shape:
        return xr.DataArray(found.transpose(*SAMPLE_DIMS, ...), name="function", attrs={})
    raise PacBayesError(
        "The function must return a value for every chain and draw, as draws['b'] / draws['a'] "
        "does. Reduce only over other dims."
    )


def _lack(average: Average, name: str, lacking: list[str], elsewhere: bool) -> PacBayesError:
    held = []
    for own in lacking:
        posterior = _one_draw(average, own)
        columns = list(posterior.get_index("column")) if average.posteriors[own].terms else []
        held.append(f"{own!r} has {listing([*columns, *posterior.data_vars], _LISTED)}")
    what = "what the function reads" if name == "quantity" else repr(name)
    if not elsewhere:
        some = "" if len(lacking) == len(average.posteriors) else " that is asked for it"
        return PacBayesError(f"No class{some} has {what}: {'; '.join(held)}.")
    return PacBayesError(
        f"Not every class has {what}: {'; '.join(held)}. Give its value there, as in absent=0, or "
        "its name in each class, as in {class: name}."
    )
