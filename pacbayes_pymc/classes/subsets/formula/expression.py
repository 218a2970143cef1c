"""The Python code in a formula, such as ``log(x)``: the columns that it reads, and its value."""

import ast
import builtins
import keyword
import operator
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import UNQUOTED_BACKTICK_MATCHER
from formulaic.utils.stateful_transforms import stateful_eval

from pacbayes_pymc.classes.subsets.formula import habits
from pacbayes_pymc.data.quirks import Quirks

_MODULES = ("np", "contr")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub)
# The functions to which whole numbers and flags mean something else than their floats do.
_TAKE_ANY_DTYPE = ("C", "I", "hashed", "invert", "bitwise_not", "bitwise_and", "bitwise_or")
_RECODINGS = ("map", "apply")
_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Use(Enum):
    """What code does with a column, which decides the dtype that it gets."""

    ARITHMETIC = auto()  # floats, since whole numbers overflow and flags do not add up
    VALUES = auto()
    METHOD = auto()
    RECODING = auto()  # `.map` and `.cat`, which keep the order of a categorical's levels
    FACTOR = auto()  # all that C() gets


@dataclass(frozen=True)
class Mention:
    """One mention of a column. Whole numbers that open a C() name its levels, and stay whole."""

    column: str
    use: Use
    names_levels: bool = False


@dataclass(frozen=True, eq=False)
class Marked:
    """The arguments of a call of C(), which waits until the levels are checked."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


@dataclass(eq=False)
class CodeState:
    """What code took from the training rows: transforms' states, and values such as x.mean()."""

    states: dict[str, Any] = field(default_factory=dict)
    summaries: dict[int, Any] = field(default_factory=dict)
    complete: bool = False


