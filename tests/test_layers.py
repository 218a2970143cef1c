import ast
import graphlib
from pathlib import Path

import pytest

import pacbayes_pymc as pb

PACKAGE = Path(pb.__file__).parent
LAYERS = [
    {"errors"},
    {"data", "bounds", "losses"},
    {"core", "io"},
    {"engines"},
    {"classes"},
    {"averaging"},
    {"history", "design", "online"},
    {"plots", "comparison", "scikit"},
    {"__init__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
HEAVY = {"pymc", "pytensor", "arviz", "xarray", "matplotlib", "sklearn", "numba", "formulaic"}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path):
    """Yield every imported name, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path.name} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_of(name):
    for option in (name, f"{name}.__init__"):
        if option in MODULES:
            return option
    return module_of(name.rpartition(".")[0]) if "." in name else None


GRAPH = {name: set(filter(None, map(module_of, imports(path)))) for name, path in MODULES.items()}


def level_of(module):
    return LEVELS[module.split(".")[1]]


def test_imports_point_down():
    upward = [(a, b) for a, own in GRAPH.items() for b in own if level_of(b) > level_of(a)]
    assert not upward


def test_there_is_no_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(MODULES)
    twin = GRAPH | {"pacbayes_pymc.errors": {"pacbayes_pymc.averaging.fitting"}}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(twin).prepare()


def test_the_lowest_layers_need_no_heavy_library():
    for name, path in MODULES.items():
        if level_of(name) <= LEVELS["data"]:
            assert not HEAVY & {own.split(".")[0] for own in imports(path)}, name


def test_no_kind_of_class_imports_another():
    kinds = ("pymc", "subsets", "estimators")
    crossing = {
        (a.split(".", 2)[2], b.split(".")[2])
        for a, own in GRAPH.items()
        for b in own
        if all(m.split(".")[1] == "classes" and m.split(".")[2] in kinds for m in (a, b))
        and a.split(".")[2] != b.split(".")[2]
    }
    # Writing a formula as a PyMC model, and drawing from PyMC's distributions, need that kind.
    assert crossing <= {("subsets.to_pymc", "pymc"), ("estimators.hyperparameters", "pymc")}
