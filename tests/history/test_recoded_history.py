"""A history that codes its response, or its factors, otherwise than the new task does."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.data import Fingerprint, Rows
from pacbayes_pymc.data.overlap.repeats import count_shared, with_recoded_response
from pacbayes_pymc.history.reading import read_tasks
from tests.helpers.models import TINY

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = np.exp(X[:, 0] + RNG.normal(size=60))
THREE = np.digitize(Y, [0.5, 2])
BINOMIAL = pb.Subsets("y ~ x", family="binomial")
SEEDED = {"random_seed": 0, "progressbar": False}


def hashed(x, y):
    return Fingerprint.of(Rows({"x": x}, np.asarray(y, dtype=float), pd.RangeIndex(len(y))))


@pytest.mark.parametrize(
    ("old", "new"),
    [(Y, np.log1p(Y)), (Y, -Y), (Y, Y > 1), (Y > 1, Y), (Y > 1, Y <= 1), (THREE, (THREE + 1) % 3)],
)
def test_rows_are_recognised_under_another_coding_of_their_response(old, new):
    part = np.random.default_rng(1).permutation(60)[:40]
    assert count_shared(hashed(X[part], new[part]), [hashed(X, old).without_rows()]) == 40


def test_second_runs_of_a_design_are_not_taken_for_copies():
    time = np.arange(60.0)
    for seed in range(100):
        noise = np.random.default_rng(seed).normal(size=(2, 60))
        for x, runs in [(X, X[:, 0] + noise), (X, X[:, 0] > noise), (time, time + noise / 20)]:
            assert not with_recoded_response(hashed(x, runs[0]), [hashed(x, runs[1])], 1e-6).any()


def test_a_saved_prior_gives_no_certificate_on_its_rows_transformed(tmp_path):
    rows = pd.DataFrame({"x": X[:, 0], "y": Y})
    pb.learn_prior("np.log(y) ~ x", [rows], **SEEDED).save(tmp_path / "prior.nc")
    fit = pb.bma("np.log1p(y) ~ x", rows, prior=pb.MixturePrior.load(tmp_path / "prior.nc"), **TINY)
    assert fit.certificate is None


def answers(seed, order=("no", "yes")):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=50)
    labels = np.where(x > rng.logistic(size=50), "yes", "no")
    return pd.DataFrame({"x": x, "y": pd.Categorical(labels, order)})


def test_a_prior_refuses_its_labels_in_another_order(tmp_path):
    pb.learn_prior(BINOMIAL, [answers(0)], **SEEDED).save(tmp_path / "prior.nc")
    prior = pb.MixturePrior.load(tmp_path / "prior.nc")
    swapped = answers(1, ("yes", "no"))
    with pytest.raises(pb.PacBayesError, match=r"pd.Categorical\(column, \['no', 'yes'\]\)"):
        pb.bma(BINOMIAL, swapped, prior=prior)
    fits = [pb.bma(BINOMIAL, rows, **TINY) for rows in (answers(0), swapped)]
    with pytest.raises(pb.PacBayesError, match="would be misread"):
        pb.MixturePrior.from_traces(fits, BINOMIAL)


def test_a_stream_refuses_a_prior_with_its_labels_in_another_order():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * pm.Data("x", np.zeros(2)), observed=[0, 1])
    prior = pb.MixturePrior.from_traces(pb.bma(model, answers(0), **TINY), model)
    with pytest.raises(pb.PacBayesError, match="would be misread"):
        pb.OnlineGibbs(model, prior=prior, labels=["yes", "no"])
    learner = pb.OnlineGibbs(model, prior=prior, labels=["no", "yes"], random_seed=0)
    assert learner.predict_proba_one({"x": 2.0})["yes"] > 0.6


def test_a_design_keeps_the_codes_of_its_first_update():
    design = pb.SequentialDesign(BINOMIAL, bounds={"x": (-3, 3)}, **TINY)
    design.tell(answers(0).astype({"y": str}))
    design.tell(answers(1, ("yes", "no")))
    assert design.fit.coefficients.loc["x", "mean"] > 0


def test_tasks_keep_the_order_that_some_of_them_state():
    order = ["low", "mid", "high"]
    whole = pd.Categorical(order, order, ordered=True)
    for other in (pd.Categorical(order, order), pd.Categorical(order[:2], order[:2]), order):
        tasks = read_tasks([{"grade": other}, {"grade": whole}], None, None)
        assert all(own["grade"].dtype == whole.dtype for own in tasks.values())
    with pytest.raises(pb.PacBayesError, match="do not agree on the order"):
        read_tasks([{"grade": whole}, {"grade": whole.reorder_categories(order[::-1])}], None, None)


@pytest.mark.slow
def test_bambi_contrasts_against_another_level_are_refused(tmp_path):
    bambi = pytest.importorskip("bambi")
    rows = pd.DataFrame({"g": np.tile(["b", "c", "d"], 20), "y": Y})
    model = bambi.Model("y ~ g", rows)
    pb.learn_prior(model, [rows], **SEEDED).save(tmp_path / "prior.nc")
    prior = pb.MixturePrior.load(tmp_path / "prior.nc")
    without_first = bambi.Model("y ~ g", rows[rows["g"] != "b"])
    others = {
        "'c'": without_first,
        "'a'": bambi.Model("y ~ g", rows.replace({"g": {"b": "a"}})),
        "zero": bambi.Model("y ~ 0 + g", rows),
    }
    for reference, other in others.items():
        with pytest.raises(pb.PacBayesError, match=f"'g' against {reference}"):
            pb.bma(other, prior=prior)
    of_trace = pb.MixturePrior.from_traces(pb.bma(model, **TINY).traces["model"], model)
    with pytest.raises(pb.PacBayesError, match="'g' against 'c'"):
        pb.bma(without_first, prior=of_trace)

    fewer = rows.assign(y=Y[::-1] + 0.1).query("g != 'c'")
    fit = pb.bma(bambi.Model("y ~ g", fewer), prior=prior, **TINY)
    assert list(fit.traces["model"].posterior["g_dim"]) == ["d"]

    # The remedies: the same first level, whether or not a row has it.
    later = rows.assign(y=Y[::-1] + 0.1).query("g != 'b'")
    stated = later.assign(g=pd.Categorical(later["g"], ["b", "c", "d"], ordered=True))
    for fit in (
        pb.bma(model, later, prior=prior, **TINY),
        pb.bma(bambi.Model("y ~ g", stated), prior=prior, **TINY),
    ):
        assert list(fit.traces["model"].posterior["g_dim"]) == ["c", "d"]
