import os

# Two test processes on two cores: more threads would only fight each other.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["MPLBACKEND"] = "Agg"

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def curves():
    """Two classes, their data and their fit."""
    import pacbayes_pymc as pb
    from tests.helpers.models import QUICK, curve_data, polynomial

    data = curve_data(80, seed=1)
    classes = {"line": polynomial(data, 1), "curve": polynomial(data, 2)}
    return classes, data, pb.bma(classes, **QUICK)
