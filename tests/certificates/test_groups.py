"""Rows of one group depend on each other, so that only groups can be counted."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

import pacbayes_pymc as pb
from tests.helpers.models import QUICK, TINY, draws_of, tolerate_warnings

pytestmark = tolerate_warnings

LOSS = pb.losses.ClippedSquared(3)


def clustered(groups, size, seed=0, d=1, first=0):
    """A group's rows share their predictors and nearly all of their noise."""
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(groups), size)
    x = rng.normal(size=(groups, d))[codes]
    y = 2 * x[:, 0] + rng.normal(size=groups)[codes] + 0.05 * rng.normal(size=len(codes))
    return pd.DataFrame(x).add_prefix("x").assign(y=y, site=first + codes)


def true_risk(fit):
    trace = fit.traces["model"]
    beta = draws_of(trace, "beta")
    spread = np.sqrt(1.0025 + np.square(beta - 2 * np.eye(beta.shape[1])[0]).sum(axis=1))
    errors = (
        draws_of(trace, "Intercept") + spread * stats.norm.ppf(np.arange(0.5, 400) / 400)[:, None]
    )
    return LOSS(errors, 0).mean()


@pytest.mark.parametrize("repeats", [4, pytest.param(60, marks=pytest.mark.slow)])
def test_new_groups_are_covered_and_not_if_rows_are_counted(repeats):
    formula = "y ~ " + " + ".join(f"x{j}" for j in range(8))
    found = []
    for seed in range(repeats):
        data = clustered(14, 150, seed, d=8)
        options = TINY | {"loss": LOSS, "random_seed": seed}
        fit, twin = (pb.bma(formula, data, groups=own, **options) for own in ("site", "rows"))
        found.append([own.certificate.risk_bound < true_risk(own) for own in (fit, twin)])
    honest, twin = np.mean(found, axis=0)
    assert honest <= 0.05 < 0.5 < twin


def test_enough_groups_say_something_and_each_counts_the_same():
    data = clustered(120, np.r_[400, np.full(119, 2)])
    data.loc[data["site"] == 0, "y"] += np.resize([9, -9], 400)
    loss = pb.losses.ClippedSquared(5)
    fit = pb.bma("y ~ .", data, groups="site", loss=loss, reference="prior", **QUICK)
    c = fit.certificate
    assert list(fit.inclusion.index) == ["x0"]
    assert (c.n, c.units) == (108, "groups")
    certified = data[fit._average.ensemble.split.certified]
    by_group = [fit.risk(rows) for _, rows in certified.groupby("site")]
    assert fit.risk(certified) == pytest.approx(np.mean(by_group))
    assert fit.risk() == pytest.approx(fit.risk(data))
    assert fit.risk(data.drop(columns="site")) > 2 * fit.risk()
    assert c.empirical_risk == pytest.approx(np.mean(by_group))
    assert "on new groups" in str(c)
    assert pb.bma("y ~ .", clustered(120, 3), groups="site", **QUICK).certificate.informative


def test_every_share_takes_whole_groups():
    data = clustered(60, 4)
    tree = pb.Estimator(DecisionTreeRegressor(), {"max_depth": [2, 30]}, target="y", trainings=2)
    for classes in ("y ~ .", tree):
        fit = pb.fit(classes, data, groups="site", **QUICK)
        ranks = pd.Series(fit._average.ensemble.split._ranks)
        assert (ranks.groupby(data["site"]).nunique() == 1).all()
        assert fit.certificate.risk_bound > fit.risk(clustered(300, 1, seed=1))


def test_labels_are_matched_by_index_and_survive_a_file(tmp_path):
    data = clustered(40, 3)
    by_name = pb.bma("y ~ x0", data, groups="site", **QUICK)
    for labels in (data["site"].to_numpy(), ("s" + data["site"].astype(str))[::-1]):
        assert pb.bma("y ~ x0", data, groups=labels, **QUICK).certificate == by_name.certificate
    by_name.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc", "y ~ x0")
    fresh = clustered(30, 3, seed=1, first=100)
    assert loaded.certificate == by_name.certificate
    assert loaded.certify(fresh) == by_name.certify(fresh)
    assert loaded.certify(fresh).n == 30
    for dtype in (int, float, str):
        with pytest.raises(pb.PacBayesError, match="learned from the groups"):
            loaded.certify(clustered(30, 3, seed=1, first=39).astype({"site": dtype}))


