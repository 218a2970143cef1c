"""Every public name documents its arguments and its result, with an example that runs."""

import doctest
import inspect
from operator import attrgetter

import matplotlib.pyplot as plt
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import tolerate_warnings

MODULES = ("bounds", "losses")
NAMES = [name for name in pb.__all__ if name not in MODULES]
NAMES += [f"{module}.{name}" for module in MODULES for name in getattr(pb, module).__all__]


def callables(owner):
    yield owner
    for name, member in (
        inspect.getmembers(owner, inspect.isroutine) if inspect.isclass(owner) else ()
    ):
        if (
            name[0] != "_"
            and callable(member)
            and (getattr(member, "__module__", "") or "").startswith(pb.__name__)
        ):
            yield member


@pytest.mark.parametrize("name", NAMES)
def test_the_sections_are_there(name):
    owner = attrgetter(name)(pb)
    assert "Examples\n--" in inspect.getdoc(owner)
    for own in callables(owner):
        if inspect.isclass(own) and issubclass(own, Exception):
            continue
        text, signature = inspect.getdoc(own), inspect.signature(own)
        arguments = [x for x in signature.parameters if x != "self" and x[0] != "_"]
        assert not arguments or "Parameters\n--" in text, own
        assert not [x for x in arguments if x not in text], own
        assert inspect.isclass(own) or signature.return_annotation is None or "Returns\n--" in text


@pytest.mark.slow
@tolerate_warnings
@pytest.mark.parametrize("name", NAMES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(attrgetter(name)(pb))
    results = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, name, "", 0)
    )
    plt.close("all")
    assert results.attempted
    assert not results.failed
