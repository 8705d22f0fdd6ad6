"""Reads a formula. Names and numbers are taken out first, so formulas of one pattern share one sqlglot parse."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp

FUNCTIONS = ("abs", "ceil", "exp", "floor", "greatest", "if", "least", "ln", "max", "min", "power", "round", "sqrt")
MAX_NESTING = 32
MAX_LENGTH = 200_000
MAX_SHAPE_OPERANDS = 200
_WORDS = {"and", "or", "not", "case", "when", "then", "else", "end", "between"}
_QUOTED = r'"(?:[^"]|"")+"|\[[^\]]+\]|“[^”]+”'
_NEXT = r"['’](?:\+1(?:(?![\w.%])|(?=(?:meter|service|object)data_)))?"
"""The next period is ' or '+1. In X'+10 and X'+1.5 the 1 is part of a number."""
_OTHER_PERIOD = re.compile(r"[-+]\d+(?![\w.%]|\s*\*\s*[^\W\d])")
"""After ', this could be a number of periods as well as a number to add. A factor before a name is only a number."""
_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))(?P<percent>%)?"
    rf"|(?P<name>(?:{_QUOTED}|\w+)(?:\.(?:{_QUOTED}|\w+))*)(?P<next>{_NEXT})?(?P<call>\s*\()?"
    r"|(?P<sign><=|>=|<>|!=|==|[-+*/(),<>=^])|(?P<space>\s+)"
)
_FULL_WIDTH = str.maketrans("（），＋－×÷＊／−", "(),+-*/*/-")
_COMPARISONS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.EQ, exp.NEQ, exp.Between)
_LOGIC = (exp.And, exp.Or, exp.Not)
_UNIT_PRESERVING = (exp.Paren, exp.Neg, exp.Abs, exp.Ceil, exp.Floor, exp.Round)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Pow, exp.Sqrt, exp.Exp, exp.Ln)
_CHOICES = (exp.Greatest, exp.Least, exp.Case, exp.If)
_ALLOWED = (*_COMPARISONS, *_LOGIC, *_UNIT_PRESERVING, *_ARITHMETIC, *_CHOICES, exp.Column, exp.Identifier)

Node = Any


class FormulaError(ValueError):
    """What is wrong with a formula. The caller knows the row."""

    def __init__(self, cause: str, remedy: str = "Correct the formula.") -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy


class When(StrEnum):
    """Which value of a name a formula takes. The letter starts the name's placeholder in a pattern."""

    NOW = "x"
    NEXT = "n"
    STEP = "m"
    """The next period's value less this one's."""


class Use(NamedTuple):
    """One value that a formula reads. `name` is an index into the formula's names."""

    when: When
    name: int


@dataclass(frozen=True)
class Parsed:
    """A formula whose names are replaced by x0, x1, ... (n0 for the next period), and numbers by c0, c1, ..."""

    pattern: str
    names: list[tuple[str, ...]]
    numbers: list[str]

    @property
    def constants(self) -> list[float]:
        return [float(text[:-1]) / 100 if text.endswith("%") else float(text) for text in self.numbers]

    @property
    def tree(self) -> Node:
        return _tree(self.pattern)


