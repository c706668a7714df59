"""Datagrams beside loopback UDP, and what asking OpenSM for paths costs connections."""

from area_connections import PLAIN, connect_rate
from area_verbs import PING_PONGS, perftest
from rig import Word
from rows import Probe, Row, at_least, at_most
from stock import PERFTEST_TYPICAL, loopback_sockperf

UDP = Probe("busy-polled UDP", loopback_sockperf("--nonblocked"))


def latency(name: str, *more: Word) -> Row:
    ours = perftest(f"{name} 8 B", "ib_send_lat", 8, PING_PONGS, PERFTEST_TYPICAL, "-c", "UD", *more)
    return Row(ours, "us", UDP, goal=at_most(0.5))


ROWS = [
    latency("datagram latency"),
    latency("multicast latency", "-g"),
    Row(
        connect_rate("connect, under OpenSM", opensm=True),
        "/s",
        PLAIN,
        goal=at_least(0.8),
    ),
]
