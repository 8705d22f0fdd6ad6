"""Rounds exact amounts of money to whole cents, so that the parts of a bill still add up to it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from meterlake.frames.arrays import Array

NO_PARENT = -1
"""The parent of a member at the top of its pool."""
CENT_DECIMALS = 6
"""Cents are first rounded to this many places, which removes floating-point error: 1.005 is stored as 1.00499999."""
HALF_CENT = 0.005
"""Parts that come closer than this to their whole are taken to be all of it."""


def to_cents(amount: float) -> int:
    """Round to the nearest cent, with halves away from zero.

    >>> to_cents(1.004), to_cents(1.005), to_cents(-1.005)
    (100, 101, -101)
    """
    return int(math.copysign(math.floor(round(abs(amount) * 100, CENT_DECIMALS) + 0.5), amount))


def apportion(cents: int, amounts: Sequence[float]) -> list[int]:
    """Round amounts so that they sum to `cents`, by the largest remainder method.

    Each is rounded down, and the cents left over go to those that lost most by it. A tie goes to the larger amount,
    and then to the earlier one.

    >>> apportion(100, [0.104, 0.207, 0.689]), apportion(100, [1 / 3, 1 / 3, 1 / 3])
    ([10, 21, 69], [34, 33, 33])
    """
    exact = [round(amount * 100, CENT_DECIMALS) for amount in amounts]
    rounded = [math.floor(value) for value in exact]
    extra_for_all, left_over = divmod(cents - sum(rounded), len(rounded))
    by_remainder = sorted(range(len(rounded)), key=lambda index: (rounded[index] - exact[index], -abs(exact[index])))
    for rank, index in enumerate(by_remainder):
        rounded[index] += extra_for_all + (rank < left_over)
    return rounded


def round_together(amounts: Sequence[float]) -> list[int]:
    """Round a bill's charges so that they add up to its rounded total.

    >>> round_together([0.014, 0.013, 0.012])
    [2, 1, 1]
    """
    return apportion(to_cents(sum(amounts)), amounts) if amounts else []


class Family(NamedTuple):
    """Members of a pool that split one amount: their parent's cost, or the whole bill if they have no parent."""

    parent: int
    children: list[int]


def families_of(parents: Sequence[int], layers: Sequence[str]) -> list[Family]:
    """Group a pool's members, from the top down. Parents must come before their children.

    A node's cost is split twice, independently: among its child nodes, and among the tenants that share it.

    >>> found = families_of([NO_PARENT, 0, 0, 0], ["energydata", "energydata", "tenantdata", "energydata"])
    >>> [tuple(family) for family in found]
    [(-1, [0]), (0, [1, 3]), (0, [2])]
    """
    children = defaultdict(list)
    for member, parent in enumerate(parents):
        children[parent, "" if parent == NO_PARENT else layers[member]].append(member)
    return [Family(parent, members) for (parent, _), members in children.items()]


def split_among_members(billed_cents: int, amounts: Array, families: Sequence[Family]) -> dict[int, int]:
    """Each member's cents of one charge, given every member's exact amount.

    Children that make up their parent share out exactly its cents. Children that take only a part of it have no total
    to meet, so each is rounded alone.

    >>> import numpy as np
    >>> families = [Family(NO_PARENT, [0]), Family(0, [1, 2, 3])]
    >>> split_among_members(100, np.array([1, 1 / 3, 1 / 3, 1 / 3]), families)
    {0: 100, 1: 34, 2: 33, 3: 33}
    >>> split_among_members(100, np.array([1, 0.106, 0.106, 0.106]), families)
    {0: 100, 1: 11, 2: 11, 3: 11}
    """
    cents: dict[int, int] = {}
    for parent, children in families:
        parts = amounts[children].tolist()
        if parent == NO_PARENT:
            shares = apportion(billed_cents, parts)
        elif abs(sum(parts) - amounts[parent]) < HALF_CENT:
            shares = apportion(cents[parent], parts)
        else:
            shares = [to_cents(part) for part in parts]
        cents.update(zip(children, shares, strict=True))
    return cents
