from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.history import scoring
from tests.helpers.formulas import table
from tests.helpers.history import frame, task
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
)

MODEL = conjugate(*linear_data(5, 2))


@pytest.mark.parametrize("sizes", [(14, 20, 9, 16), (400, 2, 300, 12)])
def test_weights_against_the_literal_algorithm(sizes):
    betas = [[1, 0.5], [0.8, 0.7], [1.1, 0.6], [0.2, 1.0]]
    tasks = [task(beta, n, seed) for seed, (beta, n) in enumerate(zip(betas, sizes, strict=True))]
    fits, expected = [Exact(own["x"], own["y"]) for own in tasks], np.zeros(4)
    for i, own in enumerate(tasks):
        for held in scoring.split_rows(sizes[i], 6, Seed(1).rng("splits", str(i))):
            scores = np.full(4, -np.inf)
            for j in set(range(4)) - {i}:
                updated = Exact(
                    own["x"][~held], own["y"][~held], 1, fits[j].mean, fits[j].covariance
                )
                scores[j] = stats.norm.logpdf(own["y"][held], own["x"][held] @ updated.mean).sum()
            expected += special.softmax(scores) / 24
    prior = pb.learn_prior(MODEL, tasks, splits=6, population=False, base_share=0, **DEFAULT)
    assert list(prior.weights.index) == [0, 1, 2, 3]
    np.testing.assert_allclose(prior.weights, expected, atol=0.04)


@pytest.fixture(scope="module")
def history():
    tasks = {f"site {j}": task([1.5 + 0.1 * (j % 3), -1], 40, j) for j in range(12)}
    return tasks, pb.learn_prior(MODEL, tasks, **DEFAULT)


@pytest.mark.slow
def test_history_tightens_the_certificate_and_a_conflict_is_reported(history, tmp_path):
    new, loss = task([1.6, -1], 12, 99), pb.losses.ClippedSquared(3)
    informed, plain = (pb.fit(MODEL, new, prior=p, loss=loss, **QUICK) for p in (history[1], None))
    assert informed.certificate.kl < plain.certificate.kl - 2
    assert informed.component_weights.sum() == pytest.approx(1)
    assert "conflict" not in informed.summary()
    odd = pb.bma(MODEL, task([-1, 1], 30, 98), prior=history[1], **QUICK)
    assert odd.component_weights["base"] > 0.99
    assert "conflict with the history" in odd.summary()
    informed.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc", MODEL)
    pd.testing.assert_frame_equal(loaded.predict(new), informed.predict(new))
    pd.testing.assert_series_equal(loaded.component_weights, informed.component_weights)
    assert pb.plot_components(informed).patches[0].get_width() == informed.component_weights.max()
    assert 0.9 < np.mean(pb.plot_prior(informed, "beta[0]").get_xlim()) < 2.2
    plt.close("all")


def test_a_task_from_the_history_gets_no_certificate(history):
    tasks, prior = history
    part = {name: values[:10] for name, values in tasks["site 3"].items()}
    fit = pb.bma(MODEL, part, prior=prior, **QUICK)
    assert fit.certificate is None
    assert "these same rows" in " ".join(fit.summary().split())
    with pytest.raises(pb.PacBayesError, match="training rows"):
        pb.bma(MODEL, task([1.5, -1], 9, 50), prior=prior, **QUICK).certify(part)


@pytest.mark.slow
def test_class_weights_are_learned():
    tasks = [curve_data(60, seed).assign(y=lambda d: d["y"] + d["x"] ** 2) for seed in range(3)]
    classes = {"line": polynomial(tasks[0], 1), "curve": polynomial(tasks[0], 2), "terms": "y ~ x"}
    prior = pb.learn_prior(classes, tasks, splits=3, **DEFAULT)
    assert prior.class_weights.tolist() == pytest.approx(
        [0.1 / 3, 0.9 + 0.1 / 3, 0.1 / 3], abs=1e-3
    )
    new = curve_data(8, 9).assign(y=lambda d: d["y"] + d["x"] ** 2)
    assert pb.bma(classes, new, prior=prior, **QUICK).weights["curve"] > 0.95


