"""The result of a fit."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc import io
from pacbayes_pymc.averaging.certified import has_certified
from pacbayes_pymc.averaging.ensemble import ByClass, SavedEnsemble, any_of, take
from pacbayes_pymc.averaging.loo import MOST_REFITS, RELIABLE_SHAPE
from pacbayes_pymc.certificates import holdout
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.core.execution import HoldsClosures
from pacbayes_pymc.data.groups import row_weights
from pacbayes_pymc.errors import PacBayesError, check_choice, check_number, warn
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results import export, prediction, saving
from pacbayes_pymc.results.estimates.evidence import BayesRule
from pacbayes_pymc.results.estimates.methods import EstimateMethods
from pacbayes_pymc.results.estimates.reweighting import reweighted
from pacbayes_pymc.results.holdout_methods import HoldoutMethods
from pacbayes_pymc.results.layout import Summary
from pacbayes_pymc.results.summary import summarise
from pacbayes_pymc.results.term_methods import TermMethods


class Fit(EstimateMethods, HoldoutMethods, TermMethods, HoldsClosures):
    """An average of classes: weights, predictions, a certificate and ArviZ traces.

    `pb.fit`, `pb.rbm`, `pb.bma`, `pb.certify` and `pb.load` return one. Whatever takes time is
    computed on first use, and is the same whenever that is.

    Parameters
    ----------
    certification, rule
        For the package's own use. Make a fit with one of those functions.

    Attributes
    ----------
    design
        The `SequentialDesign` behind a fit from `pb.sbs`; otherwise None.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> list(fit.predict(patients[:2]))
    ['mean', 'median', 'lower', 'upper', 'volatility', 'certified']
    """

    design: Any = None

    def __init__(self, certification: Certification, rule: str) -> None:
        self._certification = certification
        self._diagnosis = certification.diagnosis
        self._average = certification.average
        self._seed = self._diagnosis.seed
        self._rule = rule
        self._evidence = BayesRule(self._average, self._seed)

    def _by_class(self, values: Any, name: str) -> pd.Series:
        index = pd.Index(self._average.posteriors, name="class")
        return pd.Series(values, index, name=name, copy=True)

    def _unless_lacking(self, owner: Any, result: str) -> Any:
        if isinstance(self._average.ensemble, SavedEnsemble) and result not in vars(owner):
            raise PacBayesError(
                f"The file holds no fit.{result}, and computing it needs the classes: use "
                "pb.load(path, classes). A file keeps it if it was read before saving."
            )
        return getattr(owner, result)

    @property
    def weights(self) -> pd.Series:
        """How much each class counts. The weights sum to 1."""
        return self._by_class(self._average.weights, "weight")

    @property
    def weighting(self) -> str:
        """How the classes are weighed: by ``"evidence"`` or by ``"stacking"``.

        Under `order` it may be ``"backtest"``: half by the evidence, and half by stacking on that.
        """
        return self._average.weighting.name

    @property
    def checks(self) -> pd.DataFrame:
        """Whether the rows bear out the fit: one row for each check that applies.

        The columns are `value`, `limit`, `passed` and, for a check that failed, `remedy`.
        """
        return self._unless_lacking(self._diagnosis, "checks").copy()

    @property
    def log_normalizer(self) -> pd.Series:
        """Each class's ln Z; at rate 1 with the likelihood, its log marginal likelihood."""
        posteriors = self._average.posteriors.values()
        return self._by_class([p.log_normalizer for p in posteriors], "log_normalizer")

    @property
    def learning_rate(self) -> float:
        """The rate in use, per row."""
        return self._average.tempering.rate

    @property
    def loss(self) -> Loss:
        """The loss that is certified, with its scale filled in."""
        return self._certification.loss

    @property
    def certificate(self) -> Certificate | None:
        """The bound on the risk, or None where no theorem applies; `summary` then says why."""
        return self._certification.certificate

    @property
    def path(self) -> pd.DataFrame:
        """Risk, KL and bound along the learning rate, and the cross-validated error if used.

        Only the row of the rate in use can be a certificate. The others come from rough draws.
        Where there is no certificate, the column `risk_bound` is called `objective`.
        """
        return self._unless_lacking(self._certification, "path")

    def predict(
        self,
        data: Any = None,
        prob: float | None = 0.9,
        *,
        new_groups: bool = False,
        interval: str = "response",
    ) -> pd.DataFrame:
        """Predict each row.

        Parameters
        ----------
        data
            A DataFrame, or a mapping from names to arrays. None means the training rows.
        prob
            The probability that the interval holds a new response. None asks for a number's `mean`
            alone, which is much quicker.
        new_groups
            Whether to draw the effects of groups that a model has no parameters for from their
            population. A model with a parameter for each row then takes every row for a new one.
        interval
            What the interval is for: a new ``"response"``, or the ``"mean"`` of responses. For two
            labels, the latter adds one for the second's probability.

        Returns
        -------
        DataFrame
            For numbers: the draws' `mean` and `median`, the interval from `lower` to `upper`, and
            `volatility`, the variance of the draws' predictions. For several numbers in a row, each
            has a column for each. Under a clipped or a `Squared` loss, and without `order`, there
            is also `certified`, which a certificate's `prediction_bound` is on. It is the mean, up
            to sampling error, but for rows whose draws scatter too far. For labels: the `label`
            that most draws decide for under the fit's loss, `volatility`, and a probability
            ``p(<label>)`` for each label.
        """
        prob = None if prob is None else check_number("prob", prob, 0, 1)
        check_choice("interval", interval, ("response", "mean"))
        data, rows = self._unlabelled(data, new_groups)
        if interval == "mean" and not all(own.predictor.parametric for own in self._average.shares):
            raise PacBayesError(
                "An estimator's trainings differ by their settings alone, and do not show how "
                "uncertain the mean is. Leave out `interval`."
            )
        widening = self._diagnosis.widenings(prob, data, rows) if interval == "response" else None
        average, loss = self._average, self._certification.unsized
        certifies = bool(prob) and has_certified(loss) and not average.ensemble.split.timeline
        loss = self.loss if certifies else loss
        return prediction.predict(
            average, rows, loss, prob, self._seed, interval, widening, certifies
        )

    def sample_predictive(self, data: Any = None, *, new_groups: bool = False) -> Any:
        """Return the average's draws of new responses, as ArviZ data.

        Each draw picks one class and one set of parameters for all rows, so sums over rows have
        the right spread. Where `predict` widens its 90% intervals, the draws are widened with them.
        They are in the groups `posterior_predictive` and `predictions` alike.

        Parameters
        ----------
        data, new_groups
            As in `predict`. Each new group gets effects of its own.

        Returns
        -------
        InferenceData or DataTree
        """
        data, rows = self._unlabelled(data, new_groups)
        residuals = [(at, own.wider_residuals) for at, own in self._diagnosis.for_rows(data, rows)]
        return export.predictive_trace(self._average, rows, self._seed, residuals)

    def sample_mean(self, data: Any = None, *, new_groups: bool = False) -> Any:
        """Return the average's draws of each row's mean, or of its labels' probabilities.

        They are laid out as those of `sample_predictive`. Every call picks the same classes and
        parameters, so two results can be subtracted draw by draw. They are never stretched.

        Parameters
        ----------
        data, new_groups
            As in `sample_predictive`.

        Returns
        -------
        InferenceData or DataTree
        """
        _, rows = self._unlabelled(data, new_groups)
        return export.mean_trace(self._average, rows, self._certification.unsized, self._seed)

    def reweight(self, class_weights: Any) -> "Fit":
        """Return the same draws under other prior weights of the classes. Nothing is sampled.

        The learning rate and the weighting stay. The certificate keeps the first weights as its
        reference, so it holds even if the new ones were picked by their result.

        Parameters
        ----------
        class_weights
            As in `fit`. Under a learned prior they take the place of the weights that it gave the
            classes. Under stacking they only rule classes out, and divide a share among equals.

        Returns
        -------
        Fit
        """
        other = Fit(reweighted(self._certification, class_weights), self._rule)
        other.design = self.design
        return other

    def _unlabelled(self, data: Any, new_groups: bool) -> tuple[Any, ByClass]:
        ensemble = self._average.ensemble
        timeline = ensemble.split.timeline
        if data is None and timeline and timeline.places is not None:  # as the user had them
            return None, take(ensemble.rows, np.argsort(timeline.places[ensemble.split.weighed]))
        data = ensemble.usable(data, False)[0]
        return data, ensemble.read(data, response=False, new_groups=new_groups)

    def risk(self, data: Any = None, *, new_groups: bool = False) -> float:
        """Measure what the certificate bounds, the draws' mean loss, on labelled rows.

        If they have the column that the fit's `groups` named, each group counts the same.
        `new_groups` is as in `predict`.

        Parameters
        ----------
        data
            Rows with their responses.
        new_groups
            Whether they may be of groups that the fit has not seen.

        Returns
        -------
        float
            On the loss's scale from 0 to 1.
        """
        ensemble = self._average.ensemble
        data = ensemble.usable(data, True)[0]
        rows = ensemble.read(data, response=True, new_groups=new_groups)
        self.loss._check_response(any_of(rows).y)
        codes = holdout.group_codes(ensemble, data, rows)
        losses = self._average.row_losses(rows, self.loss)
        return float(np.average(losses, weights=row_weights(len(losses), codes)))

    @cached_property
    def traces(self) -> Mapping[str, Any]:
        """The ArviZ data of each class, by name."""
        build = partial(export.class_trace, self._average, seed=self._seed)
        return export.Traces(list(self._average.posteriors), build)

    @cached_property
    def idata(self) -> Any:
        """The ArviZ data of the average, with every variable that all classes have in one shape.

        Each draw is from one class, whose position in `weights` is `model_class`.
        """
        return export.average_trace(self._average, self._seed)

    def loo(self) -> Any:
        """Return the leave-one-out log score, with `elpd`, `se`, `pointwise` and `pareto_k`.

        Unlike ``az.loo`` it serves at any learning rate, and with case weights. A class is
        refitted for each row with a Pareto k above 0.7, if it has at most 25. With `groups`, it is
        refitted without each of five folds of groups, and `se` counts groups. The `pareto_k` of a
        refit is NaN. ``az.compare`` and ``az.plot_khat`` take the result.

        Returns
        -------
        ELPDData
            As ``az.loo`` returns it.

        References
        ----------
        Vehtari, Gelman and Gabry (2017). Practical Bayesian model evaluation using leave-one-out
        cross-validation and WAIC.
        """
        diagnosis = self._diagnosis
        from_loss = self._average.tempering.loss is not None  # which has a refusal of its own
        found = diagnosis.loo if from_loss else self._unless_lacking(diagnosis, "loo")
        if poor := found.unreliable:
            warn(
                f"The leave-one-out score of {poor} rows is unreliable (Pareto k above "
                f"{RELIABLE_SHAPE}), and a class is refitted for at most {MOST_REFITS}. Raise "
                "`draws`, or score on held-out rows."
            )
        from pacbayes_pymc.results.elpd import for_arviz

        return for_arviz(self._average, found)

    @property
    def component_weights(self) -> pd.Series:
        """Under a learned prior, how much this task resembles each past one, most alike first."""
        if self._average.components is None:
            raise PacBayesError("Only a fit with `prior=` has component weights.")
        return self._average.components["posterior"].rename("weight").copy()

    def summary(self) -> Summary:
        """Return the weights, the certificate and the diagnostics, as printable text.

        Returns
        -------
        str
        """
        return summarise(self._certification, self._rule)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def report(
        self, path: io.PathLike, estimates: Any = (), *, question: str | None = None
    ) -> None:
        """Write one HTML file that needs nothing else, for a reader without Python.

        It has the estimates, weights, certificate and checks with their plots, and the versions,
        the seed and a hash of the data. It holds no rows.

        Parameters
        ----------
        path
            The file's name.
        estimates
            Results of `estimate` or `effect`, or names for `estimate`: one, a list, or a mapping
            from headings to them.
        question
            What the analysis asks. It becomes the title.
        """
        from pacbayes_pymc.report.page import page  # its plots need this class

        io.write(path, lambda: page(self, estimates, question).encode(errors="xmlcharrefreplace"))

    def save(self, path: io.PathLike) -> None:
        """Write the draws, the certificate and the training rows to one netCDF file.

        It keeps `path`, `checks` and `loo` if they have been read. Otherwise a fit that is loaded
        with its classes computes them on use.

        Parameters
        ----------
        path
            The file's name.
        """
        io.save(path, "Fit", saving.fit_record(self._certification, self._rule))
