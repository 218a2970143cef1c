from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy

import pacbayes_pymc as pb
from pacbayes_pymc._betting import LossSpread, holdout_bound
from pacbayes_pymc.certificates.tasks import task_bound
from tests.helpers.models import tolerate_warnings

SEEDED = {"random_seed": 1, "progressbar": False}
QUICK = {"draws": 50, "chains": 1, "learning_rate": 1.0, **SEEDED}
LOSS = pb.losses.ClippedSquared(4)
FORMULA = "y ~ x"


def site(seed, n=16):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": rng.normal(0, 0.5) + 2 * x + rng.normal(size=n)})


def sites(count, start=100):
    return {f"site {seed}": site(seed) for seed in range(start, start + count)}


@cache
def learned():
    return pb.learn_prior(FORMULA, sites(3, 0), population=False, splits=2, **SEEDED)


def certify(tasks, loss=LOSS, prior=None, **options):
    return (prior or learned()).certify(FORMULA, tasks, rows=6, loss=loss, **(QUICK | options))


@cache
def usual():
    return certify(sites(3))


def test_the_bound_covers_and_one_that_counts_rows_does_not():
    rng = np.random.default_rng(0)
    misses = np.zeros(2)
    for _ in range(40):
        # A rare task is hard, and then so are all its rows.
        rows = rng.random((20, 30)) < rng.choice([0.05, 0.9], (20, 1), p=[0.85, 0.15])
        twin = holdout_bound(LossSpread.of(1.0 * rows), rows.size, 0.1, 1.0)
        misses += np.array([task_bound(rows.mean(1), 0.1), twin]) < 0.85 * 0.05 + 0.15 * 0.9
    assert misses[0] <= 4 < misses[1] / 2


@pytest.mark.slow
def test_the_tasks_losses_estimate_the_known_risk_and_training_rows_do_not():
    # Under vague priors the prediction is the mean of two rows, so a new row's error is N(0, 3/2).
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("level", 0, 30), 1, observed=pm.Data("seen", np.zeros(2)))
    prior = pb.MixturePrior.from_estimates([0, 0], [30, 30], model, "level")
    rng = np.random.default_rng(0)
    tasks = [{"y": rng.normal(rng.normal(), 1, 22)} for _ in range(40)]
    found = prior.certify(model, tasks, rows=2, loss=LOSS, **(QUICK | {"draws": 200}))
    errors = scipy.stats.norm.ppf(np.linspace(0, 1, 10**4)[1:-1], scale=np.sqrt(1.5))
    truth = LOSS(errors, 0 * errors).mean()
    twin = [LOSS(own["y"][:2].mean(), own["y"][:2]).mean() for own in tasks]

    def agrees(losses):
        return scipy.stats.ttest_1samp(losses, truth).pvalue > 0.01

    assert agrees(list(found.task_losses.values()))
    assert agrees(list(found.without_history.task_losses.values()))
    assert not agrees(twin)
    assert truth < found.risk_bound < 0.25


def test_the_statement():
    found = usual()
    text = " ".join(str(found).split())
    assert isinstance(found, pb.Certificate)
    assert (found.units, found.n, found.predictor, found.prediction_cap) == ("tasks", 3, "mean", 4)
    assert found.risk_bound == task_bound(np.array(list(found.task_losses.values())), 0.05)
    assert found.without_history.task_losses != found.task_losses
    for words in ("from 6 of its rows", "nothing for any one task", "Guessing", "own δ of 0.05"):
        assert words in text


@pytest.mark.parametrize("loss", [LOSS, pb.losses.LogScore()])
def test_guessing_knows_each_tasks_own_level(loss):
    near = sites(3)
    far = {name: own.assign(y=own.y + 30 * place) for place, (name, own) in enumerate(near.items())}
    guesses = [certify(tasks, loss).baseline for tasks in (near, far)]
    assert guesses[0] <= guesses[1] < 1.5 * guesses[0]


@pytest.mark.parametrize(("predictor", "cap"), [("draw", 4 / np.sqrt(2)), ("certified", 4)])
def test_other_predictors(predictor, cap):
    found = certify(sites(1), predictor=predictor)
    assert found.prediction_cap == pytest.approx(cap)
    assert found.task_losses["site 100"] > 0.99 * usual().task_losses["site 100"]


def test_a_task_is_scored_alike_in_any_company_and_on_threads():
    tasks = sites(2) | {"small": site(7, 6)}
    table = pd.concat(tasks, names=["site", None]).reset_index("site")
    with ThreadPoolExecutor(2) as executor:
        found = certify(table, task="site", executor=executor)
    assert found.task_losses.items() < usual().task_losses.items()
    assert found.too_small == ("small",)
    assert "'small'" in str(found)


@pytest.mark.slow
def test_processes_give_the_same():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert certify(sites(3), executor=executor) == usual()


