"""A pilot's reference is a distribution, knows only the pilot rows, and wastes few nats."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc.certificates import pilot
from pacbayes_pymc.classes.subsets.priors.reference import Units
from tests.helpers.formulas import table
from tests.helpers.models import (
    DEFAULT,
    QUICK,
    Exact,
    conjugate,
    curve_data,
    linear_data,
    logistic,
    polynomial,
    tolerate_warnings,
    unknown_noise,
)

pytestmark = tolerate_warnings

FIXED = pb.losses.ClippedSquared(3)
RELEASED = {"bound": "kl", "reference": "prior"}


def certifier(fit):
    return fit._certification.certifier


def all_that_the_pilot_knows(fit):
    own = certifier(fit).pilot
    points = np.random.default_rng(0).normal(size=(5, 9))
    found = [own.class_weights, [own.price(pb.losses.ClippedSquared()._near(3.0))]]
    found.append(own.bet_guess(FIXED, 40, 0.05))
    assert found[-1].sum() == pytest.approx(1)
    for reference in own.references.values():
        if hasattr(reference, "summary"):
            slopes = points[:, : len(reference.summary.design.order)]
            found.append(reference.summary._chances.ravel())
            found.append(reference._given_subset(points[:, -1], slopes, slopes > -1))
        else:
            columns = reference.factors.columns(reference.learned).sum()
            found.append(reference.density.log_density(points[:, :columns]))
    return np.concatenate(found)


def with_other_certified_rows(fit, data):
    others = 7 * curve_data(len(data), seed=5) + 3
    return data.mask(np.tile(certifier(fit).candidates[0].rows[:, None], 2), others)


@pytest.mark.parametrize("case", ["fit", "rbm", "learned prior", "groups"])
def test_the_reference_is_the_same_whatever_the_certified_rows(case, monkeypatch):
    data = curve_data(60)
    classes = {"pymc": polynomial(data), "formula": "y ~ scale(x) + I(x**2)"}
    options = dict(QUICK)
    if case == "learned prior":
        classes["formula"] = "y ~ x + I(x**2)"
        past = [curve_data(30, seed) for seed in (1, 2)]
        options["prior"] = pb.learn_prior(classes, past, splits=1, **DEFAULT)
    if case == "groups":
        options["groups"] = np.arange(60) // 2
    method = pb.rbm if case == "rbm" else pb.fit
    first = method(classes, data, **options)
    changed = with_other_certified_rows(first, data)
    second = method(classes, changed, **options)
    assert len(certifier(first).pilot.references) == 2
    np.testing.assert_array_equal(all_that_the_pilot_knows(first), all_that_the_pilot_knows(second))
    if case == "fit":
        start = pilot.Pilot.__init__
        monkeypatch.setattr(pilot.Pilot, "__init__", lambda own, e, n, p: start(own, e, n + 1, p))
        twins = [
            all_that_the_pilot_knows(method(classes, own, **options)) for own in (data, changed)
        ]
        assert not np.allclose(*twins)


def heavy_grid(centre, width, size):
    """Return quadrature nodes and their lengths, by a Cauchy distribution's quantiles."""
    nodes = stats.cauchy.ppf(np.arange(0.5, size) / size, centre, width)
    return nodes, 1 / (size * stats.cauchy.pdf(nodes, centre, width))


def total_mass(log_density, axes):
    nodes, lengths = (np.array(np.meshgrid(*own)) for own in zip(*axes, strict=True))
    return np.exp(log_density(nodes.reshape(len(axes), -1).T)) @ lengths.prod(axis=0).ravel()


@pytest.mark.parametrize("labelled", [False, True])
def test_a_pymc_reference_integrates_to_one_and_the_masses_follow_it(labelled):
    x, y = linear_data(60, 2)
    fit = pb.bma(logistic(x, y > 0) if labelled else conjugate(x, y), draws=2000, **DEFAULT)
    reference = certifier(fit).pilot.references["model"]
    draws = fit._average.posteriors["model"].draws
    centre, spread = draws.theta.mean(axis=0), draws.theta.std(axis=0)
    axes = [heavy_grid(*own, 400) for own in zip(centre / 2, 3 * spread, strict=True)]
    assert total_mass(reference.density.log_density, axes) == pytest.approx(1, abs=0.005)

    def log_f(theta):
        return -np.square((theta - centre) / spread).sum(axis=1)

    exact = total_mass(lambda theta: reference.density.log_density(theta) + log_f(theta), axes)
    ours, twin = (
        np.exp(masses + log_f(draws.theta)).sum()
        for masses in (reference.log_masses(draws), draws.log_masses)
    )
    assert ours == pytest.approx(exact, rel=0.1)
    assert twin != pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_formulas_reference_integrates_to_one_and_not_without_its_jacobian(family, monkeypatch):
    data = table(70, 2).assign(x1=lambda rows: np.exp(1.5 * rows["x1"]))
    if family == "binomial":
        data["y"] = 1 * (data["y"] + 3 * np.random.default_rng(1).normal(size=70) > 1)
    fit = pb.bma(pb.Subsets("y ~ x0 + x1", family=family), data, **QUICK)
    reference = certifier(fit).pilot.references["model"]
    level, *slopes = fit._average.posteriors["model"].draws.theta[:, :3].mean(axis=0)
    absent = np.zeros(1), np.ones(1)
    choices = [(absent, heavy_grid(slope, 0.7, 40)) for slope in slopes]

    def mass():
        subsets = itertools.product([heavy_grid(level, 0.7, 40)], *choices)
        return sum(total_mass(reference.log_density, axes) for axes in subsets)

    least = 0.85 if family == "binomial" else 0.95  # the grid misses the narrowest stretches
    assert least < mass() < 1.005
    convert = Units.convert
    monkeypatch.setattr(Units, "convert", lambda own, theta: (*convert(own, theta)[:2], 0.0))
    assert not least < mass() < 1.005


