"""The result of a fit."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
import pandas as pd

from pacbayes_pymc.averaging import certification, export, prediction, rates, saving
from pacbayes_pymc.averaging.average import Average, ByClass, any_of
from pacbayes_pymc.averaging.loo import RELIABLE_SHAPE, LeaveOneOut, leave_one_out
from pacbayes_pymc.averaging.report import Section, Summary, bullets
from pacbayes_pymc.averaging.scale import scaled_to
from pacbayes_pymc.averaging.terms import TermTables
from pacbayes_pymc.core.certificate import Certificate
from pacbayes_pymc.core.class_prior import BASE
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.data.repeats import count_shared
from pacbayes_pymc.errors import PacBayesError, check_count, check_number, warn
from pacbayes_pymc.io import PathLike
from pacbayes_pymc.losses import Loss


@dataclass(frozen=True, eq=False)
class Settings:
    """What was asked for. `loss` may still lack its scale; `rule` says how the rate was set."""

    loss: Loss
    bound: str
    delta: float
    rule: str
    seed: Seed
    obstacle: str | None = None
    # The predictors of a pool that the rows were chosen from. What is left of it is not random.
    pool: Callable[[], Fingerprint] | None = None


class Fit:
    """An average of classes: weights, predictions, a certificate and ArviZ traces.

    `pb.fit`, `pb.rbm`, `pb.bma`, `pb.certify` and `pb.load` return one. Whatever takes time is
    computed on first use, and is the same whenever that is.

    Attributes
    ----------
    design
        The `SequentialDesign` behind a fit from `pb.sbs`; otherwise None.
    """

    design: Any = None

    def __init__(
        self,
        average: Average,
        settings: Settings,
        points: Mapping[float, Certificate] | None = None,
        errors: Mapping[float, float] | None = None,
    ) -> None:
        self._average, self._settings = average, settings
        self._points, self._errors = dict(points or {}), dict(errors or {})

    def _by_class(self, values: Any, name: str) -> pd.Series:
        return pd.Series(
            values, pd.Index(self._average.posteriors, name="class"), name=name, copy=True
        )

    @property
    def weights(self) -> pd.Series:
        """How much each class counts. The weights sum to 1."""
        return self._by_class(self._average.weights, "weight")

    @property
    def log_normalizer(self) -> pd.Series:
        """Each class's ln Z; at rate 1 with the likelihood, its log marginal likelihood."""
        posteriors = self._average.posteriors.values()
        return self._by_class([p.log_normalizer for p in posteriors], "log_normalizer")

    @property
    def learning_rate(self) -> float:
        """The rate in use, per row."""
        return self._average.tempering.rate

    @cached_property
    def loss(self) -> Loss:
        """The loss that is certified, with its scale filled in."""
        return scaled_to(self._average, self._settings.loss)

    @cached_property
    def _obstacle(self) -> str | None:
        return self._settings.obstacle or certification.obstacle(self._average.ensemble)

    def _objective(self, average: Average) -> Certificate:
        settings = self._settings
        return certification.certificate(average, self.loss, settings.bound, settings.delta)

    @cached_property
    def certificate(self) -> Certificate | None:
        """The bound on the risk, or None where no theorem applies; `summary` then says why."""
        return None if self._obstacle else self._objective(self._average)

    @cached_property
    def path(self) -> pd.DataFrame:
        """Risk, KL and bound along the learning rate, and the cross-validated error if used.

        Only the row of the rate in use can be a certificate. The others come from the pilot run.
        Where there is no certificate, the column `risk_bound` is called `objective`.
        """
        ensemble, tempering = self._average.ensemble, self._average.tempering
        points = dict(self._points) or {
            rate: self._objective(ensemble.preview(tempering.at(rate)))
            for rate in rates.rates_around(ensemble, tempering.rate, self._errors)
            if rate != tempering.rate
        }
        points[tempering.rate] = self.certificate or self._objective(self._average)
        table = rates.path_table(points, self._errors)
        return table.rename(columns={"risk_bound": "objective"}) if self._obstacle else table

    def predict(self, data: Any = None, prob: float | None = 0.9) -> pd.DataFrame:
        """Predict each row.

        Parameters
        ----------
        data
            A DataFrame, or a mapping from names to arrays. None means the training rows.
        prob
            The probability that the interval holds a new response. None asks for a number's `mean`
            alone, which is much quicker.

        Returns
        -------
        DataFrame
            For numbers: the draws' `mean` and `median`, the interval from `lower` to `upper`, and
            `volatility`, the variance of the draws' predictions. For labels: the majority vote
            `label`, `volatility`, and a probability ``p(<label>)`` for each label.
        """
        prob = None if prob is None else check_number("prob", prob, 0, 1)
        rows = self._average.ensemble.read(data, response=False)
        # Only a loss with a range affects predictions, so an automatic scale need not be known.
        return prediction.predict(
            self._average, rows, self._settings.loss, prob, self._settings.seed
        )

    def _labelled(self, data: Any) -> ByClass:
        rows = self._average.ensemble.read(data, response=True)
        self.loss._check_response(any_of(rows).y)
        return rows

    def risk(self, data: Any = None) -> float:
        """Measure what the certificate bounds, the draws' mean loss, on labelled rows."""
        return self._average.risk(self._labelled(data), self.loss)

    def certify(self, data: Any, delta: float | None = None) -> Certificate:
        """Return a hold-out certificate from random rows that the fit never saw.

        It needs no assumption on the priors, and is often the tighter one. Training rows are
        refused. `delta` defaults to the fit's own.
        """
        delta = self._settings.delta if delta is None else check_number("delta", delta, 0, 1)
        rows, pool = self._labelled(data), self._settings.pool
        certificate = certification.holdout_certificate(self._average, rows, self.loss, delta)
        if pool and count_shared(
            certification.predictors_of(self._average.ensemble, rows), [pool()]
        ):
            raise PacBayesError(
                "These rows are from the design's pool, whose leftovers are not random either. "
                "Certify on rows that were set aside before the pool was passed."
            )
        return certificate

    @cached_property
    def traces(self) -> Mapping[str, Any]:
        """The ArviZ data of each class, by name."""
        average, seed = self._average, self._settings.seed
        return export.Traces(
            list(average.posteriors), lambda name: export.class_trace(average, name, seed)
        )

    @cached_property
    def idata(self) -> Any:
        """The ArviZ data of the average. `model_class` is each draw's position in `weights`."""
        return export.average_trace(self._average, self._settings.seed)

    @cached_property
    def _loo(self) -> LeaveOneOut:
        return leave_one_out(self._average)

    def loo(self) -> LeaveOneOut:
        """Return the leave-one-out log score, with `elpd`, `se`, `pointwise` and `pareto_k`.

        Use it in place of ``az.loo``, which is wrong at any learning rate but 1.
        """
        if poor := int((self._loo.pareto_k > RELIABLE_SHAPE).sum()):
            warn(
                f"The leave-one-out score of {poor} rows is unreliable (Pareto k above "
                f"{RELIABLE_SHAPE}). Raise `draws`, or score on held-out rows."
            )
        return self._loo

    @cached_property
    def _terms(self) -> TermTables:
        return TermTables(self._average)

    @property
    def inclusion(self) -> pd.Series:
        """Each term's probability of being in the model, for `Subsets`.

        With other classes in the average, this and the next results are given a `Subsets` class.
        """
        return self._terms.inclusion["probability"].rename("inclusion").copy()

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each coefficient's `mean`, `sd` and 90% interval, in the columns' own units.

        A model without the term counts as a coefficient of zero.
        """
        return self._terms.coefficients.copy()

    def top_models(self, n: int = 5) -> pd.DataFrame:
        """Return the `n` most probable subsets, as `model` and `probability`."""
        return self._terms.top_models(check_count("n", n))

    @property
    def best_model(self) -> tuple[str, ...]:
        """The terms of the most probable subset."""
        first = self._terms.models.iloc[0]
        return tuple(first.index[first])

    @property
    def median_model(self) -> tuple[str, ...]:
        """The terms that are more likely in the model than not."""
        return tuple(self.inclusion.index[self.inclusion > 0.5])

    @cached_property
    def _components(self) -> pd.DataFrame | None:
        """The components' prior and posterior weights, over all classes."""
        average, parts = self._average, []
        for posterior, *weights in zip(
            average.posteriors.values(),
            average.ensemble.prior_weights,
            average.weights,
            strict=True,
        ):
            if "components" in posterior.tables:
                parts.append(posterior.tables["components"]() * weights)
        if not parts:
            return None
        table = pd.concat(parts).groupby(level=0, sort=False).sum().rename_axis("component")
        return table.div(table.sum().clip(lower=1e-300)).sort_values("posterior", ascending=False)

    @property
    def component_weights(self) -> pd.Series:
        """Under a learned prior, how much this task resembles each past one, most alike first."""
        if self._components is None:
            raise PacBayesError("Only a fit with `prior=` has component weights.")
        return self._components["posterior"].rename("weight").copy()

    def _history(self) -> tuple[list[Section], list[str]]:
        if (table := self._components) is None:
            return [], []
        before, after = table.loc[BASE] if BASE in table.index else (0.0, 0.0)
        conflict = (
            f"The data conflict with the history: the base prior's weight rose from {before:.2f} "
            "to "
            f"{after:.2f}, so the past tasks count for little. Check that they are comparable."
        )
        conflicts = after > 0.5 and after * (1 - before) > 3 * before * (1 - after)
        section = Section("Components of the prior that fit best", table.head(5).rename_axis(None))
        return [section], [conflict] * bool(conflicts)

    def _sections(self) -> list[Section]:
        average = self._average
        weights = pd.DataFrame(
            {
                "weight": self.weights,
                "± weight": average.weight_errors,
                "ln Z": self.log_normalizer,
                "± ln Z": [posterior.error for posterior in average.posteriors.values()],
            }
        ).rename_axis(None)
        statement = repr(self.certificate)
        if self.certificate is None:
            statement = textwrap.fill(f"No certificate: {self._obstacle}.", 88)
        sections = [
            Section("Weights, with Monte Carlo errors", weights),
            Section("Certificate", statement),
        ]
        if TermTables.exist(average):
            sections.insert(1, Section("Terms, with Monte Carlo errors", self._terms.leading(15)))
        history, remarks = self._history()
        sections[-1:-1] = history
        remarks += [
            f"{name}: {remark}"
            for name, posterior in average.posteriors.items()
            for remark in (*posterior.warnings, *average.ensemble.candidates[name].notes)
        ]
        if copies := certification.copies_note(average.ensemble):
            remarks.append(copies)
        return [*sections, Section("Diagnostics", bullets(remarks) or "No problem was found.")]

    def summary(self) -> Summary:
        """Return the weights, the certificate and the diagnostics, as printable text."""
        average = self._average
        count, energy = len(average.posteriors), "loss" if average.tempering.loss else "likelihood"
        rule = {
            "auto": ", chosen by cross-validation",
            "bound": ", chosen by the bound",
            "noise": ", chosen by the labels' noise",
        }
        return Summary.of(
            f"Average of {count} class{'es' * (count > 1)} for {average.ensemble.outcome.name!r} on "
            f"{len(average.ensemble.first.rows)} rows: the {energy} at learning rate "
            f"{self.learning_rate:.3g}{rule.get(self._settings.rule, '')}",
            self._sections(),
        )

    def __getstate__(self) -> bytes:
        """A fit holds closures, which only cloudpickle can carry to another process."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def save(self, path: PathLike) -> None:
        """Write the draws, the certificate and the training rows to one netCDF file."""
        saving.save_fit(self, path)
