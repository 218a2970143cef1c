"""Whatever can be fitted can be saved, and then behaves as before."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.tree import DecisionTreeClassifier

import pacbayes_pymc as pb
from pacbayes_pymc import io
from pacbayes_pymc.data.quirks import Quirks
from tests.helpers.models import TINY, logistic, tolerate_warnings
from tests.helpers.odd_labels import INDEXES, LABELS, survey, table_with

pytestmark = tolerate_warnings
FOLDER = Path(__file__).parents[1] / "fixtures"


def kinds(*quick, but=()):
    """Every kind of label. All but the `quick` ones are slow."""
    # "mixed" has two levels with one text, and "objects" a NUL, which a formula cannot name.
    names = [name for name in LABELS if name not in ("mixed", "objects", *but)]
    return [pytest.param(n, marks=[] if n in quick else pytest.mark.slow) for n in names]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.nc"


@pytest.mark.parametrize("kind", kinds("cut"))
def test_a_fit(kind, path):
    data = table_with(LABELS[kind]).set_axis(INDEXES[kind].take(np.arange(36) // 12))
    fit = pb.bma("y ~ x + g", data, **TINY)
    fit.loo()
    fit.save(path)
    loaded = pb.load(path, "y ~ x + g")
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))
    pd.testing.assert_frame_equal(loaded.predict(), fit.predict(), check_index_type=True)
    pd.testing.assert_series_equal(pb.load(path).loo().pointwise, fit.loo().pointwise)
    assert repr(loaded) == repr(fit)


@pytest.mark.parametrize("kind", kinds("periods"))
def test_a_prior_with_such_levels_and_task_names(kind, path):
    tasks = {name: table_with(LABELS[kind], seed=s) for s, name in enumerate(LABELS[kind], 1)}
    prior = pb.learn_prior("y ~ x + g", tasks, random_seed=1, progressbar=False)
    prior.save(path)
    loaded = pb.MixturePrior.load(path)
    data = table_with(LABELS[kind], 12)
    before, after = (pb.bma("y ~ x + g", data, prior=own, **TINY) for own in (prior, loaded))
    pd.testing.assert_frame_equal(after.coefficients, before.coefficients)
    pd.testing.assert_series_equal(after.component_weights, before.component_weights)
    assert after.coefficients["mean"].to_numpy() == pytest.approx([0, 1, 3, 6], abs=0.5)


@pytest.mark.parametrize("kind", kinds("dates"))
def test_a_design(kind, path):
    data = table_with(LABELS[kind]).set_axis(survey().index)
    design = pb.SequentialDesign("y ~ x + g", data[["x", "g"]], learning_rate=1, **TINY)
    design.tell(data.loc[design.ask().index])
    design.save(path)
    loaded = pb.SequentialDesign.load(path, "y ~ x + g")
    pd.testing.assert_frame_equal(loaded.ask(), rows := design.ask())
    for own in (design, loaded):
        own.tell(data.loc[rows.index])
    assert loaded.pending is None
    pd.testing.assert_frame_equal(loaded.fit.predict(data), design.fit.predict(data))


def test_a_design_keeps_the_order_of_a_factor(path):
    data = table_with(pd.Index(["low", "mid", "high"]))
    data["g"] = data["g"].cat.as_ordered()
    formula = "y ~ x + I(g >= 'mid')"
    pb.SequentialDesign(formula, data[["x", "g"]], learning_rate=1, **TINY).save(path)
    design = pb.SequentialDesign.load(path, formula)
    design.tell(data)
    assert design.fit.coefficients["mean"].iloc[-1] == pytest.approx(4.5, abs=0.5)


@pytest.mark.parametrize("kind", kinds("members", but=["tuples"]))
def test_a_learner_with_such_labels_and_feature_names(kind, path):
    no, yes, feature = LABELS[kind]
    learner = pb.OnlineGradientDescent(loss=pb.losses.ZeroOne(), labels=[no, yes])
    learner.learn_one({feature: 1.0}, yes)
    learner.save(path)
    loaded = pb.OnlineGradientDescent.load(path)
    for own in (learner, loaded):
        own.learn_one({feature: -1.0}, no)
    assert loaded.predict_proba_one({feature: 2.0}) == learner.predict_proba_one({feature: 2.0})
    assert loaded.predict_one({feature: 2.0}) == yes


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cut", "periods", "dates", "berlin", "decimals", "bytes"])
def test_responses_with_such_labels(kind, path):
    data = table_with(LABELS[kind], 60)
    two = data[data["g"].cat.codes < 2]
    two = two.assign(g=two["g"].cat.remove_unused_categories())
    model = logistic(two[["y"]].to_numpy(), two["g"].cat.codes.to_numpy())
    for classes, rows in [
        (pb.Subsets("g ~ y", family="binomial"), two),
        (pb.Estimator(DecisionTreeClassifier(), target="g", trainings=3), data),
        (model, {"x": two[["y"]].to_numpy(), "y": two["g"]}),
    ]:
        fit = pb.fit(classes, rows, learning_rate=1, **TINY)
        fit.save(path)
        loaded = pb.load(path, classes)
        pd.testing.assert_frame_equal(loaded.predict(rows), fit.predict(rows))
        assert loaded.risk(rows) == fit.risk(rows)


def by_group(labels, codes):
    with pm.Model(coords={"group": labels}) as model:
        effect = pm.Normal("effect", 0, 10, dims="group")
        pm.Normal("y", effect[codes], 0.1, observed=np.array([0.0, 3.0, 6.0]).repeat(5))
    return model


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["periods", "dates", "berlin", "intervals"])
def test_coords_are_matched_by_label_after_saving(kind, path):
    labels = LABELS[kind]
    model = by_group(labels, np.arange(3).repeat(5))
    fit = pb.bma(model, **TINY)
    fit.save(path)
    trace = pb.load(path).traces["model"]
    assert list(trace.posterior.indexes["group"]) == list(labels)
    pb.MixturePrior.from_traces(trace, model, base_share=0).save(path)
    reverse = pb.MixturePrior.load(path).apply(by_group(labels[::-1], np.arange(3).repeat(5)))
    draws = pm.draw(reverse["effect"], 50, random_seed=1)
    assert draws.mean(axis=0) == pytest.approx([6, 3, 0], abs=0.2)


class Site:
    """A label that no file could rebuild without running code."""

    def __init__(self, number):
        self.number = number

    def __repr__(self):
        return f"site {self.number}"


def test_levels_of_a_users_own_class_are_matched_by_their_text(path):
    data = table_with(pd.Index([Site(number) for number in range(3)]))
    fit = pb.bma("y ~ x + g", data, **TINY)
    fit.save(path)
    pd.testing.assert_frame_equal(pb.load(path, "y ~ x + g").predict(data), fit.predict(data))


def test_a_first_version_fit_is_upgraded():
    every = dict.fromkeys(vars(Quirks()), True)
    with io.opened(FOLDER / "fit-v1.nc", "Fit") as record:
        assert record["records"] is None
        assert [own["quirks"] for own in record["classes"].values()] == [every, every]
    assert set(io.migrations.UPGRADES) == set(range(1, io.FORMAT_VERSION + 1))


def test_a_first_version_fit_accepts_its_own_rows(path):
    """The expected values are those of the fit before it was saved."""
    means = [0.13653993126377495, 2.917315579838273, 6.810178802697109]
    fit = pb.load(FOLDER / "labels-v1.nc", "y ~ .")
    fit.save(path)
    for own in (fit, pb.load(path, "y ~ .")):
        assert own.predict(survey()[:3])["mean"].tolist() == pytest.approx(means)
        with pytest.raises(pb.PacBayesError, match="training rows"):
            own.certify(survey())


def test_a_first_version_design_accepts_its_own_rows():
    data = survey()
    design = pb.SequentialDesign.load(FOLDER / "labels-design-v1.nc", "y ~ x + g")
    design.tell(data.loc[design.ask().index])
    assert design.pending is None
    assert design.fit.coefficients["mean"].to_numpy() == pytest.approx([0, 1, 3, 6], abs=0.4)
    assert design.fit.predict(data)["mean"].to_numpy() == pytest.approx(data["y"], abs=1)
