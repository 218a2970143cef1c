"""Choosing and checking the loss."""

import numpy as np

from pacbayes_pymc.averaging.average import Average, preview
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, take
from pacbayes_pymc.averaging.excerpts import residual_sample, some_draws, some_rows
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.data.outliers import FAR, NORMAL_MAD, distances, robust_spread, trusted_rows
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import (
    _CLIPPED_AT,
    ClippedSquared,
    Custom,
    LogScore,
    Loss,
    ZeroOne,
    _Automatic,
    _check_loss,
    _Clipped,
)

# At this rate a loss that is clipped at three standard deviations weighs a row about as the
# Gaussian likelihood does.
NATURAL_RATE = 4.0
# From about this share of the rows on, one value of the response decides the median residual.
_MANY_TIES = 0.4
# A scale near the rounding error would leave a loss so narrow that nothing can pay for it.
_NARROWEST = 1e-9
# Where most counts are 0, a cap below this would score every event alike.
_FEWEST_COUNTS = 2.0
# Each round fits again, and two or three usually settle the scale.
_MOST_TIGHTENINGS = 8
# The share of the draws' densities that an automatic top leaves as they are.
_BELOW_TOP = 0.95
# Densities may lie far apart, as those of times and the probabilities of censored ones do. The top
# then comes down until this quantile lies no deeper than this share of the span.
_LOW_DENSITIES = 0.25
_LOW_DEPTH = 0.6
# The logarithm of a number that a double can still hold.
_LN_MAX = 700.0
# A scale that falls by one step of its grid shows no outliers. The tighter one would only tempt the
# fit to give up on rows that a slightly wrong model still needs.
_CLEAR_TIGHTENING = 1.5
# A custom loss is tried on this many rows together, and on a few of them alone.
_PROBED_ROWS = 500
_PROBED_ALONE = 8


def suitable_loss(loss: Loss | None, labelled: bool, response: str = "the response") -> Loss:
    """Return the loss, or the default one, for labels or for numbers."""
    if loss is None:
        return ZeroOne() if labelled else ClippedSquared()
    if _check_loss(loss)._for_labels is (not labelled):
        kind, example = ("labels", "Brier()") if labelled else ("numbers", "ClippedSquared()")
        raise PacBayesError(
            f"The loss {loss!r} does not suit {response}, which holds {kind}. Use one such as "
            f"pb.losses.{example}."
        )
    return loss


def checked_loss(ensemble: Ensemble, loss: Loss | None, with_rows: bool = True) -> Loss:
    """Return the loss to certify, once it is known to suit the response."""
    labelled = ensemble.outcome.labels is not None
    if loss is None and not (ensemble.predicts_means or labelled):
        return LogScore()
    loss = suitable_loss(loss, labelled, f"the response {ensemble.outcome.name!r}")
    if ensemble.outcome.values and not loss._reads_density:
        raise PacBayesError(
            f"The loss {loss!r} scores one number, but each row of the response has "
            f"{ensemble.outcome.width}. Use pb.losses.LogScore(), or name one observed variable, "
            "as in pb.ModelClass(model, response=...)."
        )
    if with_rows:
        loss._check_response(ensemble.y)
    if isinstance(loss, Custom):
        _check_custom(loss, ensemble.y[:_PROBED_ROWS], ensemble.outcome.width, labelled)
    return loss


def _check_custom(loss: Custom, response: np.ndarray, width: int, labelled: bool) -> None:
    """Try the function now, and make sure that it looks at one row at a time."""
    rng = np.random.default_rng(0)
    if labelled:
        prediction = rng.dirichlet(np.ones(max(2, width)), (2, len(response)))
        prediction = prediction if width > 1 else prediction[..., 1]
    else:
        prediction = response + response.std() * rng.normal(0, 0.3, (2, len(response)))
    together = loss._of_draws(prediction, response)
    for row in rng.integers(len(response), size=_PROBED_ALONE):
        alone = loss._of_draws(prediction[:1, [row]], response[[row]])
        if not np.allclose(alone, together[0, row], rtol=1e-9, equal_nan=True):
            raise PacBayesError(
                f"{loss!r} gives a row another loss when it is alone. It must treat each element "
                "separately, without means or scales of its arguments."
            )