@pytest.mark.parametrize(
    ("groups", "message"),
    [("town", "town"), ([1, 2], "shape|rows"), ([None, *range(119)], "Missing")],
)
def test_bad_groups(groups, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.bma("y ~ x0", clustered(40, 3), groups=groups, **QUICK)


def test_parameters_of_each_group_leave_no_certificate_for_new_groups():
    data = clustered(20, 5)
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, 2, shape=20)
        pm.Normal("y", effects[pm.Data("site", data["site"])], 1, observed=data["y"])
    for classes in (model, "y ~ C(site)"):
        fit = pb.bma(classes, data, groups="site", **TINY)
        assert fit.certificate is None
        assert "parameters of their own" in " ".join(fit.summary().split())
    assert pb.bma(model, data, **TINY).certificate.units == "rows"


def test_the_user_can_vouch_for_equal_rows():
    data = clustered(50, 1)
    twice = pd.concat([data, data], ignore_index=True)
    assert pb.bma("y ~ x0", twice, reference="prior", **QUICK).certificate.units == "records"
    fit = pb.bma("y ~ x0", twice, groups="rows", reference="prior", **QUICK)
    assert fit.certificate.n == 90
    again = data.sample(30, random_state=0, ignore_index=True)
    assert fit.certify(again).n == 30
    assert "groups='rows'" in " ".join(fit.certify(again).assumptions)
    for own in (twice, twice[10:40]):
        with pytest.raises(pb.PacBayesError, match="training table itself"):
            fit.certify(own)
    with pytest.raises(pb.PacBayesError, match="None means the training rows"):
        fit.certify(None)


def test_a_second_class_cannot_hide_copies():
    data = pd.concat([clustered(50, 1)] * 2, ignore_index=True)
    data[["a", "b", "c"]] = np.random.default_rng(1).normal(size=(100, 3))
    fit = pb.bma({"wide": "y ~ x0 + a + b + c", "plain": "y ~ x0"}, data, **QUICK)
    assert fit.certificate.n <= 50


def test_a_comparison_keeps_groups_in_one_fold():
    data = clustered(30, 8, d=12).drop(columns="site")
    options = QUICK | {"methods": ["bma", "constant"]}
    by_group = pb.compare("y ~ .", data, groups=np.arange(240) // 8, **options)
    by_row = pb.compare("y ~ .", data, **options)
    assert by_group["error"]["bma"] > 1.5 * by_row["error"]["bma"]
    assert by_row["error"]["constant"] == pytest.approx(data["y"].var(), rel=0.03)


def with_a_frequent_hard_row(n, seed):
    data = clustered(n, 1, seed, d=3).drop(columns="site")
    data.loc[np.random.default_rng(seed).random(n) < 0.3] = [0.31, 0.77, -0.42, 9.0]
    return data


def test_a_frequent_row_counts_also_if_it_falls_among_the_pilot_rows():
    fresh, set_aside = with_a_frequent_hard_row(5000, 99), []
    for seed in range(6):
        data = with_a_frequent_hard_row(600, seed)
        fit = pb.bma("y ~ .", data, loss=LOSS, **TINY | {"random_seed": seed})
        assert fit.risk(fresh) < fit.certificate.risk_bound
        assert "copies count as one" in " ".join(fit.certificate.assumptions)
        set_aside.append(not fit._certification.certifier.candidates[0].rows[data["y"] == 9].any())
    assert any(set_aside)


def test_groups_that_share_a_record_keep_their_weight():
    def sample(groups, seed):
        data = clustered(groups, 4, seed, d=3, first=10**6 * seed)
        data[["x0", "x1", "x2"]] += np.random.default_rng(seed).normal(0, 0.01, (len(data), 3))
        hard = data["site"] % 3 == 0
        data.loc[hard, "y"] += np.resize([9, -9], hard.sum())
        data.loc[hard & (data.index % 4 == 0), ["x0", "x1", "x2", "y"]] = [0.31, 0.77, -0.42, 0.6]
        return data

    loss = pb.losses.ClippedSquared(5)
    fit = pb.bma("y ~ .", sample(400, 0), groups="site", loss=loss, **TINY)
    for certificate in (
        fit.certificate,
        fit.certify(sample(400, 2).replace({0.31: 0.5, 0.77: 0.2, -0.42: 0.1, 0.6: 1.1})),
    ):
        assert fit.risk(sample(3000, 1)) < certificate.risk_bound
        assert "share a record" in " ".join(certificate.assumptions)
