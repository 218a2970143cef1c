import numpy as np
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.solvers import solver
from tests.helpers.certificates import without_kl
from tests.helpers.formulas import table, with_factor
from tests.helpers.models import DEFAULT, QUICK, tolerate_warnings


@tolerate_warnings
def test_coin_flips_with_more_predictors_than_rows():
    data = table(40, 45).assign(y=np.random.default_rng(5).integers(2, size=40))
    subsets = pb.Subsets("y ~ .", family="binomial")
    certificate = pb.fit(subsets, data, learning_rate=4, **QUICK).certificate
    assert without_kl(certificate) < 0.5 < certificate.risk_bound


@pytest.mark.parametrize("engine", ["enumerated", "searched", "jumps"])
@pytest.mark.parametrize("formula", ["y ~ x1 + g", "y ~ scale(x0) + poly(x1, 2)"])
def test_prior_masses_integrate_a_test_function(engine, formula, monkeypatch):
    """Masses must average f as plain draws from the reference do, in the pilot's raw units."""
    if engine == "searched":
        monkeypatch.setattr(solver, "enumerates", lambda problem, final: False)
    data = with_factor(30).assign(x1=lambda d: 7 + 50 * d["x1"], y=lambda d: 3 * d["y"])
    options = {"learning_rate": 0.12}
    if engine == "jumps":
        options = {"temper": "loss", "loss": pb.losses.ClippedSquared(12), "learning_rate": 0.6}
    counts = [3000] if engine == "jumps" else range(1500, 1505)  # other draws, from one pilot
    fits = [pb.fit(formula, data, draws=count, **DEFAULT, **options)._average for count in counts]
    own, draws = fits[0].ensemble.first, [fit.posteriors["model"].draws for fit in fits]
    y, rng = data["y"].to_numpy(), np.random.default_rng(0)
    pilot = fits[0].ensemble.split.scaling_rows

    def f(predictions):
        return np.exp(-np.square(predictions - y).mean(axis=1) / 6)

    if "g" in formula:
        raw, owners = np.column_stack([data["x1"], data["g"] == "b", data["g"] == "c"]), [0, 1, 1]
    else:
        powers = np.vander(data["x1"], 3, increasing=True)
        raw = np.column_stack(
            [data["x0"], (powers @ np.linalg.inv(np.linalg.qr(powers[pilot]).R))[:, 1:]]
        )
        owners = [0, 1, 1]
    blind = np.ptp(raw[pilot], axis=0) == 0
    spread = np.where(blind, 1, raw[pilot].std(axis=0))
    z, size = (raw - raw[pilot].mean(axis=0)) / spread, 1_000_000
    included = (rng.random((size, 2)) < rng.random((size, 1)))[:, owners]
    slopes = included * 0.5 * rng.standard_cauchy((size, 1)) * rng.normal(size=(size, 3))
    logs = np.minimum(3 * rng.standard_cauchy((size, 3)), 50)
    slopes = np.where(blind, included * np.exp(logs) * rng.choice([-1, 1], (size, 3)), slopes)
    blocks = zip(np.split(rng.standard_cauchy((size, 1)), 500), np.split(slopes, 500), strict=True)
    plain = np.mean([f(y[pilot].mean() + y[pilot].std() * (a + b @ z.T)) for a, b in blocks])
    ours = np.median(
        [np.exp(x.log_masses) @ f(own.predictor.predict(x.theta, own.rows)) for x in draws]
    )
    # An unbiased estimate with a long upper tail usually falls short, which is the safe side.
    assert (0.75 if engine == "jumps" else 0.85) < ours / plain < 1.12


def test_reference_ignores_every_row_outside_the_pilot():
    data = table()
    ensemble = pb.bma("y ~ .", data, **QUICK)._average.ensemble
    changed = data.mask(np.tile(ensemble.split.certified[:, None], 5), 9 * data + 4)
    second = pb.bma("y ~ .", changed, **QUICK)._average.ensemble
    raw, found = np.array([0.3, 1.0, 0, -2.0, 0]), []
    for engine in (ensemble.engines["model"], second.engines["model"]):
        means, spreads = engine.design.means, engine.design.spreads
        standardised = np.r_[raw[0] + raw[1:] @ means, raw[1:] * spreads]
        found.append(
            engine.priors.reference.log_density(standardised[None]) + np.log(spreads[[0, 2]]).sum()
        )
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("y ~ bs(x0, df=4)", "learns more"),
        ("y ~ scale(x0):scale(x1)", "learns more"),
        ("y ~ I(x0 - x0.mean())", "from other rows"),
        ("y ~ np.cumsum(x0)", "from other rows"),
        ("scale(y) ~ x0", "response is scaled"),
        ("y ~ scale(x0) * center(x1)", None),
        ("y ~ center(x0) + poly(x1, 2)", None),
        ("y ~ bs(x0, knots=[0], lower_bound=-9, upper_bound=9)", None),
        ("np.log(y + 9) ~ np.exp(x0) + I(x1 > 0)", None),
    ],
)
def test_transforms_that_learn(formula, reason):
    fit = pb.bma(formula, table(80), **QUICK)
    assert (fit.certificate is None) == (reason is not None)
    assert reason is None or reason in " ".join(fit.summary().split())
