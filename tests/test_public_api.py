"""A program written against a release keeps working: its names and arguments all remain."""

import inspect
import json
from pathlib import Path

import pytest

import pacbayes_pymc as pb

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "api-v1.json").read_text("utf-8"))


@pytest.mark.parametrize("owner", sorted({name.split(".")[0] for name in RELEASED}))
def test_released_names_and_arguments_remain(owner):
    for name, released in RELEASED.items():
        if name.split(".")[0] != owner:
            continue
        found = pb
        for part in name.split("."):
            found = getattr(found, part)
        if released is None:
            continue
        parameters = inspect.signature(found).parameters
        positional = released["positional"]
        assert list(parameters)[: len(positional)] == positional, name
        assert set(released["keywords"]) <= set(parameters), name
        required = {
            own.name
            for own in parameters.values()
            if own.default is own.empty and own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)
        }
        assert required <= set(released["required"]), name
