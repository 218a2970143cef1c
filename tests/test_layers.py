import ast
import graphlib
from pathlib import Path

import pytest

import pacbayes_pymc as pb

PACKAGE = Path(pb.__file__).parent
LAYERS = [
    {"errors", "_version"},
    {"data", "_betting", "bounds", "losses"},
    {"core", "io"},
    {"engines"},
    {"classes"},
    {"averaging"},
    {"diagnostics"},
    {"tuning"},
    {"forecasting"},
    {"certificates"},
    {"results"},
    {"fitting"},
    {"history", "design", "online"},
    {"plots", "comparison", "scikit"},
    {"report"},
    {"__init__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
KINDS = ("pymc", "subsets", "estimators")
HEAVY = {"pymc", "pytensor", "arviz", "xarray", "matplotlib", "sklearn", "numba", "formulaic"}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path, eager=False):
    """Yield every imported name; unless `eager`, also inside functions and under TYPE_CHECKING."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in tree.body if eager else ast.walk(tree):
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
# `Fit.report` is a method, and its page has the plots of a `Fit`.
GRAPH["pacbayes_pymc.results.result"].remove("pacbayes_pymc.report.page")


def level_of(module):
    return LEVELS[module.split(".")[1]]


def test_imports_point_down():
    upward = [(a, b) for a, own in GRAPH.items() for b in own if level_of(b) > level_of(a)]
    assert not upward


def test_there_is_no_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(MODULES)
    twin = GRAPH | {"pacbayes_pymc.errors": {"pacbayes_pymc.fitting.entry"}}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(twin).prepare()


def test_the_lowest_layers_need_no_heavy_library():
    for name, path in MODULES.items():
        if level_of(name) <= LEVELS["data"]:
            assert not HEAVY & {own.split(".")[0] for own in imports(path)}, name


def test_importing_the_package_needs_neither_matplotlib_nor_scikit_learn():
    reached = set()
    waiting = ["pacbayes_pymc"]
    while waiting:
        name = waiting.pop()
        if name and name not in reached:
            reached.add(name)
            waiting.append(name.rpartition(".")[0])
            if module := module_of(name):
                waiting += imports(MODULES[module], eager=True)
    assert "pacbayes_pymc.plots.axes" in reached
    assert not {"matplotlib", "sklearn"} & reached


def test_nothing_above_the_classes_imports_from_inside_a_kind():
    inside = tuple(f"pacbayes_pymc.classes.{kind}." for kind in KINDS)
    reaching_in = {
        (a.split(".", 1)[1], b.split(".", 2)[2])
        for a, own in GRAPH.items()
        for b in own
        if level_of(a) > LEVELS["classes"] and b.startswith(inside)
    }
    assert reaching_in <= {
        # The public `temper` and its Potentials are written into a user's own PyMC model.
        ("__init__", "pymc.tempering"),
        # `joint_model` returns a PyMC model, whatever the kinds of its classes.
        ("fitting.joint_model", "pymc.tempering"),
        # A trace's summary leaves out the helper variables of a learned PyMC prior.
        ("results.export", "pymc.history.mixture_model"),
        # An older file may hold one of those, which its class no longer has.
        ("results.loading", "pymc.history.mixture_model"),
    }


def test_no_kind_of_class_imports_another():
    crossing = {
        (a.split(".", 2)[2], b.split(".")[2])
        for a, own in GRAPH.items()
        for b in own
        if all(m.split(".")[1] == "classes" and m.split(".")[2] in KINDS for m in (a, b))
        and a.split(".")[2] != b.split(".")[2]
    }
    # Writing a formula as a PyMC model, and drawing from PyMC's distributions, need that kind.
    as_models = {("subsets.to_pymc", "pymc"), ("subsets.streaming", "pymc")}
    assert crossing <= {*as_models, ("estimators.hyperparameters", "pymc")}