def test_formula_under_one_component_against_the_closed_form():
    prior = pb.learn_prior("y ~ .", [frame([1, 0.25], 30, 0)], base_share=0, **DEFAULT)
    new = frame([1.2, 0], 9, 1)
    fit, summary = pb.bma("y ~ .", new, prior=prior, **DEFAULT), prior._tasks[0].summaries["model"]
    means, variances, centres = np.array(list(summary["columns"].values())).T
    chances = np.clip(list(summary["chances"].values()), 0.02, 0.98)
    x, subsets, scores = (
        new[["x0", "x1"]].to_numpy() - centres,
        np.array(list(np.ndindex(2, 2))),
        [],
    )
    for on in subsets:
        shape = (
            np.exp(2 * summary["noise"][0]) * np.eye(9)
            + summary["level"][1]
            + (x * on * variances) @ x.T
        )
        density = stats.multivariate_t(
            summary["level"][0] + x @ (on * means), shape, 0.5 / summary["noise"][1]
        )
        scores.append(density.logpdf(new["y"]) + stats.bernoulli.logpmf(on, chances).sum())
    assert fit.log_normalizer["model"] == pytest.approx(special.logsumexp(scores))
    np.testing.assert_allclose(fit.inclusion, special.softmax(scores) @ subsets)
    # The masses must average a test function as plain draws from the component do.
    own, draws = fit._average.ensemble.first, fit._average.posteriors["model"].draws
    theta = own.history.recall(own.prior, 0, None, 200_000, np.random.default_rng(0)).theta
    f = [
        np.exp(-np.square(own.predictor.predict(t, own.rows) - new["y"].to_numpy()).sum(axis=1) / 2)
        for t in (draws.theta, theta)
    ]
    assert np.exp(draws.log_masses) @ f[0] == pytest.approx(f[1].mean(), rel=0.12)


def test_only_the_pattern_carries_over_between_tasks_with_other_columns():
    old = [
        frame([3, 2, 0, 0, 0, 0], 60, 0),
        frame([1, 4, 0, 0], 60, 1),
        frame([2, 1, 0, 0, 0], 60, 2).rename(columns={"x0": "dose"}),
    ]
    prior = pb.learn_prior("y ~ .", old, columns={2: {"dose": "x0"}}, splits=4, **DEFAULT)
    new = frame([-1, -0.8, 0, 0, 0, 0, 0], 25, 3)
    informed, plain = (pb.bma("y ~ .", new, prior=p, **QUICK) for p in (prior, None))
    assert informed.component_weights.index[0] == "population"
    assert informed.inclusion[["x2", "x3"]].max() < plain.inclusion[["x2", "x3"]].min()
    assert informed.inclusion[["x0", "x1"]].min() > 0.95


@tolerate_warnings
@pytest.mark.parametrize(
    ("family", "method"), [("gaussian", pb.fit), ("gaussian", pb.rbm), ("binomial", pb.bma)]
)
@pytest.mark.slow
def test_long_table_with_tiny_tasks_constant_columns_and_absent_levels(family, method):
    data = table(246, 2).assign(
        site=np.r_[np.arange(240) % 3, 3, 4, 4, 5, 5, 5],
        g=np.resize(["a", "b", "b", "a", "a"], 246),
    )
    data["y"] += 3 * (data["g"] == "b") - 1
    data.loc[data["site"] == 1, ["x1", "g"]] = [2.0, "a"]
    data.loc[data["site"] == 2, "x1"] = np.nan
    if family == "binomial":
        data["y"] = np.where(data["y"] > 1, "yes", "no")
    subsets = pb.Subsets("y ~ x0 + x1 + g", family=family)
    prior = pb.learn_prior(subsets, data, task="site", splits=2, **DEFAULT)
    assert prior.weights.sum() == pytest.approx(1)
    new = table(12, 2, seed=7).assign(g="a", y=lambda d: d["y"] - 1)
    new["y"] = np.where(new["y"] > 0.5, "yes", "no") if family == "binomial" else new["y"]
    fit = method(subsets, new, prior=prior, **QUICK)
    assert fit.coefficients.loc["g[T.b]", "mean"] > 1
    assert np.isfinite(fit.certificate.kl)
    assert len(fit.predict(new.assign(g="b"))) == 12
    assert pb.plot_prior(fit).get_xlabel() == "Intercept"
    plt.close("all")


@pytest.mark.slow
def test_labels_are_scored_by_predictive_density():
    tasks = [
        task(beta, 80, seed) for seed, beta in enumerate([[2, 0], [2, 0.2], [1.8, 0], [-2, 0]])
    ]
    tasks = [own | {"y": np.where(own["y"] > 0, "yes", "no")} for own in tasks]
    prior = pb.learn_prior(
        logistic(np.zeros((2, 2)), [0, 1]), tasks, population=False, splits=3, **DEFAULT
    )
    assert prior.weights[3] < 0.01


