"""Dataclasses come back from a file by their declared types, and a file can name no other."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pytest

import pacbayes_pymc as pb
from pacbayes_pymc import io


class Pair(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Part:
    loss: pb.losses.Loss
    pair: Pair | None = None


@dataclass(frozen=True)
class Whole:
    parts: tuple[Part, ...]
    by_name: dict[Any, list[Part]]
    label: Any = None


PART = Part(pb.losses.LogScore(2.0, _chosen=True), Pair(0.0, 1.0))


def reopened(record, path):
    io.save(path / "record.nc", "Test", record)
    with io.opened(path / "record.nc", "Test") as found:
        return io.from_record(Whole, found)


def test_nested_dataclasses_come_back(tmp_path):
    whole = Whole((PART, Part(pb.losses.Brier())), {("a", 1): [PART]})
    found = reopened(io.to_record(whole), tmp_path)
    assert found == whole
    assert found.parts[0].pair.high == 1


def test_a_label_that_is_a_dataclass_is_kept_as_text(tmp_path):
    assert reopened(io.to_record(Whole((), {}, PART)), tmp_path).label == str(PART)


@pytest.mark.parametrize("loss", [{"kind": "Loss"}, {"kind": "np"}, {"kind": "Squared", "low": 0}])
def test_an_unlisted_type_or_a_missing_field_is_damage(loss, tmp_path):
    record = {"parts": [{"loss": loss, "pair": None}], "by_name": {}, "label": None}
    with pytest.raises(pb.PacBayesError, match="damaged"):
        reopened(record, tmp_path)
