"""The linear learners on features that nobody scaled."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import conjugate, predictions

FOLDER = Path(__file__).parents[1] / "fixtures"
SQUARED = pb.losses.ClippedSquared(3)
COLUMNS = {
    "area": lambda rng, n: rng.uniform(600, 2000, n),
    "year": lambda rng, n: rng.integers(1990, 2020, n),
    "skewed": lambda rng, n: rng.lognormal(5, 1.5, n),
    "tiny": lambda rng, n: rng.normal(0, 1e-4, n),
    "narrow": lambda rng, n: rng.normal(3, 0.02, n),
    "rare": lambda rng, n: 5000.0 * (rng.random(n) < 0.1),
}


def stream(n, column="area"):
    """The noise has sd 0.5, and each feature an effect with sd 0.7."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.normal(size=n), "raw": COLUMNS[column](rng, n)})
    return x, (0.7 * (x - x.mean()) / x.std()).sum(axis=1).to_numpy() + rng.normal(0, 0.5, n)


def disintegrated(**options):
    return pb.OnlineDisintegrated(random_seed=1, **options)


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("make", [disintegrated, pb.OnlineGradientDescent])
@pytest.mark.parametrize(
    ("loss", "level", "unit"), [(SQUARED, 0, 1), (pb.losses.ClippedAbsolute(3e4), 3e5, 1e4)]
)
def test_raw_columns_are_learned(make, column, loss, level, unit):
    x, y = stream(700, column)
    y = level + unit * y
    learner = make(loss=loss)
    learner.learn_many(x[:500], y[:500])
    errors = predictions(learner, x[500:], y[500:]) - y[500:]
    assert np.sqrt(np.mean(errors**2)) < 0.65 * unit
    assert learner.coefficients["raw"] == pytest.approx(0.7 * unit / x["raw"].std(), rel=0.35)


@pytest.mark.parametrize("make", [disintegrated, pb.OnlineGradientDescent])
def test_the_bound_counts_the_predictions_made_and_survives_saving(make, tmp_path):
    x, y = stream(60)
    learner = make(loss=SQUARED)
    made = predictions(learner, x, y)
    assert np.abs(made - y).max() < 5
    assert learner.certificate.empirical_risk == pytest.approx(SQUARED(made, y).mean())
    stopped = make(loss=SQUARED)
    stopped.learn_many(x[:20], y[:20])
    stopped.save(tmp_path / "learner.nc")
    resumed = type(stopped).load(tmp_path / "learner.nc")
    resumed.learn_many(x[20:], y[20:])
    pd.testing.assert_series_equal(resumed.coefficients, learner.coefficients)


@pytest.mark.parametrize("objective", ["pointwise", "renyi"])
def test_the_training_bound_holds_on_raw_features_thanks_to_its_complexity(objective):
    rng = np.random.default_rng(0)
    for seed in range(5):
        learner = pb.OnlineDisintegrated(
            loss=pb.losses.ZeroOne(), objective=objective, learning_rate=400, random_seed=seed
        )
        learner.learn_many(rng.uniform(600, 2000, (200, 30)), rng.integers(2, size=200))
        certificate = learner.training_certificate
        assert certificate.empirical_risk < 0.2  # while on coin flips every true risk is 0.5
        assert certificate.risk_bound >= 0.5


def test_the_complexity_is_the_divergence_in_the_units_of_earlier_rows():
    x, y = stream(41)
    learner = disintegrated(loss=SQUARED, objective="renyi")
    learner.learn_many(x[:40], y[:40])
    before = learner.coefficients
    paid = learner.training_certificate.kl
    learner.learn_many(x[40:], y[40:])
    level, a, raw = learner.coefficients - before
    past = x["raw"][:40]
    move = np.array([level + raw * past.mean(), a, raw * past.std(ddof=0)])
    assert learner.training_certificate.kl - paid == pytest.approx(move @ move / (2 * 0.05**2))


def test_labels_are_learned_from_a_raw_column():
    x, y = stream(600)
    learner = disintegrated(loss=pb.losses.Hinge())
    best = np.arctan(0.5) / np.pi  # how often noise of sd 0.5 turns the sign of a standard normal
    assert np.mean(predictions(learner, x, 1 * (y > 0))[300:] != (y > 0)[300:]) < best + 0.07


@pytest.mark.parametrize(
    ("kind", "prediction", "risk"),
    [
        (pb.OnlineDisintegrated, -60.322916077364184, 0.9833465548461102),
        (pb.OnlineGradientDescent, -1.699697110014859, 0.2903592302032767),
    ],
)
def test_learners_of_format_1_keep_to_raw_features(kind, prediction, risk, tmp_path):
    """The files hold the first 20 of these rows. The figures are those of the code that saved."""
    x, y = stream(60)
    name = "disintegrated" if kind is pb.OnlineDisintegrated else "descent"
    kind.load(FOLDER / f"raw-{name}-v1.nc").save(tmp_path / "again.nc")
    learner = kind.load(tmp_path / "again.nc")
    learner.learn_many(x[20:], y[20:])
    assert learner.predict_one({"a": 1.0, "raw": 1000.0}) == pytest.approx(prediction)
    assert learner.certificate.empirical_risk == pytest.approx(risk)
    assert learner.regret(x, y)["loss"] == pytest.approx(60 * risk)


def test_learners_that_cannot_standardise_say_so():
    x, y = stream(40)
    with pytest.warns(pb.PacBayesWarning, match="features 'raw' are too large"):
        pb.OnlineGradientDescent(loss=SQUARED, radius=5).learn_many(x, y)
    model = conjugate(x.to_numpy(), y)
    with pytest.warns(pb.PacBayesWarning, match="Scale large predictors"):
        pb.OnlineDisintegrated(model, loss=SQUARED, random_seed=1).learn_many(
            {"x": x.to_numpy()}, y
        )
    scaled = x.to_numpy() / [1, 1000]
    model = conjugate(scaled, y)
    pb.OnlineDisintegrated(model, loss=SQUARED, random_seed=1).learn_many({"x": scaled}, y)


def test_the_published_bound_is_looser_than_hoeffdings():
    found = {}
    for name in ("haddouche-guedj", "hoeffding"):
        learner = pb.OnlineGradientDescent(loss=SQUARED, bound=name)
        learner.learn_many(*stream(300))
        found[name] = learner.certificate.risk_bound
    assert found["haddouche-guedj"] > found["hoeffding"]
