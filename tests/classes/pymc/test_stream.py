"""What a PyMC class tells the online learners about itself."""

import pymc as pm
import pytest

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.stream import PymcStream
from pacbayes_pymc.core.execution import Seed


@pytest.mark.parametrize(
    ("family", "arguments", "is_positive"),
    [
        (pm.Normal, lambda s: {"sigma": s}, True),
        (pm.StudentT, lambda s: {"nu": s}, True),
        (pm.Laplace, lambda s: {"mu": 0, "b": s}, True),
        (pm.Bernoulli, lambda s: {"logit_p": s}, True),
        (pm.Poisson, lambda s: {"mu": s}, True),
        (pm.NegativeBinomial, lambda s: {"mu": s, "alpha": 2}, True),
        (pm.Gamma, lambda s: {"alpha": 2, "beta": s}, True),
        (pm.Uniform, lambda s: {"upper": s}, False),
    ],
)
def test_rows_may_wait_if_no_parameter_can_rule_them_out(family, arguments, is_positive):
    with pm.Model() as model:
        family("y", **arguments(pm.HalfNormal("s")), observed=[1, 1])
    assert PymcStream(Binding(model), Seed(0), None).is_positive == is_positive
