"""Choosing and checking the loss."""

import numpy as np

from pacbayes_pymc.averaging.average import Average, ByClass, Ensemble, any_of, take
from pacbayes_pymc.core.protocols import Tempering
from pacbayes_pymc.core.weights import resample
from pacbayes_pymc.data.outliers import FAR, NORMAL_MAD, distances, robust_spread, trusted_rows
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import ClippedSquared, Custom, Loss, ZeroOne, _check_loss, _Clipped

# At this rate a loss that is clipped at three standard deviations weighs a row about as the
# Gaussian likelihood does.
NATURAL_RATE = 4.0
# From about this share of the rows on, one value of the response decides the median residual.
_MANY_TIES = 0.4


def checked_loss(ensemble: Ensemble, loss: Loss | None, with_rows: bool = True) -> Loss:
    """Return the loss to certify, once it is known to suit the response."""
    labelled = ensemble.outcome.labels is not None
    if loss is None:
        return ZeroOne() if labelled else ClippedSquared()
    if _check_loss(loss)._for_labels is (not labelled):
        kind, example = ("labels", "Brier()") if labelled else ("numbers", "ClippedSquared()")
        raise PacBayesError(
            f"The loss {loss!r} does not suit the response {ensemble.outcome.name!r}, which holds "
            f"{kind}. Use one such as pb.losses.{example}."
        )
    response = ensemble.first.rows.y
    if with_rows:
        loss._check_response(response)
    if isinstance(loss, Custom):
        _check_custom(loss, response[:500], ensemble.outcome.width, labelled)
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
    for row in rng.integers(len(response), size=8):
        alone = loss._of_draws(prediction[:1, [row]], response[[row]])
        if not np.allclose(alone, together[0, row], rtol=1e-9, equal_nan=True):
            raise PacBayesError(
                f"{loss!r} gives a row another loss when it is alone. It must treat each element "
                "separately, without means or scales of its arguments."
            )


def some_rows(rows: ByClass, most: int) -> ByClass:
    """Return the rows, or a fixed random choice of `most` of them."""
    n = len(any_of(rows))
    if n <= most:
        return rows
    return take(rows, np.sort(np.random.default_rng(0).choice(n, most, replace=False)))


def residual_sample(average: Average, rows: ByClass | None = None) -> np.ndarray:
    """Return the residuals of some draws on some rows.

    A draw's residuals, unlike those of the mean, do not shrink as the classes grow more flexible.
    """
    rng = np.random.default_rng(0)
    rows = some_rows(rows or average.ensemble.rows, 4000)
    picked = np.bincount(
        resample(average.draw_weights, 200, rng), minlength=len(average.draw_weights)
    )
    parts, start = [], 0
    for share in average.shares:
        counts, start = picked[start : start + len(share.theta)], start + len(share.theta)
        if counts.any():
            theta = np.repeat(share.theta, counts, axis=0)
            parts.append(rows[share.name].y - share.candidate.predict(theta, rows[share.name]))
    return np.concatenate(parts)


def scaled_to(average: Average, loss: Loss, rows: ByClass | None = None) -> Loss:
    """Fill in an automatic scale: three robust standard deviations of the residuals."""
    if not (isinstance(loss, _Clipped) and loss._needs_scale):
        return loss
    sizes = np.abs(residual_sample(average, rows))
    sizes = sizes[np.isfinite(sizes)]
    spread = (NORMAL_MAD * np.median(sizes) or sizes.mean()) if len(sizes) else 1.0
    # A scale near the rounding error would make the loss a needle that nothing can pay for.
    return loss._near(max(3 * float(spread), 1e-9 * robust_spread(average.ensemble.first.rows.y)))


def likelihood_guide(ensemble: Ensemble, weights: np.ndarray | None = None) -> Average:
    """Preview the likelihood's fit without the responses that would spoil it.

    The samplers start from their latest preview, so this also leads them to a loss's posterior.
    """

    def preview(rows: np.ndarray) -> Average:
        own = weights if rows.all() else rows * (1.0 if weights is None else weights)
        return ensemble.preview(Tempering(1.0, None, own))

    return preview(
        trusted_rows(ensemble.first.rows.y, lambda rows: preview(rows).mean(ensemble.rows))
    )


def _untied_rows(ensemble: Ensemble) -> ByClass:
    """Leave out a response that very many rows share, such as a count of zero.

    A constant fits those rows exactly, so their residuals would tighten the scale without end.
    """
    y = ensemble.first.rows.y
    values, counts = np.unique(y, return_counts=True)
    if not _MANY_TIES * len(y) <= counts.max() < len(y):
        return ensemble.rows
    return take(ensemble.rows, y != values[counts.argmax()])


def scaled_for_learning(ensemble: Ensemble, loss: Loss, weights: np.ndarray | None = None) -> Loss:
    """Fill in the automatic scale of a loss that is learned from.

    Outliers drag the likelihood's fit and inflate its residuals. So the scale is tightened for as
    long as fits under the loss itself leave smaller ones.
    """
    if not loss._needs_scale:
        if ensemble.outcome.labels is None and distances(ensemble.first.rows.y).max() > FAR:
            likelihood_guide(ensemble, weights)
        return loss
    rows = _untied_rows(ensemble)
    best = scaled_to(likelihood_guide(ensemble, weights), loss, rows)
    for _ in range(8):
        trial = scaled_to(ensemble.preview(Tempering(NATURAL_RATE, best, weights)), loss, rows)
        if trial.scale >= best.scale:  # type: ignore[attr-defined]
            break
        best = trial
    return best
