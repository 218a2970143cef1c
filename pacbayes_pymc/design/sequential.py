"""`SequentialDesign`, and `sbs`, which runs a whole one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import cloudpickle
import numpy as np
import pandas as pd

from pacbayes_pymc import io, losses
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.alignment import aligned
from pacbayes_pymc.data.outcome import ConstantResponseError
from pacbayes_pymc.data.table import as_pandas
from pacbayes_pymc.design import selection, updating
from pacbayes_pymc.design.choosing import BatchRule, BelowThresholdError
from pacbayes_pymc.design.raw_rows import RawRows
from pacbayes_pymc.design.setup import Setup
from pacbayes_pymc.design.state import State
from pacbayes_pymc.errors import PacBayesError, check_count, listing, warn
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.io.text_labels import restated, texts_in
from pacbayes_pymc.results.result import Fit

_COLUMNS = ["batch", "rows", "volatility", "learning_rate", "empirical_risk", "kl", "objective"]


class SequentialDesign:
    """Asks for the rows that are most worth measuring, batch by batch.

    Parameters
    ----------
    classes
        As in `fit`. PyMC classes need their rows in `pm.Data` containers.
    pool
        The rows that could be measured.
    bounds
        In place of a pool: ``(low, high)`` for each numeric column, or a list of a factor's levels.
    batch_size
        The rows in a batch.
    threshold
        The mean volatility that a batch must exceed: one number, or one for each batch. The first
        batch is exempt.
    random_share
        The share of each later batch that is taken at random.
    strategy
        ``"robust"`` allows for a smooth departure from the classes, learns its size, and picks the
        rows that lower the error over the whole pool most. ``"volatility"`` is the published rule,
        which picks the rows on which the draws disagree most, and suits classes that are right.
    **options
        As in `fit`. ``learning_rate="bound"`` picks a rate for each batch; otherwise all rows
        share one.

    References
    ----------
    Huang, Huang, Li and Li (2020). Meta-learning PAC-Bayes priors in model averaging. AAAI.
    Algorithm 2.

    Box and Draper (1959). A basis for the selection of a response surface design.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> pool = patients.drop(columns="target")
    >>> design = pb.SequentialDesign("target ~ bmi + bp", pool, random_seed=1)
    >>> design.tell(design.ask().assign(target=patients["target"]))
    >>> len(design.measured), len(design.ask())
    (10, 10)
    """

    _fit: Fit | None = None

    def __init__(
        self,
        classes: Any,
        pool: Any = None,
        bounds: Any = None,
        batch_size: int = 10,
        threshold: float | Sequence[float] | None = None,
        *,
        random_share: float = 0.0,
        strategy: Literal["robust", "volatility"] = "robust",
        **options: Any,
    ) -> None:
        if (pool is None) == (bounds is None):
            raise PacBayesError("Give either `pool`, the rows to choose from, or `bounds`.")
        rule = BatchRule(batch_size, threshold, random_share, strategy)
        self._setup = Setup(classes, pool, bounds, rule, options_of(**options))
        self._state = State(np.ones(len(self._setup.pool or ()), dtype=bool), self._setup.levels)

    def ask(self) -> Any:
        """Return the next batch of rows, none of which was asked for or told before.

        The batch is empty, with a warning, if none reaches the `threshold`.

        Returns
        -------
        DataFrame
            Or a mapping of arrays, if a column is a matrix.
        """
        setup = self._setup
        state = self._state
        rng = setup.seed.rng("ask", state.asks)
        raw = setup.candidates(rng)
        free = np.arange(len(raw)) if setup.ranges else np.flatnonzero(state.unused)
        if not len(free):
            raise PacBayesError(
                f"The pool is exhausted: all its {len(raw)} rows were asked for or told."
            )
        if len(state.rates):
            try:
                picked = setup.rule.informed(self.fit._average, state, raw, free, rng)
            except BelowThresholdError as reason:
                self._state = replace(state, stopped=str(reason))
                warn(str(reason))
                return raw.take(free[:0]).for_user()
        elif setup.ranges:
            raw = setup.ranges.space_filling(setup.rule.batch_size, rng)
            picked = np.arange(len(raw))
        else:
            picked = setup.rule.spread(setup.rehearsed, state, raw, free, rng)
        return self._hand_out(raw, picked)

    def _hand_out(self, raw: RawRows, picked: np.ndarray) -> Any:
        state = self._state
        batch = raw.take(picked)
        unused = state.unused.copy()
        if self._setup.ranges:
            batch = replace(batch, index=pd.RangeIndex(state.issued, state.issued + len(batch)))
        else:
            unused[picked] = False
        pending = state.pending.followed_by(batch) if state.pending else batch
        state = replace(state, asks=state.asks + 1, issued=state.issued + len(batch))
        self._state = replace(state, unused=unused, pending=pending, stopped=None)
        return batch.for_user()

    def tell(self, measured_rows: Any) -> None:
        """Learn from rows with their responses: a batch, part of one, or any others.

        If this raises, the design is as it was before.

        Parameters
        ----------
        measured_rows
            The rows' predictors and their response.
        """
        if self._setup.reopened:
            texts = {name: texts_in(own) for name, own in self._state.levels.items()}
            measured_rows = restated(measured_rows, texts)
        self._state = self._updated(self._with_rows(measured_rows))
        self._fit = None

    def _with_rows(self, measured_rows: Any) -> State:
        """Check the rows, and return the state that has them but has not learned from them."""
        setup = self._setup
        names = setup.responses
        if isinstance(as_pandas(measured_rows), pd.Series | np.ndarray | list):
            raise PacBayesError(
                "A design needs the rows together with their responses, as in "
                f"design.tell(rows.assign(**{{{names[-1]!r}: responses}}))."
            )
        response = next((name for name in names if name in Table(measured_rows)), None)
        if response is None:
            raise PacBayesError(f"The rows lack the response, {listing(names)}.")
        # A failed measurement that the formula drops is no longer pending either.
        tried = RawRows.of(measured_rows)
        measured_rows, _ = setup.rehearsed.usable(measured_rows, response=True)
        table = Table(measured_rows)
        table.require([response])
        told = RawRows.of(measured_rows)
        setup.rehearsed.read(measured_rows, response=False)
        levels = self._state.levels
        is_stated = isinstance(getattr(table.column(response), "dtype", None), pd.CategoricalDtype)
        if is_stated and not len(self._state.rates):  # an update fixes the labels' codes
            levels = levels | {names[0]: table.levels(response)}
        state = self._state.ticked_off(tried.only(setup.inputs), setup.pool)
        inputs = told.only(setup.inputs).columns
        batch = RawRows(inputs | {names[0]: told.columns[response]}, told.index)
        batches = np.append(state.batches, np.full(len(batch), state.batches.max(initial=0) + 1))
        measured = state.measured.followed_by(batch) if state.measured else batch
        return replace(state, measured=measured, batches=batches, levels=levels)

    def _updated(self, state: State) -> State:
        assert state.measured is not None
        try:
            ensemble = self._setup.bind(state.measured, state.levels, "update")
            ensemble.outcome.check_varies(ensemble.y)
        except ConstantResponseError:
            return state  # the rows are kept, and count towards the next update
        batch = state.measured.take(slice(len(state.rates), None))
        volatility = self._volatility(batch) if len(state.rates) else np.nan
        rates, loss, found = updating.update(ensemble, state.rates, self._setup.options)
        row = {"batch": state.batches[-1], "rows": len(batch), "volatility": volatility} | found
        return replace(state, rates=rates, loss=loss, history=(*state.history, row), stopped=None)

    def _volatility(self, batch: RawRows) -> float:
        """Return the mean volatility of rows that the fit has not learned from yet."""
        uncertainty = selection.Uncertainty(self.fit._average, self._setup.seed.rng("volatility"))
        try:
            return uncertainty.volatility(batch, np.arange(len(batch))).mean()
        except PacBayesError:  # a level may be new to the last fit
            return np.nan

    @property
    def fit(self) -> Fit:
        """The average of all rows so far. It has no certificate, but `fit.certify` gives one."""
        if self._fit is None:
            self._fit = updating.fit_of(self._setup, self._state)
        return self._fit

    @property
    def history(self) -> pd.DataFrame:
        """For each update: its rows, their volatility beforehand, the rate, and the objective.

        The objective has the form of a bound, but is none.
        """
        return pd.DataFrame(list(self._state.history), columns=_COLUMNS).set_index("batch")

    @property
    def measured(self) -> Any:
        """The rows told so far, or None."""
        return self._state.measured.for_user() if self._state.measured else None

    @property
    def pending(self) -> Any:
        """The rows that were asked for and are not yet told, or None."""
        return self._state.pending.for_user() if self._state.pending else None

    @property
    def stopped(self) -> str | None:
        """Why the last `ask` gave no batch, if it gave none."""
        return self._state.stopped

    def __getstate__(self) -> bytes:
        """The fit may point back here, and is rebuilt on demand. Classes hold closures."""
        return cloudpickle.dumps(vars(self) | {"_fit": None})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __repr__(self) -> str:
        state = self._state
        pending = len(state.pending or ())
        lines = [f"Sequential design: {len(state.batches)} rows measured, {pending} pending"]
        if state.history:
            lines.append(self.history.round(3).to_string())
        if state.stopped:
            lines.append(state.stopped)
        return "\n".join(lines)

    def save(self, path: io.PathLike) -> None:
        """Write the design to a netCDF file, with the rows' index and the columns that are read.

        Parameters
        ----------
        path
            The file's name.
        """
        setup = self._setup
        unread = setup.unread()
        state = self._state
        state = replace(
            state,
            levels={name: own for name, own in state.levels.items() if name not in unread},
            measured=state.measured.without(unread) if state.measured else None,
            # A pool may have the responses, as in a trial run.
            pending=state.pending.only(setup.inputs).without(unread) if state.pending else None,
        )
        io.save(path, "SequentialDesign", {"state": io.to_record(state)} | setup.to_record(unread))

    @classmethod
    def load(
        cls, path: io.PathLike, classes: Any, *, loss: losses.Loss | None = None
    ) -> "SequentialDesign":
        """Resume a saved design. Pass its classes again, and any `Custom` loss.

        Parameters
        ----------
        path
            The file's name.
        classes, loss
            The code that no file holds.

        Returns
        -------
        SequentialDesign
        """
        custom = loss if isinstance(loss, losses.Custom) else None
        with io.opened(path, "SequentialDesign") as record:
            saved = record["state"]
            setup = Setup.from_record(record, saved["levels"], classes, loss)
            chosen = saved["loss"] and io.saved_loss(saved["loss"], custom)
            state = io.from_record(State, saved, loss=chosen)
        design = cls.__new__(cls)
        design._setup, design._state = setup, state
        return design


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
    setup = design._setup
    runner = Runner()
    responses = None
    try:
        with runner.showing("Measuring", count, setup.options.progressbar):
            for _ in range(count):
                state = design._state
                if setup.pool and not state.unused.any():
                    warn(f"The pool is exhausted after {len(state.batches)} rows.")
                    break
                rows = design.ask()
                responses = None
                if design.stopped:
                    break
                responses = measure(rows.copy())
                design.tell(_with_responses(rows, responses, setup.responses))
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