def test_an_automatic_scale_comes_from_tasks_that_are_not_counted():
    tasks = sites(3)
    found = certify(tasks, None)
    (aside,) = found.set_aside
    assert (found.n, found.kl) == (2, 0)
    louder = {x: own if x == aside else own.assign(y=9 * own["y"]) for x, own in tasks.items()}
    assert certify(louder, None).loss == found.loss
    assert certify(tasks, found.loss).kl == pytest.approx(np.log(257))


def test_a_fit_that_fails_counts_at_the_worst_loss():
    found = certify({"flat": site(5).assign(y=1.0), "other": site(6)})
    assert not found.failures
    assert found.without_history.task_losses["flat"] == 1
    assert "constant" in found.without_history.failures["flat"]
    assert "failed" in str(found)


def test_copies_of_the_rows_to_learn_from_are_not_scored():
    twice = certify({"site 100": pd.concat([site(100)] * 2)})
    assert twice.task_losses.items() < usual().task_losses.items()


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        ({"site 0": site(100)}, {}, "learned from the tasks 'site 0'"),
        ({"renamed": site(0)}, {}, "'renamed': It has rows from which the prior"),
        ([pd.concat([site(100), site(1)[:4]])], {}, "It has rows from which the prior"),
        ([site(100), site(101), site(100)[::-1]], {}, "Task 2 shares rows"),
        ([site(100), pd.concat([site(101), site(100)[:4]])], {}, "Task 1 shares rows"),
        ([site(100), site(100)], {"groups": "rows"}, "Task 1 shares rows"),
        ([site(100, 6)], {}, "No task has more than 6 rows"),
        ([site(100)[["y"]]], {}, "No task has the column 'x'"),
        ([site(100)], {"loss": None}, "Pass more tasks"),
        ([site(100)], {"order": "rows"}, "Leave out `order`"),
        ([site(100)], {"groups": "x"}, "tasks are the groups"),
        ([site(100)], {"predictor": "label"}, "holds numbers"),
    ],
)
def test_refusals(tasks, options, message):
    with pytest.raises(pb.PacBayesError, match=message):
        certify(tasks, **options)


def test_a_saved_prior_knows_its_tasks(tmp_path):
    learned().save(tmp_path / "prior.nc")
    prior = pb.MixturePrior.load(tmp_path / "prior.nc")
    for tasks in ({"site 0": site(100)}, [site(0)]):
        with pytest.raises(pb.PacBayesError, match="was learned"):
            certify(tasks, prior=prior)


@pytest.mark.slow
def test_no_level_passes_between_tasks_and_a_rare_one_is_scored():
    def with_levels(seed, rare):
        return site(seed).assign(g=["a", "b"] * 7 + ["a", rare])

    prior = pb.learn_prior("y ~ x + g", [with_levels(seed, "a") for seed in (0, 1)], **SEEDED)
    first, second = (
        prior.certify(
            "y ~ x + g", [with_levels(5, "c"), with_levels(6, rare)], rows=4, loss=LOSS, **QUICK
        )
        for rare in "a0"
    )
    assert not first.failures
    assert not first.without_history.failures
    assert first.task_losses[0] == second.task_losses[0]
    assert first.without_history.task_losses[0] == second.without_history.task_losses[0]


@pytest.mark.slow
@tolerate_warnings
def test_labels_and_estimators():
    from sklearn.linear_model import LogisticRegression

    tasks = [
        own.assign(y=np.where(own["y"] > 0, "yes", "no")) for own in map(site, range(4), [60] * 4)
    ]
    tasks.append(site(9, 30).assign(y="yes"))
    with pm.Model() as model:
        logit = pm.Normal("a") + pm.Normal("b", 0, 3) * pm.Data("x", [0.0, 1.0])
        pm.Bernoulli("y", logit_p=logit, observed=pm.Data("seen", [0, 1]))
    for classes, failures in (
        (model, []),
        (pb.Estimator(LogisticRegression(), {"C": [0.1, 1.0]}, target="y"), [2]),
    ):
        prior = pb.learn_prior(classes, tasks[:2], **SEEDED)
        found = prior.certify(classes, tasks[2:], rows=20, **QUICK)
        assert (found.predictor, found.n, list(found.failures)) == ("label", 3, failures)
        assert max(found.task_losses[0], found.task_losses[1]) < 0.4


@pytest.mark.slow
@tolerate_warnings
def test_bambi_must_not_be_built_on_these_tasks():
    bambi = pytest.importorskip("bambi")
    model = bambi.Model(FORMULA, site(0))
    prior = pb.learn_prior(model, sites(2, 0), **SEEDED)
    assert not prior.certify(model, sites(2), loss=LOSS, **QUICK).failures
    with pytest.raises(pb.PacBayesError, match="build a Bambi model on the past"):
        prior.certify(bambi.Model(FORMULA, site(101)), sites(2), loss=LOSS, **QUICK)
