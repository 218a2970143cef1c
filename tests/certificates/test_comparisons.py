"""Hold-out bounds under another loss, and on the difference of two fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc.losses import Brier, ClippedAbsolute, ClippedSquared, Custom, LogScore, Squared
from tests.helpers.certificates import said
from tests.helpers.formulas import table
from tests.helpers.models import TINY, tolerate_warnings
from tests.helpers.series import autoregression

pytestmark = tolerate_warnings
FRESH = table(300, 2, seed=9)
COSTS = Custom(lambda p, y: np.where(y == 1, 5 * (p <= 1 / 6), p > 1 / 6), 5)


@pytest.fixture(scope="module")
def pair():
    return [pb.bma(own, table(80, 2), **TINY) for own in ("y ~ x0 + x1", "y ~ x1")]


@pytest.fixture(scope="module")
def series():
    rows = autoregression(140, 0.8, np.random.default_rng(0))
    fits = [pb.bma(own, rows[:40], order="t", **TINY) for own in ("y ~ previous", "y ~ 1")]
    return fits, rows[40:]


def labelled(n, seed):
    return table(n, 2, seed).assign(y=lambda rows: 1 * (rows["y"] > 2))


def losses(fit, rows, loss, column="mean"):
    return loss(fit.predict(rows)[column], rows["y"])


def test_another_loss_scores_the_predictions_that_predict_makes():
    rows, fresh = (own.assign(y=own["y"].clip(0, 2)) for own in (table(80, 2), FRESH))
    fit, loss = pb.bma("y ~ .", rows, loss=Squared(0, 2), **TINY), ClippedAbsolute(3)
    for column in ("mean", "median"):
        found = fit.certify(fresh, predictor=column, loss=loss)
        assert found.empirical_risk == pytest.approx(losses(fit, fresh, loss, column).mean())
    as_own = fit.certify(fresh, loss=ClippedSquared(2)).empirical_risk
    assert as_own == pytest.approx(fit.risk(fresh))


@pytest.mark.parametrize("is_first", [True, False])
def test_responses_that_tie_are_no_copies_beside_a_fit_that_can_tell(is_first):
    rows = table(400, 2).assign(
        y=lambda own: own["y"].round(2).where(own.index % 3 > 0, own["y"].round())
    )
    fits = [pb.bma(own, rows[:200], **TINY) for own in ("y ~ x0 + x1", "y ~ 1")]
    ours, theirs = fits if is_first else fits[::-1]
    found = ours.certify(rows[200:], predictor="mean", against=theirs)
    assert (found.n, found.informative) == (200, is_first)
    assert found.empirical_risk == pytest.approx(found.risks[0] - found.risks[1])
    with pytest.raises(pb.PacBayesError, match="training rows"):
        ours.certify(rows[150:], against=theirs)


def test_the_certified_column_is_that_of_the_fits_own_loss():
    fit = pb.bma("y ~ .", table(12, 2), loss=ClippedSquared(0.5), **TINY)
    predicted, loss = fit.predict(FRESH), ClippedSquared(9)
    assert not np.allclose(predicted["certified"], predicted["mean"])
    found = fit.certify(FRESH, predictor="certified", loss=loss)
    assert found.empirical_risk == pytest.approx(loss(predicted["certified"], FRESH["y"]).mean())
    assert found.prediction_cap == 9
    for bare in (fit.certify(FRESH, loss=loss), fit.certify(FRESH, against="constant")):
        assert bare.prediction_bound is bare.prediction_cap is None
        assert "`certified`" not in said(bare)
    assert "nearer end" in said(fit.certify(FRESH, loss=Squared(-20, 20)))


@pytest.mark.parametrize("loss", [ClippedAbsolute(), LogScore()])
def test_an_automatic_size_does_not_come_from_the_fresh_rows(pair, loss):
    near, far = (pair[0].certify(FRESH.assign(y=FRESH["y"] * k), loss=loss) for k in (1, 9))
    assert near.loss == far.loss
    assert near.kl == 0


def test_a_size_that_a_third_fit_chose_is_paid_for(pair):
    chosen = pb.bma("y ~ 1", FRESH.assign(y=2 * FRESH["y"]), **TINY).loss
    paid, typed = (pair[0].certify(FRESH, loss=x) for x in (chosen, ClippedSquared(chosen.scale)))
    assert paid.kl == pytest.approx(np.log(257))
    assert paid.risk_bound > typed.risk_bound


def test_the_label_is_scored_as_a_certain_prediction():
    fit = pb.bma(pb.Subsets("y ~ .", family="binomial"), labelled(80, 0), **TINY)
    fresh = labelled(300, 1)
    for loss in (COSTS, Brier()):
        found = fit.certify(fresh, predictor="label", loss=loss)
        assert found.empirical_risk == pytest.approx(losses(fit, fresh, loss, "label").mean())
    gain = fit.certify(fresh, predictor="label", loss=COSTS, against="constant")
    assert gain.risks[1] == pytest.approx((fresh["y"] == 0).mean() / 5)  # it flags all


def test_a_gain_is_proven_and_said(pair):
    fit, other = pair
    found = fit.certify(FRESH, predictor="mean", against=other)
    measured = losses(fit, FRESH, fit.loss) - losses(other, FRESH, fit.loss)
    assert found.empirical_risk == pytest.approx(measured.mean())
    assert found.empirical_risk < found.risk_bound < 0
    assert found.informative
    assert "below that of the other fit" in said(found)
    assert "a gain is proven" in said(found)
    reverse = other.certify(FRESH, predictor="mean", against=fit)
    assert not reverse.informative
    assert "above that of the other fit" in said(reverse)
    assert "no gain is proven" in said(reverse)
    assert fit.certify(FRESH, against="constant").risk_bound < 0


def test_shared_noise_cancels(pair):
    """No bet can get below ln(1/δ)/n, and one for coin flips would give 0.14."""
    found = pair[0].certify(FRESH, against=pair[0])
    assert np.log(20) / 300 < found.risk_bound < 1.5 * np.log(20) / 300


def test_the_rows_must_be_fresh_to_both(pair):
    knowing = pb.bma("y ~ x1", FRESH[:100], **TINY)
    for fit, other in [(pair[0], knowing), (knowing, pair[0])]:
        with pytest.raises(pb.PacBayesError, match="training rows or copies"):
            fit.certify(FRESH, against=other)
        assert fit.certify(FRESH[100:], against=other).n == 200


@pytest.mark.slow
def test_what_cannot_be_compared(pair, series):
    rows = table(80, 2)
    classifier = pb.bma(pb.Subsets("y ~ .", family="binomial"), labelled(80, 0), **TINY)
    for options, message in [
        ({"against": pb.bma("x0 ~ x1", rows, **TINY)}, "different responses"),
        ({"against": classifier}, "needs one response"),
        ({"against": series[0][0]}, "Only one of the two"),
        ({"against": "mean"}, "a Fit or 'constant'"),
        ({"against": "constant", "loss": LogScore()}, "a constant has none"),
        ({"against": pb.rbm("y ~ x0", rows, **TINY), "loss": LogScore()}, "learned from a loss"),
        ({"loss": Brier()}, "does not suit"),
        ({"loss": Squared(0, 1)}, "outside the range"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            pair[0].certify(FRESH, **options)


def test_a_probability_is_not_compared_with_a_density():
    rows, fresh = (own.assign(y=own["y"].abs().round()) for own in (table(80, 2), FRESH))
    counts = pb.bma(pb.Subsets("y ~ x0", family="poisson"), rows, **TINY)
    with pytest.raises(pb.PacBayesError, match="where the other has a density"):
        counts.certify(fresh, against=pb.bma("y ~ x0", rows, **TINY))


def test_the_groups_of_either_fit_count(pair):
    grouped = pb.bma("y ~ x1", table(80, 2).assign(g=np.arange(80) % 20), groups="g", **TINY)
    fresh = FRESH.assign(g=100 + np.arange(300) ** 2 % 59)
    found = pair[0].certify(fresh, predictor="mean", against=grouped)
    gaps = pd.Series(losses(pair[0], fresh, found.loss) - losses(grouped, fresh, found.loss))
    assert (found.n, found.units) == (fresh["g"].nunique(), "groups")
    assert found.empirical_risk == pytest.approx(gaps.groupby(fresh["g"]).mean().mean())
    with pytest.raises(pb.PacBayesError, match="has learned from the groups"):
        pair[0].certify(fresh.assign(g=fresh["g"] - 100), against=grouped)


def test_a_row_that_either_fit_drops_is_left_out_for_both(pair):
    dropping = pb.bma(pb.Subsets("y ~ x0", missing="drop"), table(80, 2), **TINY)
    fresh = FRESH.assign(x0=FRESH["x0"].mask(FRESH.index < 7))
    assert pair[1].certify(fresh, against=dropping).n == 293


def test_forecasts_are_compared_step_by_step(series):
    (fit, other), later = series
    loss = ClippedAbsolute(4)
    alone = fit.certify(later, loss=loss)
    assert alone.empirical_risk == pytest.approx(losses(fit, later, loss).mean())
    found = fit.certify(later, loss=loss, against=other)
    assert found.empirical_risk == pytest.approx(
        alone.empirical_risk - losses(other, later, loss).mean()
    )
    assert "these 100 later steps" in said(found)
    assert "gain is proven" in said(found)
    constant = fit.certify(later, loss=loss, against="constant")
    assert constant.empirical_risk == pytest.approx(found.empirical_risk, abs=0.05)


def assert_covers_unlike_its_twin(bounds, truths, delta):
    """The twin forgets to double the bound on (1 + difference)/2."""
    allowed = stats.binom.isf(0.001, len(bounds), delta)
    assert np.sum(np.array(bounds) < truths) <= allowed < np.sum(np.array(bounds) / 2 < truths)


@pytest.mark.slow
def test_the_bound_on_a_difference_covers(pair):
    better, worse = pair
    everyone = table(200_000, 2, seed=1)
    means = (own.predict(everyone, None)["mean"] for own in (worse, better))
    truth = np.subtract(*(worse.loss(own, everyone["y"]).mean() for own in means))
    bounds = [
        worse.certify(table(300, 2, seed), 0.2, "mean", against=better, groups="rows").risk_bound
        for seed in range(10, 110)
    ]
    assert_covers_unlike_its_twin(bounds, truth, 0.2)


@pytest.mark.slow
def test_the_forward_bound_on_a_difference_covers(series):
    (better, worse), _ = series
    loss, noise = ClippedSquared(4), stats.norm.ppf((np.arange(200) + 0.5) / 200)[:, None]
    bounds, truths = [], []
    for seed in range(1, 61):
        later = autoregression(400, 0.8, np.random.default_rng(seed))
        later = later.assign(t=later["t"] + 100)
        bounds.append(worse.certify(later, 0.2, loss=loss, against=better).risk_bound)
        means = (own.predict(later, None)["mean"].to_numpy() for own in (worse, better))
        possible = later["truth"].to_numpy() + noise
        truths.append(np.subtract(*(loss(own[None], possible).mean() for own in means)))
    assert_covers_unlike_its_twin(bounds, truths, 0.2)
