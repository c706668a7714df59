"""What a module of benchmarks is made of. Each bench/area_*.py has a list called ROWS."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from rig import Fabric, Process

# Takes one measurement on a fresh fabric, which is not up yet.
Measure = Callable[[Fabric], float]


@dataclass(frozen=True)
class Probe:
    """Rows that share a probe share its measurement in each round."""

    name: str
    measure: Measure


@dataclass(frozen=True)
class Bound:
    limit: float
    is_upper: bool

    def holds(self, value: float) -> bool:
        return value <= self.limit if self.is_upper else value >= self.limit

    def __str__(self) -> str:
        return f"{'<=' if self.is_upper else '>='} {self.limit:g}"


def at_most(limit: float) -> Bound:
    return Bound(limit, is_upper=True)


def at_least(limit: float) -> Bound:
    return Bound(limit, is_upper=False)


@dataclass(frozen=True)
class Row:
    """The goal is for ours divided by the peer's, or for ours alone if there is no peer."""

    ours: Probe
    unit: str
    peer: Probe | None = None
    goal: Bound | None = None


def number_in(process: Process, pattern: str) -> float:
    """The first group of a regular expression."""
    match = re.search(pattern, process.stdout, re.MULTILINE)
    if not match:
        raise AssertionError(f"no {pattern!r} in:\n{process.describe()}")
    return float(match[1])
