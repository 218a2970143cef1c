"""PyTorch networks as classes, through skorch."""

import pickle

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_digits
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pacbayes_pymc as pb
from tests.helpers.formulas import table
from tests.helpers.models import DEFAULT, tolerate_warnings

torch = pytest.importorskip("torch", reason="the extra `torch` is not installed")
skorch = pytest.importorskip("skorch", reason="the extra `torch` is not installed")
pytestmark = tolerate_warnings

PIXELS, DIGITS = load_digits(return_X_y=True)
NAMES = np.array(list("jihgfedcba"))[DIGITS]


def convolutional():
    layers = torch.nn.Unflatten(1, (1, 8, 8)), torch.nn.Conv2d(1, 6, 3), torch.nn.BatchNorm2d(6)
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(216, 10))


def classifier(epochs, module=convolutional, lr=0.1):
    options = {"criterion": torch.nn.CrossEntropyLoss, "train_split": None, "batch_size": 32}
    network = skorch.NeuralNetClassifier(module, max_epochs=epochs, lr=lr, **options)
    return pb.Estimator(network, trainings=2)


def digits(rows):
    return {"x": PIXELS[rows].reshape(-1, 8, 8) / 16, "y": NAMES[rows]}


def test_a_seeded_fit_is_certified_and_loads_without_touching_the_generator(tmp_path):
    before = torch.random.get_rng_state()
    fit, new = (
        pb.fit(classifier(6), digits(slice(0, None, 2)), **DEFAULT),
        digits(slice(1, None, 2)),
    )
    assert fit.risk(new) < fit.certificate.risk_bound < 0.2
    assert len(fit._average.ensemble.first.predictor.trained) == 2
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", classifier(6)).predict(new).equals(fit.predict(new))
    assert torch.equal(before, torch.random.get_rng_state())


def test_history_carries_the_weights_through_a_file(tmp_path):
    tasks = [digits(slice(0, 1500, 2)), digits(slice(1, 1500, 2))]
    pb.learn_prior(classifier(6), tasks, splits=1, base_share=0, **DEFAULT).save(tmp_path / "p.nc")
    prior, idle = pb.MixturePrior.load(tmp_path / "p.nc"), classifier(1, lr=1e-9)
    new, test = digits(slice(1500, 1600)), digits(slice(1600, None))
    assert pb.fit(idle, new, prior=prior, **DEFAULT).risk(test) < 0.25
    assert pb.fit(idle, new, **DEFAULT).risk(test) > 0.7


def test_a_module_that_may_have_been_trained_gets_no_certificate():
    fit = pb.fit(classifier(1, convolutional()), digits(slice(200)), **DEFAULT)
    assert fit.certificate is None
    assert "module's class" in " ".join(fit.summary().split())


def flat():
    return torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.Flatten(0))


def column():
    return torch.nn.Linear(2, 1)


def lazy():
    return torch.nn.LazyLinear(1)


def regressor(module, epochs=40, lr=0.05):
    return skorch.NeuralNetRegressor(module, max_epochs=epochs, lr=lr)


def scaled(network):
    return TransformedTargetRegressor(network, transformer=StandardScaler())


def piped(network):
    return make_pipeline(StandardScaler().set_output(transform="pandas"), network)


@pytest.mark.parametrize(
    "estimator",
    [
        *map(regressor, (flat, column, lazy)),
        scaled(regressor(column)),
        piped(regressor(flat)),
        scaled(make_pipeline(StandardScaler(), regressor(lazy))),
    ],
)
def test_a_linear_regressor_of_a_table_is_least_squares(estimator, tmp_path, capsys):
    data, own = table(600, 2), pb.Estimator(estimator, trainings=2)
    before = torch.random.get_rng_state()
    fit = pb.fit(own, data, **DEFAULT)
    found = fit.predict(data)["mean"]
    x = np.column_stack([np.ones(600), data[["x0", "x1"]]])
    assert np.std(found - x @ np.linalg.lstsq(x, data["y"])[0]) < 0.15
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", own).predict(data)["mean"].equals(found)
    assert torch.equal(before, torch.random.get_rng_state())
    assert not capsys.readouterr().out
    trained = fit._average.ensemble.first.predictor.trained[0]
    rows = data[["x0", "x1"]]
    sent = pickle.loads(pickle.dumps(trained))
    assert np.array_equal(sent.outputs(rows, None), trained.outputs(rows, None))


def test_a_lazy_network_starts_from_the_history():
    data = table(900, 2)
    own = pb.Estimator(regressor(lazy), trainings=2)
    prior = pb.learn_prior(own, [data[:300], data[300:600]], splits=1, base_share=0, **DEFAULT)
    idle = pb.Estimator(regressor(lazy, 1, 1e-9), trainings=2)
    found = pb.fit(idle, data[600:], prior=prior, **DEFAULT).predict(data)["mean"]
    assert np.std(found - pb.fit(own, data, **DEFAULT).predict(data)["mean"]) < 0.25


def test_a_classifier_may_be_part_of_another():
    voting = VotingClassifier([("net", classifier(6).estimator)], voting="soft")
    fit = pb.fit(pb.Estimator(voting, trainings=2), digits(slice(0, None, 2)), **DEFAULT)
    assert fit.risk(digits(slice(1, None, 2))) < 0.15
