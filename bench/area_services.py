"""Datagrams, shared receive queues and XRC beside plain RC, and the rate of atomics."""

from area_verbs import PING_PONGS, SEND_LATENCY, message_rate, perftest
from rig import Word
from rows import Row, at_least, at_most
from stock import PERFTEST_RATE, PERFTEST_TYPICAL


def send_latency(note: str, *more: Word) -> Row:
    ours = perftest(f"ib_send_lat 8 B, {note}", "ib_send_lat", 8, PING_PONGS, PERFTEST_TYPICAL, *more)
    return Row(ours, "us", SEND_LATENCY, goal=at_most(1.5))


ROWS = [
    send_latency("UD", "-c", "UD"),
    send_latency("SRQ", "--use-srq"),
    send_latency("XRC", "-c", "XRC"),
    Row(
        message_rate("ib_send_bw 8 B, SRQ", 1, "--use-srq"),
        "M/s",
        message_rate("own queue", 1),
        goal=at_least(0.7),
    ),
    Row(perftest("ib_atomic_bw", "ib_atomic_bw", 8, 1_000_000, PERFTEST_RATE, "--noPeak"), "M/s"),
]
