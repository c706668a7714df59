"""Datagrams, shared receive queues and XRC beside plain RC, and atomics beside what bounds them."""

from area_verbs import PING_PONGS, UCX_TYPICAL, latency, message_rate, perftest, ucx
from rig import Word
from rows import Probe, Row, at_least, at_most
from stock import PERFTEST_RATE, PERFTEST_TYPICAL, loopback_sockperf

ATOMICS = 50_000
RC_LATENCY = latency("ib_send_lat")


def send_latency(note: str, *more: Word) -> Row:
    ours = perftest(f"ib_send_lat 8 B, {note}", "ib_send_lat", 8, PING_PONGS, PERFTEST_TYPICAL, *more)
    return Row(ours, "us", RC_LATENCY, goal=at_most(1.5))


def atomics(name: str, program: str, column: int, shared: bool = False) -> Probe:
    return perftest(name, program, 8, ATOMICS, column, shared=shared)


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
    Row(
        atomics("ib_atomic_lat", "ib_atomic_lat", PERFTEST_TYPICAL),
        "us",
        Probe("TCP round trip", loopback_sockperf("--tcp", more=("--full-rtt",))),
        goal=at_most(1),
    ),
    Row(
        atomics("ib_atomic_lat, shared mapping", "ib_atomic_lat", PERFTEST_TYPICAL, shared=True),
        "us",
        ucx("ucp_fadd", 8, PING_PONGS, UCX_TYPICAL),
    ),
    Row(atomics("ib_atomic_bw", "ib_atomic_bw", PERFTEST_RATE), "M/s"),
]
