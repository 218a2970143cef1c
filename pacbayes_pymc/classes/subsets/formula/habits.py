"""What people who come from R write in a formula: taken as meant, or answered with what to use."""

import ast
import functools
import re
from typing import Any

import numpy as np

from pacbayes_pymc.errors import PacBayesError

# R's functions that mean here what they mean there.
FUNCTIONS: dict[str, Any] = {
    "sqrt": np.sqrt,
    "log": lambda values, base=None: np.log(values) / (1 if base is None else np.log(base)),
    "floor": np.floor,
    "ceiling": np.ceil,
    "mean": np.mean,
    "c": lambda *values: list(values),
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "ifelse": np.where,
    "pmin": lambda *values: functools.reduce(np.minimum, values),
    "pmax": lambda *values: functools.reduce(np.maximum, values),
    "offset": lambda values: values,
}
# R's word for what formulaic calls C.
MARKER = "factor"

_SPLINE = "Use bs(x, df=4) or cr(x, df=4). A spline keeps the certificate if you state its knots."
_ADVICE = {
    "cbind": (
        "For successes and failures, add a column with their sum, and write "
        "pb.Subsets('successes ~ ...', family='binomial', trials='total')."
    ),
    "Surv": (
        "A formula has no censoring. Write survival times as a PyMC model with pm.Censored, and "
        "pass that as the class."
    ),
    "relevel": "Use C(x, Treatment('level')), or order the categories of the column.",
    "ordered": "Use C(x, Poly), or make the column an ordered pandas Categorical.",
    "interaction": "Write a:b.",
    "cut": "Make it a column of the data, with pd.cut.",
    "ns": _SPLINE,
    "s": _SPLINE,
}
_QUOTED = r"""(`[^`]*`|'[^']*'|"[^"]*")"""
# In Python ^ is "exclusive or", which nobody means beside a number.
_POWER = re.compile(r"\^(?=\s*\(?\s*-?\s*[\d.])")
_BASE = re.compile(r"((?<![\w.])[\d.]+\s*)\^")
_FLAGS = re.compile(r"(?<==)\s*(TRUE|FALSE)(?=\s*[,)])")
_AS_FACTOR = re.compile(r"(?<![\w.])as\.factor(?=\()")


def as_python(code: str) -> str:
    """Respell R's x^2, raw=TRUE and as.factor(x), outside of quotes."""
    parts = re.split(_QUOTED, code)
    for place in range(0, len(parts), 2):
        part = _AS_FACTOR.sub(MARKER, _BASE.sub(r"\1**", _POWER.sub("**", parts[place])))
        parts[place] = _FLAGS.sub(lambda found: found[1].title(), part)
    return "".join(parts)


def either(left: Any, right: Any) -> Any:
    """Stand for a ^ between two columns, which is a power in R and binds less tightly here."""
    if any(np.asarray(own).dtype.kind not in "biu" or np.max(own) > 1 for own in (left, right)):
        raise PacBayesError("In a formula's code, ^ means 'exclusive or'. For a power, write **.")
    return left ^ right


def check_brackets(tree: ast.AST) -> None:
    """Refuse a == 1 & b, which Python reads as a == (1 & b)."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Compare):
            continue
        ends = [(node.left, "col_offset"), (node.comparators[-1], "end_col_offset")]
        bare = [own for own, end in ends if getattr(own, end) == getattr(node, end)]
        sides = [*bare, *node.comparators[:-1]]
        if any(isinstance(getattr(own, "op", None), ast.BitAnd | ast.BitOr) for own in sides):
            raise PacBayesError(
                "In a formula's code, & and | bind more tightly than a comparison. Put brackets "
                "round each, as in I((a == 1) & (b > 0))."
            )


def check_arguments(call: ast.Call) -> None:
    """Refuse np.maximum(a, b, c), in which NumPy takes c for the place of the result."""
    name = ast.unparse(call.func)
    function = FUNCTIONS.get(name, getattr(np, name.removeprefix("np."), None))
    if isinstance(function, np.ufunc) and len(call.args) > function.nin:
        raise PacBayesError(
            f"In a formula's code, {name} is given {len(call.args)} arguments, and takes "
            f"{function.nin}. Nest the calls, or for several columns use pmin or pmax."
        )


def check_function(code: str) -> None:
    """Refuse a call of a function of R's that has another form here."""
    called = re.match(r"\w+(?=\()", code)
    if called and called[0] in _ADVICE:
        raise PacBayesError(f"A formula cannot use {code}. {_ADVICE[called[0]]}")


def check_operator(symbol: str) -> None:
    """Refuse the bar of a random effect."""
    if symbol.startswith("|"):
        raise PacBayesError(
            "A formula here has no effects by group, such as (1 | g). Write it as a PyMC model, or "
            "as a bambi.Model, and pass that as the class. For a fixed effect of each group, write "
            "C(g)."
        )
