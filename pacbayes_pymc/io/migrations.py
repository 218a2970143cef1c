"""How the content of an older file becomes what this release would have written.

Nothing else knows of versions. What an older release did otherwise is written into the record: as
the value that a missing key stood for, or as `Quirks`.
"""

from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.io.encoding import READERS, Readers, decode

_SECOND_QUIRKS = (
    "exact_text",
    "any_size",
    "keeps_declared_levels",
    "python_calls",
    "fixed_units",
    "merges_equal_arrays",
    "response_as_column",
)
_FIRST_QUIRKS = (
    *_SECOND_QUIRKS,
    "keeps_redundant_columns",
    "drops_products_with_one",
    "floats_in_code",
    "unchecked_terms",
    "raw_predictions",
    "columns_by_position",
    "trains_on_codes",
)
# By the format that first held the rows, which a record named as its "conventions".
_QUIRKS = {1: _FIRST_QUIRKS, 2: _SECOND_QUIRKS, 3: ()}


def _first_index(values: np.ndarray, names: list[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(values, names=names)
    labels = values.tolist() if values.dtype.kind == "O" else values
    return pd.Index(labels, name=names[0], tupleize_cols=False)


# Format 1 kept no dtype of pandas, so these leave pandas to guess it.
_FIRST_READERS: Readers = {
    **READERS,
    "index": _first_index,
    "series": lambda values, index, name: pd.Series(values, index=index, name=name),
    "frame": lambda index, names, columns: READERS["frame"](
        index, names, [pd.Series(values) for values in columns]
    ),
    "time": pd.Timestamp,
}


def _with_decimals(column: Any) -> Any:
    """Format 1 wrote a Decimal as text. No class took numbers as text, so these were Decimals."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    values = np.asarray(column, dtype=object)
    try:
        numbers = [Decimal(item) if isinstance(item, str) else item for item in values.flat]
    except InvalidOperation:
        return column
    restored = np.fromiter(numbers, dtype=object).reshape(values.shape)
    if isinstance(column, pd.Series):
        return pd.Series(restored, column.index, name=column.name)
    return restored


def _upgrade_first_fit(content: dict[str, Any]) -> None:
    content.update(records=None, groups=None, weights=None)  # the weights follow from ln Z
    if content["certificate"]:
        content["certificate"] |= {"baseline": None, "reference": "prior", "units": "rows"}
    for own in content["classes"].values():
        own["conventions"] = 1
        own["source"] = {name: _with_decimals(values) for name, values in own["source"].items()}


def _upgrade_first_design(content: dict[str, Any]) -> None:
    content["ordered"] = []
    tables = [content["pool"], content["state"]["measured"], content["state"]["pending"]]
    for raw in filter(None, tables):
        for name, values in raw["columns"].items():
            # A design also carries columns that no class reads, so "007" may be an identifier.
            is_text = name not in content["levels"] and values.dtype.kind == "O"
            if is_text and any("." in str(item) for item in values.flat):
                raw["columns"][name] = _with_decimals(values)


def _from_first(kind: str, content: Any) -> None:
    if kind == "Fit":
        _upgrade_first_fit(content)
    elif kind == "SequentialDesign":
        _upgrade_first_design(content)
    elif kind.startswith("Online"):
        counts = ("windows", "rows", "records", "first_records", "first_entries", "known")
        content["progress"]["memory"] = {"waiting": None, "first": None} | dict.fromkeys(counts, 0)
        ledger = content["progress"]["ledger"]
        # It now ends in the squared test and training losses, which the losses bound from above.
        for name in ("sums", "points"):
            ledger[name] = ledger[name][..., [0, 1, 2, 3, 1, 2]]


def _fill(record: dict[str, Any] | None, **meant: Any) -> None:
    """Add the keys that only some files of a format have."""
    if record is not None:
        record |= {key: value for key, value in meant.items() if key not in record}


def _upgrade_summaries(summaries: dict[Any, Any]) -> None:
    for summary in summaries.values():
        if summary["kind"] == "estimator":
            _fill(summary, coded=True)
        elif summary["kind"] == "PyMC":
            _fill(summary, hierarchies=False)


def _upgrade_second_prior(prior: dict[str, Any] | None) -> None:
    if prior:
        _fill(prior, descriptions={})
        for task in prior["tasks"].values():
            _upgrade_summaries(task["lessons"])


def _upgrade_second_fit(content: dict[str, Any]) -> None:
    _fill(content, widens=False, checks=None, dropped=0)
    _fill(content["weights"], name="evidence")
    for own in content["classes"].values():
        own["rounded"] = False
        own["shown"] = None  # numbers were a group's codes, and new rows were taken as they came
        _fill(own, shrinks=False)
        _fill(own["outcome"], values=None)
        if own["prior"]:
            _upgrade_summaries(own["prior"]["lessons"])
    if certificate := content["certificate"]:
        certificate |= {"scope": "", "knows_exposure": False, "capping": None}
        if certificate["baseline"] is None:  # which now means that there is none
            certificate["baseline"] = np.nan


def _upgrade_second_gibbs(progress: dict[str, Any], extras: dict[str, Any]) -> None:
    state = progress["state"]
    _fill(extras, joined=None, first_rows=None, formulas=[])
    _upgrade_second_prior(extras["prior"])
    if extras["first_rows"]:
        extras["first_rows"]["conventions"] = 2
    if state:  # a formula has no particles before its first rows are complete
        early = state.pop("early")  # no rows were kept beyond those
        parts = early and [early | {"places": np.arange(len(early["response"]))}]
        kept = {"share": 1.0, "parts": parts or []} if parts or not progress["seen"] else None
        state |= {"kept": kept, "anchor": None, "strayed": False}


def _from_second(kind: str, content: Any) -> None:
    if kind.startswith("Online") and content["arguments"]["bound"] == "slides":
        content["arguments"]["bound"] = "haddouche-guedj"
    if kind == "Fit":
        _upgrade_second_fit(content)
    elif kind == "MixturePrior":
        _upgrade_second_prior(content)
    elif kind == "SequentialDesign":
        _fill(content["design"], strategy="volatility")
        _upgrade_second_prior(content["prior"])
    elif kind == "OnlineGibbs":
        _upgrade_second_gibbs(content["progress"], content["extras"])
    elif kind.startswith("Online"):
        _fill(content["extras"], standardises=False)


def _name_quirks(record: dict[str, Any] | None) -> None:
    """Upgrade a record that holds rows, which a class will read again."""
    if record and "conventions" in record:
        record["quirks"] = dict.fromkeys(_QUIRKS[record.pop("conventions")], True)


def _within_third(kind: str, content: Any) -> None:
    """Make the changes that format 3 has had since its first files."""
    if kind.startswith("Online"):
        _fill(content["progress"], intervals=None)
    if kind == "OnlineGibbs":
        _name_quirks(content["extras"]["first_rows"])
    if kind == "Fit":
        _fill(content, timeline=None, backtest=None, threshold=0.5)
        _fill(content["certificate"], predictor="draw", prediction_baseline=None)
        _fill(content, calibration=None, certifier=None, independence=None, findings=())
        _fill(content, energy=content["loss"] if content.pop("learned_from_loss", False) else None)
        _fill(content, sampling=(1000, 4, content["seed"], "auto"), refits={}, errors_tried={})
        _fill(content["loo"], repeats=None, left_out="rows", units=None)
        for own in content["classes"].values():
            _name_quirks(own)
            _fill(own, scale="")
    elif kind == "SequentialDesign" and "levels" in content:
        content["state"]["levels"] = content.pop("levels")
    elif kind.startswith("Online") and "waiting_rows" not in content["progress"]["memory"]:
        memory = content["progress"]["memory"]
        rows = memory["waiting"]
        memory["waiting"] = [rows | {"origin": None, "new_groups": False}] if rows else []
        memory["waiting_rows"] = len(rows["index"]) if rows else 0


# For each version: what changes its content, in place, into that of the next, or into today's.
UPGRADES = {1: _from_first, 2: _from_second, 3: _within_third}


def upgraded(manifest: Any, arrays: dict[Any, np.ndarray], version: int, kind: str) -> Any:
    """Decode a file's content as its version meant it, and change it into today's."""
    content = decode(manifest, arrays, _FIRST_READERS if version == 1 else READERS)
    for own in range(version, len(UPGRADES) + 1):
        UPGRADES[own](kind, content)
    return content