def test_the_released_certificate_is_still_there():
    x, y = linear_data(80, 3)
    fit = pb.bma(conjugate(x, y), loss=FIXED, **RELEASED, **DEFAULT)
    c = fit.certificate
    assert (c.n, c.reference) == (80, "prior")
    assert c.kl == pytest.approx(Exact(x, y).kl, abs=0.15)
    assert c.risk_bound == pb.bounds.kl(c.empirical_risk, c.kl, 80)
    default = pb.bma(conjugate(x, y), loss=FIXED, **DEFAULT)
    assert default.certificate.risk_bound < 0.85 * c.risk_bound
    pd.testing.assert_frame_equal(default.predict(), fit.predict())


def test_the_two_references_share_delta():
    x, y = linear_data(60, 3)
    fit = pb.bma(conjugate(x, y), loss=FIXED, **QUICK)
    bases = certifier(fit).candidates
    assert sum(basis.delta_share for basis in bases) == 1
    (used,) = (basis for basis in bases if basis.name == fit.certificate.reference)
    assert fit.certificate.n == used.rows.sum()
    assert fit.certificate.kl == pytest.approx(used.kl(fit._average) - np.log(used.delta_share))


def test_the_prices_of_all_scales_are_a_distribution():
    own = certifier(pb.bma("y ~ x", curve_data(60), **QUICK)).pilot
    scales = 10 ** (np.arange(-128, 129) / 8)
    prices = np.array([own.price(pb.losses.ClippedSquared()._near(size)) for size in scales])
    assert np.exp(-prices).sum() == pytest.approx(1)
    assert prices.min() < 1.5


def test_wide_priors_cost_nothing():
    x, y = linear_data(200, 6)
    found = [
        [pb.bma(conjugate(x, y, spread), **options, **QUICK).certificate for spread in (2, 200)]
        for options in ({}, RELEASED)
    ]
    (usual, wide), (released, released_wide) = found
    assert wide.risk_bound == pytest.approx(usual.risk_bound, rel=0.05)
    assert released_wide.kl - released.kl == pytest.approx(6 * np.log(100), abs=1.5)


def test_sigma_is_free_unless_the_loss_reads_it():
    x, y = linear_data(60, 2)
    fit = pb.bma(unknown_noise(x, y), loss=FIXED, **DEFAULT)
    prior = certifier(fit).candidates[-1]
    beta = fit._average.posteriors["model"].draws.theta[:, :2]
    covariance = np.cov(beta.T) / 100
    squares = np.square(beta.mean(axis=0)).sum() / 100
    marginal = (np.trace(covariance) + squares - 2 - np.linalg.slogdet(covariance)[1]) / 2
    assert prior.kl(fit._average) == pytest.approx(marginal, abs=0.2)
    dense = pb.bma(unknown_noise(x, y), loss=pb.losses.LogScore(0.5), **DEFAULT)
    assert certifier(dense).candidates[-1].kl(dense._average) > marginal + 2


def test_an_ordered_prior_is_normalised():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", shape=4, transform=ordered, initval=np.arange(4.0))
        pm.Normal("y", cuts.sum(), 50, observed=rng.normal(size=12))
    thrifty, released = (
        pb.bma(model, loss=FIXED, **options, **DEFAULT).certificate.kl for options in ({}, RELEASED)
    )
    assert released == pytest.approx(np.log(24), abs=0.2)
    assert thrifty < 0.4


def test_levels_that_the_pilot_lacks_cost_no_more_than_others():
    rng = np.random.default_rng(0)
    codes = np.arange(150) % 30
    data = pd.DataFrame({"g": codes.astype(str), "y": 2 * rng.normal(size=30)[codes]})
    data = data.assign(g="level " + data["g"], y=data["y"] + rng.normal(size=150))
    fit = pb.bma("y ~ g", data, loss=FIXED, **QUICK)
    pilot_basis, prior_basis = certifier(fit).candidates
    assert data["g"][~pilot_basis.rows].nunique() <= 27
    released = pb.bma("y ~ g", data, loss=FIXED, **RELEASED, **QUICK).certificate.kl
    assert pilot_basis.kl(fit._average) < prior_basis.kl(fit._average) < released - 5


def test_the_pilot_waits_for_the_first_use_and_a_file_keeps_its_result(tmp_path):
    data = curve_data(120)
    fit = pb.bma("y ~ x", data, **QUICK)
    fit.predict(data)
    assert "pilot" not in vars(certifier(fit))
    fit.save(tmp_path / "fit.nc")
    assert fit.certificate.reference == "pilot"
    for classes in (None, "y ~ x"):
        assert pb.load(tmp_path / "fit.nc", classes).certificate == fit.certificate


def test_a_pilot_with_a_constant_response_leaves_the_prior():
    data = table(40, 1).assign(y=0)
    data.loc[:1, "y"] = 1
    for seed in range(4):
        options = QUICK | {"random_seed": seed}
        assert pb.bma(pb.Subsets("y ~ x0", family="binomial"), data, **options).certificate.n >= 28
