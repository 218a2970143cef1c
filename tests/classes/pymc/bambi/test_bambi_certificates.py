"""Certificates under Bambi's default priors, which know the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.special import logsumexp

import pacbayes_pymc as pb
from pacbayes_pymc.averaging.ensemble import bind
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.classes.pymc.bambi.references import BambiReferences
from pacbayes_pymc.classes.pymc.bambi.units import ChangeOfUnits
from pacbayes_pymc.engines.annealer import AnnealedDraws
from tests.helpers.bambi_models import FRESH, SMALL, TRAIN, rows
from tests.helpers.certificates import with_kl_set_to_zero
from tests.helpers.models import tolerate_warnings

pytestmark = [pytest.mark.slow, tolerate_warnings, pytest.mark.usefixtures("any_draws")]

OTHER = rows(80, 5).assign(x=lambda own: 3 * own.x - 4, y=lambda own: 2 * own.y + 7)


def bound_to(model, table=None, **options):
    return bind(specifications(model), table, **options)


def replaced(kept):
    """Return the training rows, with others in the place of all that are not kept."""
    other = OTHER.set_axis(TRAIN.index)
    return pd.concat([TRAIN[kept], other[~kept]]).loc[TRAIN.index]


def candidates(fit):
    return {own.name: own for own in fit._certification.certifier.candidates}


def log_density(fit, candidate, x, raw):
    """Return a reference's density of the intercept at x = 0, the slope of x, and the rest."""
    binding = fit._certification.average.ensemble.first.data.binding
    labels = list(binding.parameters.labels)
    places = [labels.index("Intercept_centered"), labels.index("scale(x)")]
    theta = np.empty_like(raw)
    theta[:, places] = raw[:, :2] @ [[1, 0], [np.mean(x), np.std(x)]]
    theta[:, np.setdiff1d(range(len(labels)), places)] = raw[:, 2:]
    prior = binding.factors.log_density(labels, theta) + np.log(np.std(x))
    return candidate.references["model"].log_masses(AnnealedDraws.equal(theta, prior, rough=theta))


def references_under_other_rows(bmb, name, **options):
    """Yield one reference twice: as a density of raw coefficients, and in its own units."""
    table = TRAIN
    for _ in range(2):
        fit = pb.fit(bmb.Model("y ~ scale(x) + (1 | g)", table), **SMALL, **options)
        candidate = candidates(fit)[name]
        points = np.random.default_rng(0).normal([0.5, 1, *[0] * 6], 0.3, (50, 8))
        own = candidate.references["model"]
        inner = getattr(own, "first", own).reference
        exact = inner.log_masses(AnnealedDraws.equal(points, np.zeros(50), rough=points))
        state = getattr(own, "first", own).units.other.state
        yield log_density(fit, candidate, table.x, points), (state, list(exact), [*candidate.rows])
        table = replaced(~candidate.rows)


@pytest.mark.parametrize(
    ("name", "options"),
    [("pilot", {"loss": pb.losses.LogScore()}), ("prior", {"reference": "prior"})],
)
def test_the_reference_does_not_change_with_the_certified_rows(bmb, name, options):
    (raw, exact), (other_raw, other_exact) = references_under_other_rows(bmb, name, **options)
    assert exact == other_exact
    # The way from raw coefficients leads through each fit's own units, which round differently.
    np.testing.assert_allclose(raw, other_raw, rtol=1e-10)


def test_twin_a_reference_that_is_scaled_to_all_rows_does(bmb, monkeypatch):
    monkeypatch.setattr(BambiReferences, "_built_on", lambda self, bambi, records: bambi)
    (raw, exact), (other_raw, other_exact) = references_under_other_rows(bmb, "pilot")
    assert exact != other_exact
    assert not np.allclose(raw, other_raw, rtol=1e-3)


