import pytest

from pacbayes_pymc.engines.smc import modes


@pytest.fixture(scope="module")
def bmb():
    """Import Bambi only if one of these tests runs."""
    import bambi

    return bambi


@pytest.fixture
def any_draws(monkeypatch):
    """Spare the long search for modes where a test compares two readings of the same draws."""
    monkeypatch.setattr(modes, "_may_have_modes", lambda *_: False)