@pytest.mark.slow
def test_executors_give_the_serial_result(history):
    distributed = pytest.importorskip("distributed")
    tasks, serial = history
    options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "processes": False,
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(
            host="127.0.0.1",
            protocol="tcp://",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            **options,
        ) as cluster,
        distributed.Client(cluster) as client,
        ThreadPoolExecutor(2) as threads,
    ):
        for executor in (client.get_executor(), threads):
            prior = pb.learn_prior(MODEL, tasks, executor=executor, **DEFAULT)
            pd.testing.assert_series_equal(prior.weights, serial.weights, rtol=1e-9)
        hopeless = dict(tasks, broken=task([1, 1], 5, 0) | {"y": np.full(5, 1e300)})
        with pytest.raises(pb.PacBayesError, match="Task 'broken'"):
            pb.learn_prior(MODEL, hopeless, executor=client.get_executor(), **DEFAULT)


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        ([], {}, "at least one"),
        (table(), {}, "task='school'"),
        (table(), {"task": "site"}, "lack 'site'"),
        ({"base": table()}, {}, "Rename"),
        ({"ok": table(), "gaps": table().mask(table() > 2)}, {}, "Task 'gaps'.*Missing"),
        ([table()], {"base_share": 1}, "base_share"),
        ([table()], {"splits": 0}, "splits"),
        ([table()], {"var_names": ["x0"]}, "var_names"),
    ],
)
def test_refusals(tasks, options, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.learn_prior("y ~ .", tasks, **options, **DEFAULT)


def test_a_prior_for_other_classes_is_refused(history):
    with pytest.raises(pb.PacBayesError, match="learned for a PyMC class"):
        pb.fit("y ~ .", table(), prior=history[1])
    with pytest.raises(pb.PacBayesError, match="knows the classes 'model'"):
        pb.fit({"a": MODEL, "b": MODEL}, prior=history[1])


def test_rows_stay_recognised_through_a_chain_of_priors_and_other_columns():
    first, second = frame([1, 0], 30, 0), frame([1, 0], 6, 1)
    prior = pb.MixturePrior.from_traces(pb.bma("y ~ .", first, **QUICK), "y ~ .")
    prior = pb.MixturePrior.from_traces(pb.bma("y ~ .", second, prior=prior, **QUICK), "y ~ .")
    fresh = frame([1, 0], 12, 2)
    assert pb.bma("y ~ .", fresh, prior=prior, **QUICK).certificate is not None
    assert (
        pb.bma("y ~ x0", pd.concat([first[:20], fresh]), prior=prior, **QUICK).certificate is None
    )
    assert pb.bma("y ~ x0 + center(x1)", fresh, prior=prior, **QUICK).certificate is None


def test_many_tasks_are_scored_in_groups(monkeypatch):
    """Each task meets its own group alone, and an odd task still gets next to no weight."""
    tasks = [frame([-2, 2] if j == 4 else [2, -1], 30, j) for j in range(11)]
    met, score = {}, scoring.component_weights

    def spy(family, label, priors, class_weights, *rest):
        met[label] = frozenset(class_weights)
        return score(family, label, priors, class_weights, *rest)

    monkeypatch.setattr("pacbayes_pymc.history.learning._MOST_PEERS", 4)
    monkeypatch.setattr(scoring, "component_weights", spy)
    weights = pb.learn_prior("y ~ .", tasks, population=False, base_share=0, **DEFAULT).weights
    groups = set(met.values())
    assert sorted(map(len, groups)) == [3, 4, 4]
    assert sorted(label for group in groups for label in group) == list(weights.index)
    assert weights.sum() == pytest.approx(1)
    assert weights[4] < 0.2 * weights.drop(4).min()


def test_subsets_alone_give_a_model_prior_and_no_sizes(tmp_path):
    past = [frame([3, 2, 0, 0], 40, 0)]
    pb.learn_prior("y ~ .", past, carry="subsets", base_share=0, **DEFAULT).save(tmp_path / "p.nc")
    prior = pb.MixturePrior.load(tmp_path / "p.nc")
    chances = pb.bma("y ~ .", past[0], **QUICK).inclusion.clip(0.02, 0.98)
    np.testing.assert_allclose(prior.summary()["mean"], chances, atol=0.015)
    new = frame([-1, 0.3, 0, 0], 20, 1)
    expected = pb.bma(pb.Subsets("y ~ .", model_prior=chances), new, **QUICK)
    found = pb.bma("y ~ .", new, prior=prior, **QUICK)
    np.testing.assert_allclose(found.coefficients["mean"], expected.coefficients["mean"], atol=1e-6)


@pytest.mark.slow
def test_the_population_takes_over_unless_the_tasks_fall_into_families():
    rng = np.random.default_rng(0)

    def share(slopes):
        tasks = [frame(own, 30, seed) for seed, own in enumerate(slopes)]
        return pb.learn_prior("y ~ .", tasks, splits=3, **DEFAULT).weights["population"]

    assert share(rng.normal(1, 0.5, (12, 3))) > 0.4
    assert share(np.tile([[2, 2, -1], [-2, 1, 2], [0, -2, -2]], (4, 1))) < 0.3
