"""A finite set of trained estimators. Being trained on other rows, it is a legal prior."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln
from sklearn.base import is_classifier

from pacbayes_pymc.classes.estimators.features import Features
from pacbayes_pymc.classes.estimators.listening import held_open
from pacbayes_pymc.classes.estimators.specification import KIND, Estimator
from pacbayes_pymc.classes.estimators.training import (
    Network,
    Trained,
    comes_fitted,
    described,
    labels_for_training,
    network_of,
    train,
)
from pacbayes_pymc.core.class_prior import BASE, CONFLICT, POPULATION, ClassPrior, TaskSummary
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.protocols import (
    Candidate,
    Draws,
    KnownPosterior,
    Posterior,
    Sampling,
    Tempering,
    Variables,
)
from pacbayes_pymc.core.weights import choose, log_sum, normalise, resample
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.repeats import count_shared
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError, listing

_FLOOR = 1e-3  # the share of a label's likelihood that is spread evenly, so that none is zero
# σ² has a vague inverse-gamma prior, around this share of the training responses' spread.
_NOISE_DEGREES, _NOISE_SHARE = 0.5, 0.01
_TRIAL_ROWS = 500


@dataclass(frozen=True, eq=False)
class Plan:
    """One training: its hyperparameters, where they came from, and the weights to start from.

    Weights that were trained on the labels' codes have their outputs in that order, so they are
    trained on `coded` labels again.
    """

    draw: np.ndarray
    component: Any = BASE
    network: Network | None = None
    coded: bool = False


class EstimatorCandidate(Candidate):
    """Its `rows` are the held-back ones. A hypothesis is a training's position, and σ."""

    recalls_cheaply = False

    def __init__(self, options: Estimator, table: Table, sampling: Sampling, split: Split) -> None:
        self._options, self._sampling, self.prior = options, sampling, options._prior
        labelled = hasattr(options.estimator, "predict_proba") or (
            hasattr(options.estimator, "__sklearn_tags__") and is_classifier(options.estimator)
        )
        self._features = Features(table, options.target, labelled)
        self.outcome, self._all = self._features.outcome, self._features.read(table, response=True)
        self.outcome.check_varies(self._all.y)
        n = split.record_count(len(self._all))
        held = round(options.holdout * n)
        if min(held, n - held) < 2:
            raise PacBayesError(
                f"holdout={options.holdout} leaves {n - held} rows to train on and {held} to "
                "weigh on. Each needs two."
            )
        self.positions = back = split.ranks(len(self._all)) >= n - held
        self.rows, self._training = (
            replace(self._all.take(mask), origin=None) for mask in (back, ~back)
        )
        self._noise = _NOISE_SHARE * (float(self._training.y.std()) or 1.0)
        self.assumptions = (
            "the estimator and its hyperparameters' distributions were chosen without these rows "
            f"({n - held} others trained it)",
            *(
                ["every label and level occurs in the data"]
                if self._features.levels or labelled
                else []
            ),
        )

    def _planned(
        self, prior: ClassPrior | None, component: Any, without: Any, rng: np.random.Generator
    ) -> Plan:
        space = self._options._space
        if prior is None or component == BASE:
            return Plan(space.draw(1, rng)[0])
        tasks = (
            [task for task in prior.summaries if task != without]
            if component == POPULATION
            else [component]
        )
        summary = prior.summaries[tasks[rng.integers(len(tasks))]]
        draw = summary["draws"][rng.choice(len(summary["weights"]), p=summary["weights"])]
        if summary["network"] is not None:  # choices may set the architecture
            draw = np.where(space.listed, summary["draws"][summary["weights"].argmax()], draw)
        return Plan(
            space.near(draw, 0.6 if component == POPULATION else 0.3, rng),
            component,
            summary["network"],
            summary["network"] is not None and summary.get("coded", True),
        )

    @cached_property
    def _plans(self) -> list[Plan]:
        options, rng = self._options, self._sampling.seed.rng("plans")
        if self.prior is not None:
            components = list(self.prior.weights)
            picked = resample(np.array(list(self.prior.weights.values())), options.trainings, rng)
            return [self._planned(self.prior, components[place], None, rng) for place in picked]
        random = any(
            name.endswith("random_state") and own is None
            for name, own in options.estimator.get_params().items()
        )
        grid = (
            options._space.grid(options.trainings) if options._space.names or not random else None
        )
        return [
            Plan(draw)
            for draw in (options._space.draw(options.trainings, rng) if grid is None else grid)
        ]

    def _train(self, plans: list[Plan], rows: Rows, rng: np.random.Generator) -> list[Trained]:
        options, x, runner = (
            self._options,
            self._features.for_estimator(rows),
            self._sampling.runner,
        )
        runner.report(f"training {len(plans)} estimators")
        labels = None if options._first_conventions else labels_for_training(self.outcome.labels)
        jobs = [
            partial(
                train,
                options.estimator,
                options._space.settings(p.draw),
                p.network,
                x,
                rows.y,
                int(rng.integers(2**31)),
                None if p.coded else labels,
            )
            for p in plans
        ]
        with held_open():
            return runner.map(jobs, advance=0.9 / len(plans))

    @cached_property
    def _trained(self) -> list[Trained]:
        return self._train(self._plans, self._training, self._sampling.seed.rng("trainings"))

    def _outputs(self, trained: Trained, x: Any) -> np.ndarray:
        labels = self.outcome.labels
        return trained.outputs(x, None if labels is None else len(labels))

    @cached_property
    def _held(self) -> tuple[dict[int, np.ndarray], list[str]]:
        """The working estimators' predictions of the held-back rows, and the others' failures."""
        x, found, failures = self._features.for_estimator(self.rows), {}, []
        for place, trained in enumerate(self._trained):
            try:
                if trained.failure or not np.isfinite(outputs := self._outputs(trained, x)).all():
                    failures.append(trained.failure or "its predictions are not finite")
                else:
                    found[place] = outputs
            except Exception as error:
                failures.append(described(error))
        if not found:
            raise PacBayesError(
                f"All {len(failures)} trainings failed. The first: {failures[0].rstrip('.')}."
                + self._features.advice(len(self._all))
            )
        return found, failures

    @lazy
    def separate(self) -> bool:
        for picked in (np.arange(0, len(self.rows), 2)[:20], np.array([1])):
            x = self._features.for_estimator(self.rows.take(picked))
            for place, whole in self._held[0].items():
                # The slack allows for estimators that compute in single precision.
                slack = 1e-4 * np.ptp(whole) + 1e-6 * np.abs(whole).max()
                if not np.allclose(self._outputs(self._trained[place], x), whole[picked], 0, slack):
                    return False
        return True

    @lazy
    def obstacle(self) -> str | None:
        if not self.separate:
            return "its prediction for a row is random, or depends on other rows"
        settings = [self._options._space.settings(plan.draw) for plan in self._plans]
        if comes_fitted([self._options.estimator, settings]):
            return "a part of it was fitted before, on unknown rows (fit.certify takes fresh ones)"
        if self.prior and count_shared(self.fingerprint(self.rows), self.prior.seen):
            return CONFLICT
        return None

    def fingerprint(self, rows: Rows) -> Fingerprint:
        return self._features.fingerprint(rows)

    @property
    def given_rows(self) -> Rows:
        return self._all

    @property
    def source(self) -> Mapping[Any, Any]:
        return self._features.source(self._all)

    def read(self, table: Table, response: bool) -> Rows:
        rows = self._features.read(table, response)
        if unseen := self._features.unseen(rows):  # whether it takes them is up to the estimator
            first = self._trained[next(iter(self._held[0]))]
            try:
                self._outputs(first, self._features.for_estimator(rows))
            except Exception as error:
                raise PacBayesError(
                    f"{unseen} The estimator refuses them ({described(error)}). Recode or remove "
                    "those rows."
                ) from None
        return rows

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        places, which = np.unique(theta[:, 0].astype(int), return_inverse=True)
        whole, part = rows.origin or (rows, slice(None))
        if whole is self.rows and len(self._trained) == len(self._plans):
            return np.array([self._held[0][place][part] for place in places])[which]
        x = self._features.for_estimator(rows)
        try:
            return np.array([self._outputs(self._trained[place], x) for place in places])[which]
        except ValueError as error:
            raise PacBayesError(
                f"The estimator cannot predict these rows: {described(error)}"
            ) from error

    def _probabilities(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        found = self.predict(theta, rows)
        found = found if found.ndim == 3 else np.stack([1 - found, found], axis=-1)
        return (1 - _FLOOR) * found + _FLOOR / found.shape[-1]

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        if self.outcome.labels is not None:
            return np.log(self._probabilities(theta, rows)[:, np.arange(len(rows)), rows.y])
        noise = theta[:, 1:]
        return -np.square((rows.y - self.predict(theta, rows)) / noise) / 2 - np.log(
            math.sqrt(2 * math.pi) * noise
        )

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        if self.outcome.labels is None:
            return self.predict(theta, rows) + theta[:, 1:] * rng.standard_normal(
                (len(theta), len(rows))
            )
        chances = self._probabilities(theta, rows)
        return choose(chances.reshape(-1, chances.shape[-1]), rng).reshape(chances.shape[:2])

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        return self.predict(theta, rows) + theta[:, 1:] * seed.rng().standard_normal(
            (len(theta), 1)
        )

    def preview(self, tempering: Tempering) -> Posterior:
        return self.posterior(tempering)

    def posterior(self, tempering: Tempering) -> Posterior:
        """Weigh each training exactly. No choice can bias this, so it is its own preview."""
        places, count = np.array(list(self._held[0])), len(self._plans)
        theta, rng = (
            np.column_stack([places, np.zeros(len(places))]),
            self._sampling.seed.rng("noise"),
        )
        rates = tempering.rate * (
            np.ones(len(self.rows)) if tempering.weights is None else tempering.weights
        )
        has_noise = self.outcome.labels is None and tempering.loss is None
        if has_noise:
            guess, degrees = _NOISE_DEGREES * self._noise**2, _NOISE_DEGREES + rates.sum()
            squares = guess + np.square(self.predict(theta, self.rows) - self.rows.y) @ rates
            scores = (
                gammaln(degrees / 2)
                - gammaln(_NOISE_DEGREES / 2)
                - rates.sum() * math.log(math.pi) / 2
            )
            scores += (_NOISE_DEGREES * math.log(guess) - degrees * np.log(squares)) / 2
        else:
            scores = -self.energies(theta, self.rows, tempering.loss) @ rates
        weights = normalise(scores)
        # An interval needs many draws of the noise. Copies share their training's weight and mass.
        copies = (
            np.ones(len(places), int)
            if self.outcome.labels
            else np.ceil(2000 * weights + 1e-9).astype(int)
        )
        owner = np.repeat(np.arange(len(places)), copies)
        theta = theta[owner]
        if has_noise:
            theta[:, 1] = np.sqrt(squares[owner] / rng.chisquare(degrees, len(owner)))
        chains = self._sampling.chains
        draws = Draws(
            theta,
            (weights / copies)[owner],
            -np.log(count * copies)[owner],
            chains,
            chains * self._sampling.draws,
        )
        tables = (
            {"components": partial(self._components, self.prior, places, weights)}
            if self.prior
            else {}
        )
        return KnownPosterior(
            float(log_sum(scores)) - math.log(count), draws, 0.0, self._report(), None, tables
        )

    def _remarks(self) -> Iterator[str]:
        if slow := sum(not trained.converged for trained in self._trained):
            yield f"{slow} of {len(self._plans)} trainings stopped before they converged."
        if refusals := [trained.refusal for trained in self._trained if trained.refusal]:
            yield (
                f"{len(refusals)} trainings refused the labels ({refusals[0]}), and got the "
                f"numbers from 0 in place of {listing(self.outcome.labels or ())}."
            )
        if dates := self._features.dates:
            yield f"The estimator got the dates in {listing(dates)} as they are, not as numbers."

    def _report(self) -> tuple[str, ...]:
        self.notes = tuple(self._remarks())
        if not (failures := self._held[1]):
            return ()
        return (
            f"{len(failures)} of {len(self._plans)} trainings failed and got weight zero. Narrow "
            f"the hyperparameters' distributions. The first: {failures[0]}",
        )

    def _components(
        self, prior: ClassPrior, places: np.ndarray, weights: np.ndarray
    ) -> pd.DataFrame:
        after = dict.fromkeys(prior.weights, 0.0)
        for place, weight in zip(places, weights, strict=True):
            after[self._plans[place].component] += weight
        table = {"prior": list(prior.weights.values()), "posterior": list(after.values())}
        return pd.DataFrame(table, pd.Index(after, dtype=object, tupleize_cols=False))

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        places = theta[:, 0].astype(int)
        values = self._options._space.for_trace(
            np.array([plan.draw for plan in self._plans])[places]
        )
        return Variables(
            values | {"training": places} | ({"noise": theta[:, 1]} if theta[:, 1].any() else {}),
            {},
            {},
        )

    def classical(self, method: str, posterior: Posterior) -> Posterior | None:
        return None

    def summary(self, posterior: Posterior) -> TaskSummary:
        weights = np.bincount(
            posterior.draws.theta[:, 0].astype(int), posterior.draws.weights, len(self._plans)
        )
        best = self._trained[weights.argmax()]
        draws = np.array([plan.draw for plan in self._plans])
        return {
            "kind": KIND,
            "space": self._options._space.description,
            "draws": draws,
            "weights": weights / weights.sum(),
            "network": network_of(best.estimator),
            "coded": best.labels is None,
        }

    def learned_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        places = [place for place, plan in enumerate(self._plans) if plan.component != BASE]
        return np.column_stack([places, np.ones(len(places))])

    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Train a few of a component's draws on this task; a network on few rows, to save time."""
        plans, rows = (
            [self._planned(prior, component, without, rng) for _ in range(3)],
            self._training,
        )
        if plans[0].network is not None:
            plans, rows = plans[:1], rows.take(rng.permutation(len(rows))[:_TRIAL_ROWS])
        trained = [own for own in self._train(plans, rows, rng) if not own.failure]
        if not trained:
            return np.zeros((0, 2))
        vars(self).update(
            _trained=trained, _plans=[]
        )  # a past task's candidate serves nothing else
        size = 48 if self.outcome.labels else size
        noise = self._noise / _NOISE_SHARE * np.exp(rng.uniform(-7, 1, size))
        return np.column_stack([np.arange(size) % len(trained), noise])
