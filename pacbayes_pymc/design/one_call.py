"""`sbs`: a whole sequential design in one call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.data.alignment import aligned
from pacbayes_pymc.data.table import as_pandas
from pacbayes_pymc.design.sequential import SequentialDesign, parts_of
from pacbayes_pymc.errors import PacBayesError, check_count, warn
from pacbayes_pymc.results.result import Fit


def sbs(
    classes: Any,
    pool: Any,
    measure: Callable[[Any], Any],
    *,
    batches: int = 5,
    batch_size: int = 10,
    **options: Any,
) -> Fit:
    """Run a whole `SequentialDesign`, and return its last fit, with the design as `fit.design`.

    If anything raises on the way, the exception has the attribute `design`, which holds all that
    was measured, and `responses` if the last ones could not be told.

    Parameters
    ----------
    classes, pool, batch_size, **options
        As in `SequentialDesign`. With `bounds`, pass None as the pool.
    measure
        A function from a batch of rows to their responses.
    batches
        The most batches to measure.

    Returns
    -------
    Fit

    References
    ----------
    Huang, Huang, Li and Li (2020). Meta-learning PAC-Bayes priors in model averaging. AAAI.
    Algorithm 2.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> pool, truth = patients[["bmi", "bp"]], patients["target"]
    >>> fit = pb.sbs("target ~ .", pool, lambda rows: truth[rows.index], progressbar=False)
    >>> len(fit.design.measured)
    50
    """
    if not callable(measure):
        raise PacBayesError("measure must be a function from rows to their responses.")
    count = check_count("batches", batches)
    design = SequentialDesign(classes, pool, batch_size=batch_size, **options)
    setup = parts_of(design).setup
    runner = Runner()
    responses = None
    try:
        with runner.showing("Measuring", count, setup.classes.options.progressbar):
            for _ in range(count):
                state = parts_of(design).state
                if setup.pool and not state.unused.any():
                    warn(f"The pool is exhausted after {len(state.batches)} rows.")
                    break
                rows = design.ask()
                responses = None
                if design.stopped:
                    break
                responses = measure(rows.copy())
                design.tell(_with_responses(rows, responses, setup.classes.responses))
                runner.report(advance=1)
            fit = design.fit
    except BaseException as error:
        vars(error).update(design=design, responses=responses)
        error.add_note(
            "Nothing measured is lost: this exception's `design` and `responses` hold it."
        )
        raise
    fit.design = design
    return fit


def _with_responses(rows: Any, responses: Any, names: list[str]) -> Any:
    is_foreign = as_pandas(responses) is not responses
    responses = as_pandas(responses)
    if isinstance(responses, pd.DataFrame | dict):
        responses = next((responses[name] for name in names if name in responses), responses)
    n = len(next(iter(dict(rows.items()).values())))
    if isinstance(rows, pd.DataFrame) and not is_foreign:  # whose index would be positions
        responses = aligned(responses, rows.index, "The response")
    if np.size(responses) != n:
        raise PacBayesError(
            f"measure must return one response for each of {n} rows, but returned shape "
            f"{np.shape(responses)}."
        )
    if isinstance(responses, pd.Series):
        responses = responses.array
    elif not isinstance(responses, pd.Categorical):
        responses = np.ravel(responses)
    column = {names[0]: responses}
    return rows.assign(**column) if isinstance(rows, pd.DataFrame) else rows | column