def size_for(average: Average, loss: Loss, rows: ByClass | None = None) -> float:
    """Return an automatic loss's size before it is rounded.

    A scale is three robust standard deviations of the residuals, and a top a high density.
    """
    if isinstance(loss, LogScore):
        rows = some_rows(average.ensemble.rows)
        found = [s.predictor.log_density(t, rows[s.name]) for s, t in some_draws(average)]
        log_densities = np.fmax(np.concatenate(found), -_LN_MAX).clip(max=_LN_MAX)
        low, high = np.quantile(log_densities, [_LOW_DENSITIES, _BELOW_TOP])
        return float(np.exp(min(high, low + _LOW_DEPTH * loss.span)))
    sizes = np.abs(residual_sample(average, rows))
    sizes = sizes[np.isfinite(sizes)]
    spread = (NORMAL_MAD * np.median(sizes) or sizes.mean()) if len(sizes) else 1.0
    y = average.ensemble.y
    least = _NARROWEST * robust_spread(y) if (y % 1).any() else min(_FEWEST_COUNTS, np.ptp(y))
    return max(_CLIPPED_AT * float(spread), least)


def scaled_to(average: Average, loss: Loss, rows: ByClass | None = None) -> Loss:
    """Fill in an automatic size."""
    if isinstance(loss, _Automatic) and loss._needs_scale:
        return loss._near(size_for(average, loss, rows))
    return loss


def likelihood_guide(ensemble: Ensemble) -> Average:
    """Preview the likelihood's fit without the responses that would spoil it.

    The samplers start from their latest preview, so this also leads them to a loss's posterior.
    """

    def on(rows: np.ndarray) -> Average:
        return preview(ensemble, Tempering(1.0, None, None if rows.all() else 1.0 * rows))

    if not ensemble.predicts_means:
        return preview(ensemble, Tempering(1.0))
    return on(trusted_rows(ensemble.y, lambda rows: on(rows).mean(ensemble.rows)))


def _untied_rows(ensemble: Ensemble) -> ByClass:
    """Leave out a response that very many rows share, such as a count of zero.

    A constant fits those rows exactly, so their residuals would tighten the scale without end.
    """
    y = ensemble.y
    values, counts = np.unique(y, return_counts=True)
    if not _MANY_TIES * len(y) <= counts.max() < len(y):
        return ensemble.rows
    return take(ensemble.rows, y != values[counts.argmax()])


def scaled_on_previews(ensemble: Ensemble, loss: Loss, from_loss: bool) -> Loss:
    """Fill in an automatic scale before the fit is drawn.

    Outliers drag the likelihood's fit and inflate its residuals. So the scale of a loss that is
    learned from is tightened for as long as fits under the loss itself leave smaller ones.
    """
    if not from_loss:
        return scaled_to(preview(ensemble, Tempering(1.0)), loss) if loss._needs_scale else loss
    if not loss._needs_scale:
        if ensemble.outcome.labels is None and distances(ensemble.y.ravel()).max() > FAR:
            likelihood_guide(ensemble)
        return loss
    if loss._reads_density:
        return scaled_to(likelihood_guide(ensemble), loss)
    rows = _untied_rows(ensemble)
    first = scaled_to(likelihood_guide(ensemble), loss, rows)
    assert isinstance(first, _Clipped)
    best = first
    for _ in range(_MOST_TIGHTENINGS):
        trial = scaled_to(preview(ensemble, Tempering(NATURAL_RATE, best)), loss, rows)
        assert isinstance(trial, _Clipped)
        if trial._size >= best._size:
            break
        best = trial
    return best if _CLEAR_TIGHTENING * best._size < first._size else first
