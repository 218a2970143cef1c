import ast
from pathlib import Path

import pytest

import pacbayes_pymc as pb

PACKAGE = Path(pb.__file__).parent
LAYERS = [
    {"smc", "bounds", "losses", "data", "errors"},
    {"certificate", "execution", "storage"},
    {"priors", "pymc_bridge"},
    {"model_classes"},
    {"averaging"},
    {"history", "design", "online"},
    {"plots", "comparison", "scikit"},
    {"__init__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
HEAVY = {"pymc", "pytensor", "arviz", "xarray", "matplotlib", "sklearn", "numba", "formulaic"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "part", sorted({p.relative_to(PACKAGE).parts[0] for p in PACKAGE.rglob("*.py")})
)
def test_imports_point_down(part):
    level = LEVELS[part.removesuffix(".py")]
    for path in [PACKAGE / part] if part.endswith(".py") else (PACKAGE / part).rglob("*.py"):
        for name in imports(path):
            if name[0] == "pacbayes_pymc":
                assert LEVELS[name[1]] <= level, f"{path.name} imports {'.'.join(name)}"
            assert level > 0 or name[0] not in HEAVY, f"{path.name} imports {name[0]}"
