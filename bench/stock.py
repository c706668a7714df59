"""How to run and read the stock benchmarks that several areas use."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rig import Process, Word, free_port
from rows import Measure, number_in

# Starts a program in the place, and over the carrier, that a probe has chosen.
Start = Callable[..., Process]

# Columns of perftest's result line. Its megabytes are MiB.
PERFTEST_TYPICAL, PERFTEST_BANDWIDTH, PERFTEST_RATE = 4, 3, 4


@contextmanager
def on_one_cpu() -> Iterator[None]:
    """For the programs that are started meanwhile."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def perftest_pattern(size: int, column: int) -> str:
    return rf"^ *{size}(?:\s+[\d.]+){{{column - 1}}}\s+([\d.]+)"


def sockperf(
    server: Start,
    client: Start,
    address: str,
    *both: Word,
    size: int = 14,
    more: tuple[Word, ...] = (),
) -> float:
    """The median of a second's ping-pong, in microseconds. `more` is for the client alone."""
    options: list[Word] = [*both, "-i", address, "-p", free_port()]
    server("stdbuf", "-oL", "sockperf", "server", *options).wait_output("to block on socket")
    run = client("sockperf", "ping-pong", *options, "-t", 1, "-m", size, *more).finish()
    return number_in(run, r"percentile 50\.000 = +([\d.]+)")


def loopback_sockperf(*both: Word, more: tuple[Word, ...] = ()) -> Measure:
    return lambda fabric: sockperf(fabric.start, fabric.start, "127.0.0.1", *both, more=more)
