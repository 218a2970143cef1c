"""Audits: against counts by hand, and for their joint coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import pacbayes_pymc as pb
from tests.helpers.formulas import table
from tests.helpers.models import TINY, tolerate_warnings

pytestmark = tolerate_warnings
BINOMIAL = pb.Subsets("y ~ x", family="binomial", missing="drop")


def people(n, seed, size=1):
    """Each `size` rows are of one person, and much alike."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n).repeat(size) + 0.05 * rng.normal(size=n * size)
    y = rng.random(n).repeat(size) < special.expit(2 * x - 0.5)
    site = rng.choice(["a", "b"], n * size)
    return pd.DataFrame({"x": x, "y": 1 * y, "site": site, "id": rng.random(n).repeat(size)})


FRESH = people(300, 1)


@pytest.fixture(scope="module")
def fit():
    return pb.bma(BINOMIAL, people(80, 0), loss=pb.losses.Brier(), **TINY)


def hits(true, flagged):
    return {
        "error": true != flagged,
        "sensitivity": flagged[true],
        "specificity": ~flagged[~true],
        "precision": true[flagged],
    }


def exact(found, delta):
    ends = stats.binomtest(int(found.sum()), len(found)).proportion_ci(1 - delta)
    return pytest.approx([found.mean(), *ends, len(found)])


@pytest.mark.parametrize("threshold", [None, 0.2])
def test_rates_have_exact_intervals_under_one_delta(fit, threshold):
    audit, predicted = fit.audit(FRESH, by="site", threshold=threshold), fit.predict(FRESH)
    flagged = predicted["p(1)"] > threshold if threshold else predicted["label"] == 1
    assert list(audit) == ["estimate", "lower", "upper", "n"]
    for site, rows in FRESH.groupby("site"):
        for metric, found in hits(rows["y"] == 1, flagged[rows.index]).items():
            assert audit.loc[metric, site].tolist() == exact(found, 0.05 / 10)
        estimate, lower, upper, _ = audit.loc["loss", site]
        assert estimate == pytest.approx(np.square(predicted["p(1)"] - rows["y"]).mean())
        assert lower < estimate < upper <= pb.bounds.holdout(estimate, len(rows), 0.05 / 20)
    assert 0 < fit.audit(FRESH).loc["sensitivity", "lower"] < 1


def test_numbers_have_a_coverage_and_a_loss():
    fit, fresh = pb.bma("y ~ .", table(60), **TINY), table(200, seed=1)
    audit, predicted = fit.audit(fresh, delta=0.1), fit.predict(fresh)
    assert list(audit.index) == ["coverage", "loss"]
    within = fresh["y"].between(predicted["lower"], predicted["upper"])
    assert audit.loc["coverage"].tolist() == exact(within, 0.05)
    assert audit.loc["loss", "upper"] == fit.certify(fresh, 0.025, "mean").risk_bound
    with pytest.raises(pb.PacBayesError, match="two labels"):
        fit.audit(fresh, threshold=0.5)


def test_each_of_three_labels_is_positive_in_turn():
    rows = table(400, 2).assign(y=lambda x: pd.cut(x["y"], [-99, 0, 2, 99], labels=list("lmh")))
    fit = pb.bma(pb.Estimator(LogisticRegression(), target="y", trainings=2), rows[:150], **TINY)
    audit, decided = fit.audit(rows[150:]), fit.predict(rows[150:])["label"]
    for label in "lmh":
        found = hits(rows["y"][150:] == label, decided == label)["precision"]
        assert audit.loc["precision", label].tolist() == exact(found, 0.05 / 11)


def test_empty_cells_have_the_limits_0_and_1(fit):
    site = pd.Categorical(FRESH["site"], ["c", "a", "b"])
    audit = fit.audit(FRESH, by=site, threshold=1)
    for empty in (audit.xs("c", level=1), audit.loc["precision"]):
        assert empty["estimate"].isna().all()
        assert (empty[["lower", "upper", "n"]] == [0, 1, 0]).all(axis=None)


