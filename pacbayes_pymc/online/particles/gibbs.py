"""The Gibbs update on a cloud of particles (the method OPB)."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pacbayes_pymc.classes import Subsets, specifications
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import RandomSeed
from pacbayes_pymc.core.stream import NewsError
from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.data.quirks import Quirks
from pacbayes_pymc.errors import PacBayesError, check_count, check_number
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.fitting.options import ClassWeights
from pacbayes_pymc.history import MixturePrior
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.learner import OnlineLearner
from pacbayes_pymc.online.particles.clouds import Renewal
from pacbayes_pymc.online.particles.filtering import ParticleFilter, resampled
from pacbayes_pymc.online.particles.first_rows import FirstRows, Unread, columns_of
from pacbayes_pymc.online.progress import Ledger, Progress, State, Steps
from pacbayes_pymc.online.regret import in_hindsight
from pacbayes_pymc.online.runs import Run
from pacbayes_pymc.online.streamed import Streamed, require_row
from pacbayes_pymc.results.export import dataset
from pacbayes_pymc.tuning.rates import natural_rate
from pacbayes_pymc.tuning.scale import suitable_loss

# Fewer particles give no covariance to speak of.
_FEWEST_PARTICLES = 20
# A row's predictions are held for all particles, several times over.
_MOST_PARTICLES = 10**6
# A renewal holds particles × parameters, some tens of times.
_MOST_VALUES = 10**7
# Beyond this, the memory is shorter than two rows.
_MOST_FORGETTING = 0.5
# Stands in for a class weight of 0, so that its logarithm is finite.
_LEAST_WEIGHT = 1e-300


class OnlineGibbs(OnlineLearner):
    """Reweights particles by each row, over one or several classes.

    Parameters
    ----------
    classes
        PyMC classes, with their predictors in `pm.Data` containers, or formulas. The rows that a
        model holds are not learned from. A formula keeps all its terms, with normal priors.
    temper, loss, prior, class_weights, delta, random_seed
        As in `fit`.
    learning_rate
        The weight of each row. ``"auto"`` is 1 for the likelihood and 4 for a loss.
    forgetting
        The share of what was learned that is dropped at each row. The memory is about
        1/`forgetting` rows.
    particles
        The particles of each class.
    labels
        The labels' names in the order of their codes, if they are not 0, 1 and so on.
    bound
        ``"betting"`` is the tightest, and for a 0-1 loss equals ``"catoni"``. ``"hoeffding"`` is
        additive, and ``"haddouche-guedj"`` has those authors' constants.
    burn_in
        The rows that set an automatic loss scale, and a formula's levels and units. The
        certificates leave them out. Under an automatic scale they are learned by the likelihood.

    References
    ----------
    Haddouche and Guedj (2022). Online PAC-Bayes learning. arXiv:2206.00024.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> x, y = patients[["bmi", "bp"]], patients["target"]
    >>> learner = pb.OnlineGibbs("target ~ bmi + bp", random_seed=1)
    >>> learner.learn_many(x, y)
    >>> learner.certificate.n
    342
    """

    # Until a formula has its first rows, there are only those, and no particles.
    _first_rows: FirstRows | None = None
    _filter: ParticleFilter
    _shown: tuple[Progress, list[np.ndarray]] | None = None

    def __init__(
        self,
        classes: Any,
        *,
        temper: Literal["likelihood", "loss"] = "likelihood",
        loss: Loss | None = None,
        learning_rate: float | Literal["auto"] = "auto",
        forgetting: float = 0.0,
        particles: int = 1000,
        prior: MixturePrior | None = None,
        class_weights: ClassWeights = None,
        labels: Sequence[Any] | None = None,
        bound: str = "betting",
        delta: float = 0.05,
        burn_in: int = 100,
        random_seed: RandomSeed = None,
    ) -> None:
        own: dict[str, Any] = {
            "temper": temper,
            "learning_rate": learning_rate,
            "class_weights": class_weights,
        }
        self._configure(
            bound, delta, burn_in, random_seed, forgetting=forgetting, particles=particles, **own
        )
        options = options_of(prior=prior, **own)
        if isinstance(classes, str) and (labels is not None or (loss and loss._for_labels)):
            classes = Subsets(classes, family="binomial")
        self._named, weights = options.with_prior(specifications(classes))
        rate = natural_rate(options.from_loss)
        if options.rate != "auto":
            rate = check_number("learning_rate", options.rate, 0)
        self._prior = prior
        self._size = check_count("particles", particles, _FEWEST_PARTICLES, most=_MOST_PARTICLES)
        self._filter = ParticleFilter(
            log_priors=np.log(np.maximum(weights, _LEAST_WEIGHT)),
            from_loss=options.from_loss,
            rate=rate,
            forgetting=check_number("forgetting", forgetting, 0, _MOST_FORGETTING, closed=True),
            seed=self._seed,
        )
        formulas = list(filter(None, (own._for_streams() for own in self._named.values())))
        if not formulas:
            self._make_particles(None, loss, labels)
            return
        self._first_rows = FirstRows(formulas)
        has_labels = formulas[0].has_labels
        self._begin({}, suitable_loss(loss, has_labels), 2 if has_labels else None, labels)

    def _make_particles(
        self, examples: Table | None, loss: Loss | None, labels: Sequence[Any] | None
    ) -> None:
        streamed = Streamed(self._named, examples)
        for member in streamed.classes:
            if member.with_data.prior:
                member.with_data.prior.check_labels(labels)
        loss = streamed.checked_loss(loss)
        switch = self._burn_in if self._filter.from_loss and loss._needs_scale else None
        self._filter = replace(self._filter, switch=switch)
        self._use(streamed)
        self._begin(self._filter.first_state(), loss, streamed.label_count, labels)

    def _use(self, streamed: Streamed) -> None:
        parameters = sum(len(own.stream.labels) for own in streamed.classes)
        if self._size * parameters > _MOST_VALUES:
            raise PacBayesError(
                f"{self._size:,} particles of {parameters} parameters pass the limit of "
                f"{_MOST_VALUES:,} values. Ask for at most {_MOST_VALUES // parameters:,}."
            )
        renewals = []
        for member in streamed.classes:
            first = member.stream.prior_draws(self._size, self._seed.rng("first", member.name))
            renewals.append(Renewal(member, first, rivals=len(self._named) > 1))
        self._streamed = streamed
        self._filter = replace(self._filter, renewals=renewals)

    def _join(self, row: pd.DataFrame) -> None:
        """Give what a row brings its parameters. The earlier rows said nothing about these."""
        assert self._first_rows is not None
        progress = self._progress
        before = self._filter
        news, classes = Table(columns_of(row)), self._classes.classes
        joined = {own.name: own.translate.joined_by(news) for own in classes if own.translate}
        self._use(Streamed(self._named, self._first_rows.table(), joined))
        self._progress = self._filter.widened(progress, before)

    @property
    def _classes(self) -> Streamed:
        if self._streamed is None:
            raise PacBayesError(
                f"A formula has no particles before its first {self._burn_in} rows. Learn more, "
                "or lower `burn_in`."
            )
        return self._streamed

    def _new_run(self, start: Progress) -> Run | None:
        from pacbayes_pymc.online.particles.run import ParticleRun

        with suppress(Exception), np.errstate(all="ignore"):  # batches have other ways
            self._check_one_measure()
            return ParticleRun(start, self._filter, self._classes, self._burn_in)
        return None

    def _read(self, x: Any, single: bool) -> Rows:
        if self._streamed is not None:
            with suppress(NewsError):
                return self._streamed.read(x, single)
        if single:
            require_row(x)
        return Unread.of(x, single)

    def _predict(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, Unread) and self._streamed is None:
            assert self._first_rows is not None
            return self._first_rows.predict(rows.table, 0.0 if self._labels is None else 0.5)
        if isinstance(rows, Unread):
            trial = copy.copy(self)
            trial._join(rows.table)
            return trial._predict(trial._classes.read(columns_of(rows.table), single=False))
        return self._filter.predict(self._progress, rows)

    def _centre(self, prediction: float) -> float:
        """A batch skips the fits that predict a formula's first rows, so their mean stands in."""
        if self._streamed is None and self._first_rows:
            return float(self._first_rows.means()[-1])
        return prediction

    def _check_one_measure(self) -> None:
        """Not before a row is learned, so that a saved learner always opens."""
        if self._streamed and not self._filter.from_loss:
            self._streamed.check_one_measure()

    def _learn(self, predictors: Rows, y: Any) -> None:
        self._check_one_measure()
        if isinstance(predictors, Unread):
            trial = copy.copy(self)  # so that a failure leaves this learner as it was
            x, responses = predictors.table, self._with_responses(predictors, y).y
            held = 0 if self._streamed else trial._hold(x, responses)
            trial._check_one_measure()
            trial._learn_with_news(x[held:], responses[held:])
            vars(self).update(vars(trial))
        else:
            super()._learn(predictors, y)

    def _hold(self, x: pd.DataFrame, y: np.ndarray) -> int:
        """Keep those rows that are among a formula's first, and count them. Learn all at last."""
        assert self._first_rows is not None
        room = self._burn_in - self.rows_seen
        first = self._first_rows = self._first_rows.with_rows(x[:room], y[:room])
        new = slice(self.rows_seen, len(first.y))
        intervals = self._progress.intervals
        intervals = intervals and intervals.after(first.means()[new], first.y[new])
        self._progress = replace(self._start, seen=len(first.y), intervals=intervals)
        if len(first.y) == self._burn_in:
            self._make_particles(first.table(), self.loss, self._arguments["labels"])
            learned = self._after(self._start, self._numbered(first.x, first.y.astype(y.dtype)))
            # The priors have seen these rows.
            self._progress = replace(learned, ledger=Ledger(), intervals=intervals)
        return room

    def _learn_with_news(self, x: pd.DataFrame, y: np.ndarray) -> None:
        """Each parameter joins at the row that brings it, so no prediction sees a later row."""
        start, stop = 0, len(y)
        while start < len(y):
            try:
                rows = self._numbered(x[start:stop], y[start:stop])
            except NewsError as news:
                if not news.row:
                    self._join(x[start : start + 1])
                stop = start + news.row if news.row else len(y)
            else:
                self._progress = self._after(self._progress, rows)
                start, stop = stop, len(y)

    def _numbered(self, x: pd.DataFrame, y: np.ndarray) -> Rows:
        return Rows(self._classes.read(columns_of(x), single=False).inputs, y, x.index)

    def _feature_names(self) -> list[Any]:
        if self._first_rows is None:
            return []
        joined = self._streamed.joined.values() if self._streamed else ()
        late = [name for own in joined for name, blank in own["columns"] if blank == 0]
        return [*self._first_rows.x.select_dtypes("number"), *late]

    def _fresh(self) -> Self:
        fresh = super()._fresh()
        if fresh._first_rows is not None:
            fresh._first_rows = FirstRows(fresh._first_rows.formulas)
            fresh._streamed = None
        return fresh

    def _advance(self, progress: Progress, rows: Rows) -> tuple[State, Steps]:
        block = self._filter.block(progress.seen, rows)
        self._classes.check_responses(block.y)
        return self._filter.advance(progress, block)

    @property
    def weights(self) -> pd.Series:
        """How much each class counts now."""
        names = [member.name for member in self._classes.classes]
        weights = normalise(log_sum(self._progress.state["log_weights"], axis=1))
        return pd.Series(weights, pd.Index(names, name="class"), name="weight")

    @property
    def traces(self) -> dict[str, Any]:
        """Each class's current posterior as ArviZ data, in one chain."""
        classes = self._classes.classes
        if self._shown is None or self._shown[0] is not self._progress:
            self._shown = self._progress, self._filter.posteriors(self._progress)
        pairs = zip(classes, self._shown[1], strict=True)
        return {
            own.name: _trace(own.with_data.variables(theta, by_row=False)) for own, theta in pairs
        }

    @property
    def idata(self) -> Any:
        """The current posterior: of the one class, or else of `model_class`."""
        weights = self.weights
        if len(weights) == 1:
            return self.traces[weights.index[0]]
        picked = self._seed.rng("class").choice(len(weights), self._size, p=weights)
        return _trace(Variables({"model_class": picked}, {}, {}))

    def _in_hindsight(self, rows: Rows) -> tuple[float, np.ndarray]:
        found = []
        for k, own in enumerate(self._filter.renewals):
            starts = np.vstack([resampled(self._progress.state, k), own.first])
            found.append(in_hindsight(starts, own.member.predict, rows, self.loss, self._seed))
        fixed, by_row = zip(*found, strict=True)
        return min(fixed), np.min(by_row, axis=0)

    def _extras(self) -> dict[str, Any]:
        first = self._first_rows
        return {
            "layout": self._streamed and self._streamed.layout(),
            "prior": self._prior and self._prior._to_record(),
            "formulas": [own.description for own in first.formulas] if first else [],
            "first_rows": first
            and {"x": columns_of(first.x), "y": first.y, "quirks": vars(first.quirks)},
            "joined": self._streamed and self._streamed.joined,
        }

    @classmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        if classes is None:
            raise PacBayesError(
                "A file holds no code, so pass the classes: OnlineGibbs.load(path, classes)."
            )
        prior = extras["prior"] and MixturePrior._from_record(extras["prior"])
        learner = cls(classes, prior=prior, **arguments)
        held = extras["first_rows"]
        if held and len(held["y"]) and learner._first_rows:
            first = replace(learner._first_rows, quirks=Quirks(**held["quirks"]))
            first = first.with_rows(Unread.of(held["x"], False).table, held["y"])
            learner._first_rows = first
            if extras["layout"]:
                learner._make_particles(first.table(), learner.loss, arguments["labels"])
            if extras["joined"]:
                learner._use(Streamed(learner._named, first.table(), extras["joined"]))
        own = learner._extras()
        if own["layout"] != extras["layout"] or own["formulas"] != extras["formulas"]:
            raise PacBayesError(
                "These are not the saved learner's classes: their parameters differ."
            )
        return learner


def _trace(variables: Variables) -> Any:
    return as_inference_data({"posterior": dataset(variables, 1)})
