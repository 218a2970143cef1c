"""Other processes give the results of this one."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pymc as pm
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import curve_data, tolerate_warnings

pytestmark = [pytest.mark.slow, tolerate_warnings]

SMALL = {"draws": 100, "chains": 1, "random_seed": 1, "progressbar": False}
ROWS = curve_data(40)


@pytest.fixture(scope="module")
def executor():
    with ProcessPoolExecutor(1, get_context("spawn")) as own:
        yield own


def power(degree):
    def density(value):
        return pm.logp(pm.Normal.dist(0, 2), value)

    def draw(rng=None, size=None):
        return rng.normal(0, 2, size)

    with pm.Model() as model:
        slope = pm.CustomDist("slope", logp=density, random=draw)
        mean = pm.Normal("level") + slope * pm.Data("x", ROWS["x"]) ** degree
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=ROWS["y"], shape=mean.shape)
    return model


@pytest.mark.parametrize("entry", [pb.fit, pb.rbm])
def test_whole_classes_travel_and_keep_what_they_learn(entry, executor):
    classes = {"line": power(1), "square": power(2), "formula": "y ~ x"}
    spread, serial = (entry(classes, ROWS, executor=own, **SMALL) for own in (executor, None))
    assert spread.log_normalizer.equals(serial.log_normalizer)
    assert spread.certificate.risk_bound == serial.certificate.risk_bound
    assert spread.path.equals(serial.path)


def test_a_learned_prior_keeps_its_density(executor):
    model, tasks = power(1), [curve_data(15, seed=seed) for seed in range(1, 7)]
    seeded = {"random_seed": 1, "progressbar": False}
    prior = pb.learn_prior(model, tasks[:3], executor=executor, **seeded)
    options = {"rows": 8, "loss": pb.losses.ClippedSquared(4), **SMALL}
    spread = prior.certify(model, tasks[3:], executor=executor, **options)
    assert not spread.failures
    assert spread == prior.certify(model, tasks[3:], **options)