def test_subgroups_are_matched_by_label_also_beside_dropped_rows(fit):
    rows = FRESH.assign(x=FRESH["x"].mask(FRESH.index < 9), old=FRESH["id"] > 0.5)
    expected = fit.audit(rows[9:], "error", by="site").to_numpy()
    for by in (rows["site"][::-1], rows["site"].to_numpy(), list(rows["site"]), ["site"]):
        np.testing.assert_array_equal(fit.audit(rows, "error", by=by), expected)
    both = fit.audit(rows, "error", by=["site", rows["old"]]).loc["error", "n"]
    assert both.to_dict() == rows[9:].groupby(["site", "old"]).size().to_dict()


def test_copies_count_once(fit):
    twice = pd.concat([FRESH, FRESH], ignore_index=True)
    pd.testing.assert_frame_equal(fit.audit(twice, "error"), fit.audit(FRESH, "error"))


def test_groups_are_averaged_and_their_subgroups_known_beforehand():
    fit = pb.bma(BINOMIAL, people(40, 0, 2), groups="id", **TINY)
    rows = people(100, 1, 4).sample(250, random_state=0)
    audit = fit.audit(rows, "sensitivity", by="site")
    own = rows.assign(flagged=fit.predict(rows)["label"]).query("y == 1 and site == 'a'")
    means = own.groupby("id")["flagged"].mean()
    assert audit.iloc[0][["estimate", "n"]].tolist() == pytest.approx([means.mean(), len(means)])
    assert "mean over groups" in repr(audit)
    elsewhere = rows["site"].replace("b", "c")
    with pytest.raises(pb.PacBayesError, match="known before these rows"):
        fit.audit(rows, by=elsewhere)
    assert len(fit.audit(rows, "error", by=pd.Categorical(elsewhere, list("abc")))) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "None means the training rows"),
        ({"data": people(80, 0)}, "training rows or copies"),
        ({"data": people(100, 1, 6)}, "depend on each other"),
        ({"metrics": "recall"}, "must be one of"),
        ({"metrics": ["coverage"]}, "has the metrics"),
        ({"metrics": []}, "has the metrics"),
        ({"threshold": 2}, "threshold"),
        ({"by": "town"}, "lack 'town'"),
        ({"by": ["a", "b"] * 200}, "one label for each"),
        ({"by": FRESH["site"].mask(FRESH.index < 3)}, "no label for 3 rows"),
        ({"by": ["x", "id"]}, "90000 subgroups"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(pb.PacBayesError, match=message):
        fit.audit(**{"data": FRESH} | options)


def test_ordered_rows_are_refused():
    with pytest.raises(pb.PacBayesError, match="need independent rows"):
        pb.bma("y ~ x0", table(30), order="rows", **TINY).audit(table(30, seed=1))


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 8])
def test_all_limits_hold_together(fit, size):
    """The twin gives each row of the table all of δ, or takes a person's rows for independent."""
    everyone = people(200_000 // size, 2, size)
    chances = fit.predict(everyone)["p(1)"]
    found = hits(everyone["y"] == 1, chances > 0.4) | {"loss": np.square(chances - everyone["y"])}
    truths = {
        metric: own.groupby([everyone["site"], everyone["id"]]).mean().mean()
        for metric, own in found.items()
    }
    truth = np.repeat(list(truths.values()), 2)

    def fails(audit):
        return not ((audit["lower"] <= truth) & (truth <= audit["upper"])).all()

    failures = []
    for seed in range(10, 70):
        rows = people(150, seed, size).astype({"site": "category"})
        options = {"by": "site", "threshold": 0.4, "delta": 0.2, "groups": "rows"}
        audit = fit.audit(rows, **options | ({"groups": "id"} if size > 1 else {}))
        if size > 1:
            twin = fit.audit(rows, **options)
        else:
            counts, n = (audit["estimate"] * audit["n"]).round(), audit["n"]
            lower = stats.beta.ppf(0.1, counts, n - counts + 1)
            twin = {"lower": lower, "upper": stats.beta.isf(0.1, counts + 1, n - counts)}
        failures.append([fails(audit), fails(twin)])
    ours, twins = np.sum(failures, axis=0)
    assert ours <= stats.binom.isf(0.001, 60, 0.2) < twins
