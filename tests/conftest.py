import gc
import os

# Two test processes on two cores: more threads would only fight each other.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ["MPLBACKEND"] = "Agg"
# PyTensor would walk the stack for every variable that it makes, to quote it in its errors.
os.environ["PYTENSOR_FLAGS"] = "traceback__limit=0," + os.environ.get("PYTENSOR_FLAGS", "")
# Graphs are many small objects. At its usual pace the collector would take a tenth of the time.
gc.set_threshold(10_000, 10, 100)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402

threadpool_limits(1)  # pytest has loaded NumPy before this file, and only workers start after it
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Keep two processes from compiling the same loops at once.

    Each starts with one half of the list. The first compiles the formulas' loops, while the second
    runs tests that need none of them, and later finds them in Numba's cache.
    """

    def take(*folders):
        taken = [item for item in items if item.nodeid.startswith(folders)]
        items[:] = [item for item in items if not item.nodeid.startswith(folders)]
        return taken

    half = len(items) // 2
    first = take("tests/classes/subsets/")
    second = take("tests/classes/pymc/", "tests/engines/", "tests/averaging/")
    items[:0] = first
    items[half:half] = second


def pytest_collection_finish():
    gc.freeze()  # what has been imported by now is no garbage


@pytest.fixture(scope="session")
def curves():
    """Two classes, their data and their fit."""
    import pacbayes_pymc as pb
    from tests.helpers.models import QUICK, curve_data, polynomial

    data = curve_data(80, seed=1)
    classes = {"line": polynomial(data, 1), "curve": polynomial(data, 2)}
    return classes, data, pb.bma(classes, **QUICK)
