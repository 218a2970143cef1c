"""Bambi is imported only if one of these tests runs."""

import pytest


@pytest.fixture(scope="module")
def bmb():
    import bambi

    return bambi
