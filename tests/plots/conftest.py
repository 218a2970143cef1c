import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")
