"""From the text of a formula to its terms, by formulaic's tokenizer and parser."""

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Operator, OrderedSet, Token

from pacbayes_pymc.classes.subsets.formula import habits
from pacbayes_pymc.classes.subsets.formula.expression import Expression, tidy
from pacbayes_pymc.data.quirks import Quirks
from pacbayes_pymc.errors import PacBayesError

# The solvers hold a matrix of all pairs of columns, and sweep it at every step.
MOST_COLUMNS = 2000
# A product may exceed the limit for a while, as the formula may go on to remove terms.
_MOST_IN_PRODUCT = 2 * MOST_COLUMNS


class Factor(NamedTuple):
    """A column (`kind` is "lookup"), some code ("python") or a number ("literal")."""

    text: str
    kind: str

    def variables(self, columns: Collection[str] | None) -> list[str]:
        """Return the names of the columns that it reads."""
        if self.kind == "python":
            # The calls are checked later, when the table is known.
            return Expression(self.text, columns, Quirks(python_calls=True)).variables
        return [self.text] if self.kind == "lookup" else []

    @property
    def is_offset(self) -> bool:
        """Whether it is added to the linear predictor as it is."""
        return self.kind == "python" and self.text.startswith("offset(")


Term = tuple[Factor, ...]
INTERCEPT = Factor("1", "literal")


@dataclass(frozen=True)
class Parsed:
    """A formula's response, its terms without the intercept, all it spells out, and offsets."""

    response: Factor
    terms: tuple[Term, ...]
    written: tuple[Factor, ...]
    offsets: tuple[Factor, ...]


def term_name(term: Term) -> str:
    """Name a term as the user would."""
    return ":".join(factor.text for factor in term)


def parse(formula: str, columns: Collection[str] = (), apart: Collection[str] = ()) -> Parsed:
    """Read a formula, in which a dot stands for the `columns` that have no other role.

    Those are not `apart`, and neither the response nor an offset reads them.
    The parser sees only placeholders, so no column's name can pass for another or for syntax.
    """
    places: dict[Factor, str] = {}

    def placeholder(factor: Factor) -> str:
        return places.setdefault(factor, f"_factor_{len(places)}_")

    try:
        words = [_word(token, placeholder) for token in tokenize(formula)]
        written = tuple(places)
        fixed = [written[0], *(factor for factor in written if factor.is_offset)]
        left = [*apart, *(name for factor in fixed for name in factor.variables(columns))]
        others = [placeholder(Factor(name, "lookup")) for name in columns if name not in left]
        parsed = Formula.from_spec(
            " ".join(words),
            parser=DefaultFormulaParser(operator_resolver=_BoundedOperators()),
            context={"__formulaic_variables_available__": others},
        )
        factors = {word: factor for factor, word in places.items()}
        response, terms = (
            [tuple(factors.get(f.expr, Factor(f.expr, "literal")) for f in t.factors) for t in side]
            for side in (parsed.lhs, parsed.rhs)
        )
    except PacBayesError:
        raise
    except (FormulaicError, SyntaxError, AttributeError, LookupError, TypeError, ValueError) as e:
        reason = str(e).partition("\n")[0].rstrip(".")
        for factor, word in places.items():
            reason = reason.replace(word, factor.text)
        raise PacBayesError(
            f"Cannot read the formula {formula!r}: {reason}. Write it as 'y ~ a + b', with "
            "backticks round names that have spaces, and arithmetic as Python's code inside I(), "
            "such as I(a / 1000), I(~flag) or I(a.isin([1, 2]))."
        ) from None
    if response != [written[:1]]:
        raise PacBayesError(f"The formula {formula!r} must have one response.")
    if terms[:1] != [(INTERCEPT,)]:
        raise PacBayesError("Every subset has an intercept. Remove '0' or '-1' from the formula.")
    if len(terms) - 1 > MOST_COLUMNS:
        raise _too_many(str(len(terms) - 1))
    offsets = [term for term in terms if any(factor.is_offset for factor in term)]
    if crossed := [term for term in offsets if len(term) > 1]:
        raise PacBayesError(
            f"An offset has no coefficient, so it cannot be part of {term_name(crossed[0])!r}. Add "
            "it at the end of the formula, on its own."
        )
    free = tuple(term for term in terms[1:] if term not in offsets)
    return Parsed(written[0], free, written, tuple(term[0] for term in offsets))


def _word(token: Token, placeholder: Callable[[Factor], str]) -> str:
    if token.kind is Token.Kind.PYTHON:
        habits.check_function(token.token)
        return placeholder(Factor(tidy(habits.as_python(token.token)), "python"))
    if token.kind is Token.Kind.OPERATOR:
        habits.check_operator(token.token)
    if token.kind is Token.Kind.NAME and token.token != ".":
        return placeholder(Factor(token.token, "lookup"))
    return "%in%" if token.token == "in" else str(token.token)


def _too_many(count: str) -> PacBayesError:
    return PacBayesError(
        f"The formula gives {count} terms, and the limit is {MOST_COLUMNS}. Name fewer columns or "
        "interactions, or screen them on other rows."
    )


def _products(left: Iterable[Any], right: Iterable[Any]) -> OrderedSet:
    found: dict[Any, None] = {}
    for first, second in itertools.product(left, right):
        found[first * second] = None
        if len(found) > _MOST_IN_PRODUCT:
            raise _too_many(f"more than {_MOST_IN_PRODUCT}")
    return OrderedSet(found)


def _crossed(left: OrderedSet, right: OrderedSet) -> OrderedSet:
    return OrderedSet([*left, *right, *_products(left, right)])


def _power(terms: OrderedSet, exponent: OrderedSet) -> OrderedSet:
    written = ":".join(map(str, exponent))
    if not written.isdigit() or int(written) == 0:
        raise ValueError("a power of terms must be a positive whole number")
    found = terms
    for _ in range(min(int(written), len(terms)) - 1):
        found = _products(found, terms)
    return found


class _BoundedOperators(DefaultOperatorResolver):
    """formulaic's operators, with products that stop as soon as they have too many terms."""

    @property
    def operators(self) -> list[Operator]:
        bounded: dict[str, Any] = {":": _products, "*": _crossed, "^": _power, "**": _power}
        return [
            Operator(
                own.symbol,
                arity=own.arity,
                precedence=own.precedence,
                associativity=own.associativity,
                to_terms=bounded[own.symbol],
            )
            if own.symbol in bounded
            else own
            for own in super().operators
        ]