@lru_cache(maxsize=256)
def parse(text: str, *, needs_name: bool = True) -> Parsed:
    """
    >>> parse('(M1.PAP + "pump 2") * 50%')
    Parsed(pattern='( x0 + x1 ) * c0', names=[('M1', 'PAP'), ('pump 2',)], numbers=['50%'])
    >>> parse("(M1'+1-M1) * 2").pattern, parse("M1' + 1").pattern
    ('( n0 - x0 ) * c0', 'n0 + c0')
    """
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula is longer than {MAX_LENGTH:,} characters", "Use a members filter.")
    text = re.sub(
        rf"({_QUOTED})|[^\"\[“]+",
        lambda part: part[1] or part[0].translate(_FULL_WIDTH),
        text.strip().removeprefix("="),
    )
    names: dict[tuple[str, ...], int] = {}
    numbers: list[str] = []
    pattern = []
    at = depth = 0
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise FormulaError(f'"{text[at]}" has no meaning in a formula', 'Put a name with such signs in "quotes".')
        at = token.end()
        if token["next"] in ("'", "’") and (other := _OTHER_PERIOD.match(text, at)):
            raise FormulaError(
                f"{token[0]}{other[0]} could mean another period, and a formula can read only the next",
                "Write '+1 for the next period. To add or subtract a number, put spaces around its sign.",
            )
        word = (token["name"] or "").lower()
        if token["number"]:
            pattern.append(f"c{len(numbers)}")
            numbers.append(token[0])
        elif word in _WORDS or (token["call"] and word in FUNCTIONS):
            pattern.append({"max": "greatest", "min": "least"}.get(word, word) + " (" * bool(token["call"]))
        elif token["call"]:
            raise FormulaError(f"{token['name']}() is not allowed", f"The functions are {', '.join(FUNCTIONS)}.")
        elif word:
            parts = re.findall(rf"{_QUOTED}|\w+", token["name"])
            name = tuple(part[1:-1].replace('""', '"') if part[0] in '"[“' else part for part in parts)
            pattern.append(f"{'n' if token['next'] else 'x'}{names.setdefault(name, len(names))}")
        elif token["sign"]:
            pattern.append(token["sign"])
        depth += token[0].endswith("(") - (token[0] == ")")
        if depth > MAX_NESTING:
            raise FormulaError(f"The formula nests more than {MAX_NESTING} deep", "Move a part into its own object.")
    if needs_name and not names:
        raise FormulaError("The formula names no point or object", 'Quote ids that are numbers: "1001"."10101".')
    parsed = Parsed(" ".join(pattern), list(names), numbers)
    _tree(parsed.pattern)
    return parsed