def tidy(code: str) -> str:
    """Spell code as formulaic does, so that equal terms have equal names."""
    tree, quoted = _parsed(code)
    habits.check_brackets(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in quoted:
            name = quoted[node.id]
            bare = name.isidentifier() and not keyword.iskeyword(name)
            node.id = name if bare else f"`{name}`"
    return ast.unparse(tree)


def _parsed(code: str) -> tuple[ast.Expression, dict[str, str]]:
    """Parse code, with a placeholder for each name in backticks.

    formulaic's own placeholders are random where two would clash, which loses a transform's state.
    """
    pieces = [""]
    for part in UNQUOTED_BACKTICK_MATCHER.split(code):
        if part == "`":
            pieces.append("")
        else:
            pieces[-1] += part
    quoted = {f"_quoted_{place}_": name for place, name in enumerate(pieces[1::2])}
    pieces[1::2] = [f" {placeholder} " for placeholder in quoted]
    return ast.parse("".join(pieces).strip(), mode="eval"), quoted


class Expression:
    """Code in which each mention of a column has a name of its own.

    `columns` are the table's names, or None if there is no table yet.
    """

    def __init__(self, code: str, columns: Collection[str] | None, quirks: Quirks) -> None:
        self._functions = habits.FUNCTIONS | {
            "C": Marked,
            "_real": _real,
            "_either": operator.xor if quirks.unchecked_terms else habits.either,
            "_recoded": TRANSFORMS["I"] if quirks.floats_in_code else _recoded,
        }
        if quirks.python_calls:
            self._functions |= {"pmin": np.minimum, "pmax": np.maximum}
        tree, quoted = _parsed(code)
        for node in (own for own in ast.walk(tree) if isinstance(own, ast.Call)):
            is_marker = ast.unparse(node.func) == habits.MARKER
            if not quirks.python_calls:
                habits.check_arguments(node)
                if is_marker and len(node.args) == 2:  # R has the levels there, and C() contrasts
                    node.keywords.append(ast.keyword("levels", node.args.pop()))
            if is_marker:
                node.func = ast.copy_location(ast.Name("C", ast.Load()), node.func)
        rewriter = _Rewriter(tree, quoted, columns)
        self._code = ast.unparse(rewriter.visit(tree))
        self._mentions = rewriter.mentions
        self.variables = list(dict.fromkeys(own.column for own in self._mentions.values()))

    def evaluate(self, read: Callable[[Mention], pd.Series], rows: int, memory: CodeState) -> Any:
        """Return the code's value. The first call fills `memory`, and later ones use it."""

        def remembered(place: int, value: Any) -> Any:
            if not memory.complete and _is_summary(value, rows):
                memory.summaries[place] = value
            return memory.summaries.get(place, value)

        helpers = self._functions | {"_remembered": remembered}
        columns = {alias: read(mention) for alias, mention in self._mentions.items()}
        with np.errstate(all="ignore"):
            value = stateful_eval(
                self._code, TRANSFORMS | helpers | columns, None, memory.states, None
            )
        memory.complete = True
        return value


def _is_summary(value: Any, rows: int) -> bool:
    if isinstance(value, np.ndarray | pd.Series | pd.Index | list):
        return np.ndim(value) == 0 or len(value) != rows
    return isinstance(value, Number | np.generic | str | pd.Timestamp)


def _real(value: Any) -> Any:
    whole = isinstance(value, np.ndarray | pd.Series) and value.dtype.kind in "iu"
    return value.astype(float) if whole and np.ndim(value) else value


def _recoded(value: Any) -> Any:
    """pandas keeps a categorical that is mapped to numbers categorical."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf":
        return pd.Series(np.asarray(value), value.index)
    return value


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), list(arguments), [])


def _name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "id", getattr(call.func, "attr", "")))


def _is_method(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) not in _MODULES


class _Rewriter(ast.NodeTransformer):
    """Replaces columns by aliases, and wraps the values that need care in helpers' calls."""

    def __init__(
        self, tree: ast.AST, quoted: dict[str, str], columns: Collection[str] | None
    ) -> None:
        self.mentions: dict[str, Mention] = {}
        self._quoted = quoted
        self._columns = columns
        self._calls = 0
        nodes = list(ast.walk(tree))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._locals = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._locals |= {
            node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
        }

    def visit(self, node: ast.AST) -> Any:
        column = self._column(node)
        if column is not None:
            alias = f"_column_{len(self.mentions)}_"
            self.mentions[alias] = Mention(column, self._use(node), self._opens_factor(node))
            return ast.Name(alias)
        arithmetic = self._use(node) is Use.ARITHMETIC and not self._opens_factor(node)
        before = len(self.mentions)
        result: Any = self.generic_visit(node)
        in_own_scope = any(isinstance(above, _OWN_SCOPES) for above in self._ancestors(node))
        if len(self.mentions) == before or in_own_scope:
            return result
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            result = _call("_either", result.left, result.right)
        if isinstance(node, ast.Call) and _name_of(node) != "len":
            if _is_method(node) and _name_of(node) in _RECODINGS and not self._opens_factor(node):
                result = _call("_recoded", result)
            self._calls += 1
            result = _call("_remembered", ast.Constant(self._calls), result)
        if arithmetic and not isinstance(node, ast.Starred | ast.keyword):
            return _call("_real", result)
        return result

    def _column(self, node: ast.AST) -> str | None:
        """Return the column that a node stands for, if any."""
        parent = self._parents.get(node)
        if isinstance(parent, ast.Call) and parent.func is node:
            return None
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Q" and len(node.args) == 1:
            return str(ast.literal_eval(node.args[0]))
        if not isinstance(node, ast.Name | ast.Attribute):
            return None
        name = ast.unparse(node)
        if name in self._quoted:
            return self._quoted[name]
        if name in self._locals or (name in _MODULES and isinstance(parent, ast.Attribute)):
            return None
        known = self._known(name)
        if known is not None:
            return known
        if isinstance(node, ast.Name):
            ours = name in TRANSFORMS or hasattr(builtins, name)
            return None if ours and self._columns is not None else name
        # A name with dots, as R's tables have them, unless it is an attribute of a column.
        first, second = name.split(".")[:2]
        dotted = all(part.isidentifier() for part in name.split("."))
        owned = first in (*_MODULES, *self._locals, *self._quoted) or hasattr(pd.Series, second)
        return name if dotted and not owned else None

    def _known(self, name: str) -> str | None:
        if self._columns is None:
            return None
        if name in self._columns:
            return name
        # Python normalises the letters of a name, such as the µ of µg.
        return next((x for x in self._columns if unicodedata.normalize("NFKC", x) == name), None)

    def _use(self, node: ast.AST) -> Use:
        parent = self._parents.get(node)
        if isinstance(parent, ast.Attribute):
            return Use.RECODING if parent.attr in (*_RECODINGS, "cat") else Use.METHOD
        if isinstance(parent, ast.BinOp | ast.UnaryOp) and isinstance(parent.op, _ARITHMETIC):
            return Use.ARITHMETIC
        if not isinstance(parent, ast.Call) or parent.func is node or _is_method(parent):
            return Use.VALUES
        if _name_of(parent) == "C":
            return Use.FACTOR
        return Use.VALUES if _name_of(parent) in _TAKE_ANY_DTYPE else Use.ARITHMETIC

    def _ancestors(self, node: ast.AST) -> list[ast.AST]:
        parent = self._parents.get(node)
        return [] if parent is None else [parent, *self._ancestors(parent)]

    def _opens_factor(self, node: ast.AST) -> bool:
        """Whether a node is the start of the first argument of C(), as k is in C(k % 2)."""
        below = node
        for above in self._ancestors(node):
            if isinstance(above, ast.Call) and _name_of(above) == "C":
                return below in above.args[:1]
            if getattr(above, "col_offset", -1) != getattr(node, "col_offset", None):
                return False
            below = above
        return False