@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (["y ~ poly(x, 2) * C(g) + (n | kind)"], "t"),
        (["y ~ center(x)", "sigma ~ scale(x) + kind"], "gaussian"),
        (["grade ~ scale(x) + kind + (1 | g)"], "categorical"),
        (["grade ~ x"], "cumulative"),
        (["passed ~ x"], "bernoulli"),
        (["wins ~ 0 + kind + scale(x) + offset(np.log(n))"], "negativebinomial"),
    ],
)
def test_every_family_is_rebuilt_on_the_uncounted_rows_alone(bmb, formulas, family):
    first = bound_to(bmb.Model(bmb.Formula(*formulas), TRAIN, family=family)).first
    table = replaced(first.provenance.uncertified)
    second = bound_to(bmb.Model(bmb.Formula(*formulas), table, family=family)).first
    assert first.provenance.obstacle is second.provenance.obstacle is None
    ours, theirs = (own.references.scaled.units for own in (first, second))
    assert ours.other.state == theirs.other.state
    # The Jacobian by finite differences.
    theta = np.random.default_rng(0).normal(size=len(ours.own.parameters.labels))
    slopes = ours(theta + np.eye(len(theta))) - ours(theta[None])
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(ours.log_jacobian, abs=1e-8)


@pytest.mark.parametrize("is_twin", [False, True])
def test_masses_are_unbiased_for_the_rebuilt_references(bmb, is_twin, monkeypatch):
    if is_twin:
        monkeypatch.setattr(ChangeOfUnits, "log_jacobian", 0.0)
    table = TRAIN.assign(x=np.exp(TRAIN.x / 2))  # so that some rows have another scale than all
    sigma = 1.5
    model = bmb.Model("y ~ scale(x)", table, priors={"sigma": sigma})
    fit = pb.bma(model, **SMALL | {"draws": 1000})
    found = candidates(fit)
    average = fit._certification.average
    own, draws = average.ensemble.first, average.posteriors["model"].draws
    log_likelihoods = own.predictor.log_likelihood(draws.theta, own.rows).sum(axis=1)
    log_z = {
        name: logsumexp(x.references["model"].log_masses(draws) + log_likelihoods)
        for name, x in found.items()
    }

    known = table[~found["prior"].rows]
    columns = np.c_[np.ones(len(table)), (table.x - known.x.mean()) / np.std(known.x)]
    covariance = (2.5 * np.std(known.y)) ** 2 * columns @ columns.T + sigma**2 * np.eye(len(table))
    exact = scipy.stats.multivariate_normal(cov=covariance).logpdf(table.y - known.y.mean())
    assert (abs(log_z["prior"] - exact) < 0.05) != is_twin

    # The pilot's reference has no closed form, but a mass of 1, and its Z by quadrature.
    steps = np.linspace(-4, 4, 201)
    centre = np.polyfit(table.x, table.y, 1)[::-1]
    grid = np.stack(np.meshgrid(np.sinh(steps), 0.03 * np.sinh(steps)), -1).reshape(-1, 2) + centre
    cells = 0.03 * np.outer(np.cosh(steps), np.cosh(steps)).ravel() * (steps[1] - steps[0]) ** 2
    masses = log_density(fit, found["pilot"], table.x, grid) + np.log(cells)
    assert (abs(logsumexp(masses)) < 0.03) != is_twin
    means = grid[:, :1] + grid[:, 1:] * table.x.to_numpy()
    by_grid = logsumexp(masses + scipy.stats.norm.logpdf(table.y, means, sigma).sum(axis=1))
    assert log_z["pilot"] == pytest.approx(by_grid, abs=0.05)


def test_bounds_cover_the_true_risk_and_a_twin_without_kl_does_not(bmb):
    def sample(size, rng):
        x = rng.normal(size=(size, 10))
        table = pd.DataFrame(100 + x * 10.0 ** np.linspace(-1, 2, 10), columns=list("abcdefghij"))
        return table.assign(y=500 + 20 * (x[:, 0] + rng.normal(size=size)))

    rng = np.random.default_rng(0)
    fresh = sample(3000, rng)
    options = {"delta": 0.2, "loss": pb.losses.ClippedSquared(30), "draws": 50}
    failures = np.zeros(2, int)
    for seed in range(8):
        model = bmb.Model("y ~ scale(a) + " + " + ".join("bcdefghij"), sample(30, rng))
        fit = pb.bma(model, **SMALL | options | {"random_seed": seed})
        bounds = [own.risk_bound for own in (fit.certificate, with_kl_set_to_zero(fit))]
        failures += np.less(bounds, fit.risk(fresh))
    assert failures[0] <= 1 < failures[1]