@lru_cache(maxsize=4096)
def _tree(pattern: str) -> Node:
    try:
        tree = sqlglot.parse_one(f"({pattern})", dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise FormulaError(
            "The formula does not parse", "Check its brackets and the signs between its names."
        ) from error
    for node in tree.walk():
        if not isinstance(node, _ALLOWED) or (
            isinstance(node, exp.Column) and not re.fullmatch(r"[xnc]\d+", node.name)
        ):
            raise FormulaError("The formula is not plain arithmetic", "Check that there is a sign between its names.")
    return tree


def use_of(node: Node) -> Use | None:
    """The value that a node reads, if it is a name, or a name's next value less its present one."""
    if isinstance(node, exp.Sub) and isinstance(node.left, exp.Column) and isinstance(node.right, exp.Column):
        later, now = node.left.name, node.right.name
        return Use(When.STEP, int(now[1:])) if (later[0], now[0], later[1:]) == ("n", "x", now[1:]) else None
    return Use(When(node.name[0]), int(node.name[1:])) if isinstance(node, exp.Column) and node.name[0] != "c" else None


def _summands(node: Node) -> Iterator[tuple[float, Node]]:
    """The terms of a sum, each with its sign. A long sum is a deep tree, so it is walked without recursion."""
    pending = [(1.0, node)]
    while pending:
        sign, node = pending.pop()
        if isinstance(node, exp.Add | exp.Sub):
            pending += [(-sign if isinstance(node, exp.Sub) else sign, node.right), (sign, node.left)]
        elif isinstance(node, exp.Paren | exp.Neg):
            pending.append((-sign if isinstance(node, exp.Neg) else sign, node.this))
        else:
            yield sign, node


def weights(node: Node, constants: Sequence[float]) -> dict[Use | None, float] | None:
    """A formula as a weighted sum, with its constant term under None; or None if it is no such sum."""
    total: dict[Use | None, float] = {}
    for sign, part in _summands(node):
        found: dict[Use | None, float]
        if isinstance(part, exp.Column):
            found = {use: 1.0} if (use := use_of(part)) else {None: constants[int(part.name[1:])]}
        elif isinstance(part, exp.Mul | exp.Div):
            left, right = weights(part.left, constants), weights(part.right, constants)
            if left is None or right is None:
                return None
            if isinstance(part, exp.Mul) and list(left) == [None]:
                left, right = right, left
            if list(right) != [None]:
                return None
            if isinstance(part, exp.Div) and not right[None]:
                raise FormulaError("The formula divides by zero")
            found = {use: w * right[None] if isinstance(part, exp.Mul) else w / right[None] for use, w in left.items()}
        else:
            return None
        for use, weight in found.items():
            total[use] = total.get(use, 0.0) + sign * weight
    return total


Quantity = tuple[float, str | None] | None
"""The power of usage in an expression and what it measures; None for a plain number, which fits anything."""


def quantity(node: Node, of_use: Callable[[Use], Quantity], constants: Sequence[float]) -> Quantity:
    """Work out an expression's dimension, and refuse one that adds or compares different ones.

    Usage times a share has power 1, so it sums over time. Usage divided by usage has power 0: a ratio, which does not.
    """

    def alike(parts: list[Node]) -> Quantity:
        found = [known for part in parts if part is not None and (known := quantity(part, of_use, constants))]
        kinds = {kind for _, kind in found if kind}
        if len(kinds) > 1:
            raise FormulaError(
                f"The formula adds or compares {' and '.join(sorted(kinds))}", "Convert one in an object of its own."
            )
        powers = {power for power, _ in found}
        return (powers.pop() if len(powers) == 1 else float("nan"), next(iter(kinds), None)) if found else None

    if use := use_of(node):
        return of_use(use)
    if isinstance(node, exp.Column):
        return None
    if isinstance(node, _UNIT_PRESERVING):
        return quantity(node.this, of_use, constants)
    if isinstance(node, exp.Case | exp.If):
        branches = node.args["ifs"] if isinstance(node, exp.Case) else [node]
        for branch in branches:
            quantity(branch.this, of_use, constants)
        return alike(
            [*(branch.args["true"] for branch in branches), node.args.get("default") or node.args.get("false")]
        )
    if isinstance(node, exp.Mul | exp.Div):
        left, right = (quantity(side, of_use, constants) for side in (node.left, node.right))
        if not right or (not left and isinstance(node, exp.Mul)):
            return left or right
        return (left[0] if left else 0) + right[0] * (1 if isinstance(node, exp.Mul) else -1), None
    if isinstance(node, exp.Sqrt | exp.Pow):
        base = quantity(node.this, of_use, constants)
        power: dict[Use | None, float] | None
        power = weights(node.expression, constants) if isinstance(node, exp.Pow) else {None: 0.5}
        return base and (base[0] * power[None] if power and list(power) == [None] else float("nan"), None)
    if isinstance(node, _LOGIC):
        for part in node.iter_expressions():
            quantity(part, of_use, constants)
        return 0, None
    found = alike(list(node.iter_expressions()))
    return found if isinstance(node, exp.Add | exp.Sub | exp.Greatest | exp.Least) else (0, None)


@lru_cache(maxsize=4096)
def shape(pattern: str, dials: frozenset[int], x_taken: int = 0, c_taken: int = 0) -> tuple[str, list[Use]]:
    """A pattern as SQL over the lists x and c, and what each element of x stands for. Only `dials` have steps.

    The first `x_taken` and `c_taken` elements of the lists are passed over, since another pattern has them.
    """
    uses: dict[Use, int] = {}

    def rewrite(node: Node) -> Node:
        if (use := use_of(node)) and (use.when != When.STEP or use.name in dials):
            return exp.var(f"x[{uses.setdefault(use, len(uses)) + x_taken + 1}]")
        return exp.var(f"c[{int(node.name[1:]) + c_taken + 1}]") if isinstance(node, exp.Column) else node

    tree = _tree(pattern).transform(rewrite)
    for node in list(tree.find_all(exp.Round)):
        if node.args.get("decimals"):
            node.set("decimals", exp.cast(node.args["decimals"], "INT"))
    for node in reversed(list(tree.find_all(exp.Paren))):
        if isinstance(node.this, (*_COMPARISONS, *_LOGIC)) and isinstance(
            node.parent, exp.Add | exp.Sub | exp.Mul | exp.Div
        ):
            node.set("this", exp.cast(node.this, "DOUBLE"))
    return tree.sql(dialect="duckdb"), list(uses)
