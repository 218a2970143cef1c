"""An upgrade takes effect, although Numba keeps what it has compiled."""

import importlib
import sys

import pytest

HEAD = "from pacbayes_pymc.core.compiling import compiled\n"
FILES = {
    "cached_constant": "STEP = 1\n",
    "cached_inner": HEAD + "from cached_constant import STEP\n"
    "@compiled\ndef inner(x):\n    return x + STEP\n",
    "cached_middle": HEAD + "import cached_inner\n"
    "@compiled\ndef middle(x):\n    return cached_inner.inner(x)\n",
    "cached_outer": HEAD + "from cached_middle import middle\n"
    "@compiled\ndef outer(x):\n    return middle(x)\n",
}


@pytest.mark.slow
def test_a_caller_follows_a_change_in_another_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(**changed):
        for name, text in changed.items():
            (tmp_path / f"{name}.py").write_text(text)
        outer = importlib.import_module("cached_outer").outer
        value = outer(10)
        for name in FILES:
            del sys.modules[name]
        return value, bool(outer.stats.cache_hits)

    assert run(**FILES) == (11, False)
    assert run() == (11, True)
    assert run(cached_constant="STEP = 1\nOTHER = 5\n") == (11, True)
    assert run(cached_constant="STEP = 2\n") == (12, False)
    assert run(cached_inner=FILES["cached_inner"].replace("+", "-")) == (8, False)