def test_a_constant_column_takes_more_rows_and_a_rare_level_takes_none(bmb):
    split = bound_to(bmb.Model("y ~ x", TRAIN)).split
    last = ~split.first(79)
    table = TRAIN.assign(
        kind=np.where(last, "rare", TRAIN.kind),
        late=np.where(split.first(20), 0.1, TRAIN.n),
        never=last.astype(float),
        flat=np.where(split.first(10), 0.1, TRAIN.y),
    )

    def provenance(formula, **options):
        return bound_to(bmb.Model(formula, table, **options)).first.provenance

    assert provenance("y ~ C(kind)").uncertified.sum() == 8
    assert provenance("kind ~ x", family="categorical").uncertified.sum() == 8
    assert provenance("I(y > 6) ~ x", family="bernoulli").uncertified.sum() == 8
    assert provenance("flat ~ x").uncertified.sum() == 12
    assert provenance("y ~ scale(late)").uncertified.sum() == 27
    assert "never" in str(provenance("y ~ never").obstacle)
    assert provenance("y ~ C(never)").uncertified.sum() == 8


def test_what_would_be_another_model_gets_no_certificate(bmb):
    def reason(formula, table=TRAIN, **options):
        return str(bound_to(bmb.Model(formula, table, **options)).first.provenance.obstacle)

    assert "another basis" in reason("y ~ bs(x, df=4)")
    for formula in ("scale(x):n", "0 + scale(x)", "x + (scale(x) | g)", "I(scale(x) > 0)"):
        assert "other functions there (centre and scale with fixed" in reason(f"y ~ {formula}")
    # On these rows alone, the missing main effect is in the model.
    assert "other functions" in reason("y ~ m + scale(x):n", TRAIN.assign(m=TRAIN.n))
    assert "another unit" in reason("scale(y) ~ x")
    positive = bmb.Prior("HalfNormal", sigma=5)
    assert "'Intercept' is bounded" in reason("y ~ x", priors={"Intercept": positive})
    assert reason("y ~ x", priors={"x": positive}) == "None"


def test_a_learned_prior_or_a_later_change_gets_no_certificate(bmb):
    model = bmb.Model("y ~ x", TRAIN)
    prior = pb.MixturePrior.from_traces(pb.bma(bmb.Model("y ~ x", FRESH), **SMALL), model)
    assert "a learned prior" in pb.bma(model, prior=prior, **SMALL)._certification.obstacle
    fit = pb.bma(model, **SMALL)
    model.set_priors({"x": bmb.Prior("Normal", mu=1, sigma=0.1)})
    assert "has changed" in fit._certification.obstacle


def test_the_draws_are_those_without_a_certificate(bmb, monkeypatch):
    def draws():
        fit = pb.fit({"a": bmb.Model("y ~ x", TRAIN), "b": "y ~ x + n"}, TRAIN, **SMALL)
        return fit, [own.draws.theta for own in fit._certification.average.posteriors.values()]

    fit, ours = draws()
    assert fit.certificate.informative
    monkeypatch.setattr(BambiReferences, "scaled", "it is turned off")
    fit, theirs = draws()
    assert fit.certificate is None
    assert all(map(np.array_equal, ours, theirs))


def test_other_entry_points_groups_and_copies_of_a_fit(bmb, tmp_path):
    model = bmb.Model("y ~ x + kind", TRAIN)
    fit = pb.bma(model, **SMALL)
    assert pickle.loads(pickle.dumps(fit)).certificate.risk_bound == fit.certificate.risk_bound
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", model).certificate.n == fit.certificate.n
    assert pb.rbm(model, learning_rate=1, **SMALL).certificate.informative
    assert pb.certify(fit.traces["model"], model, **SMALL).certificate.informative
    grouped = pb.bma(model, groups=np.arange(80) // 2, **SMALL).certificate
    assert (grouped.units, grouped.n) in [("groups", 28), ("groups", 35)]
