"""Whatever can be fitted can be sent to another process."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import TINY, curve_data, polynomial, tolerate_warnings

pytestmark = tolerate_warnings

DATA = curve_data(30)


def sent(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.slow
def test_a_formula_under_a_custom_loss_goes_on_sampling():
    loss = pb.losses.Custom(lambda a, b: np.tanh(np.abs(a - b)), 1)
    fit = pb.fit("y ~ x", DATA, temper="loss", loss=loss, learning_rate=1, **TINY | {"draws": 10})
    assert sent(fit).certificate.risk_bound == fit.certificate.risk_bound


@pytest.mark.parametrize("classes", ["y ~ x", polynomial(DATA)])
@pytest.mark.slow
def test_a_design_and_its_fit(classes):
    fit = pb.sbs(classes, DATA[["x"]], lambda rows: DATA["y"][rows.index], batches=1, **TINY)
    pd.testing.assert_frame_equal(sent(fit.design).ask(), sent(fit).design.ask())
    with pytest.raises(pb.PacBayesError, match="pool"):
        sent(fit).certify(DATA.drop(index=fit.design.measured.index))
