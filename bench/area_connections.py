"""The connection manager, through stock librdmacm."""

import time

from rig import Fabric, Word
from rows import Probe, Row, at_least, at_most, number_in
from subnets import start_opensm

PORT = 7471
SECONDS = 1
HELD = 10_000
RATE = r"(\d+) connections/s"


def connect_rate(name: str, *settings: str, opensm: bool = False) -> Probe:
    """Each setting is "HOST KEY=VALUE"; n2 listens."""

    def measure(fabric: Fabric) -> float:
        fabric.up("--sm", "none" if opensm else "builtin")
        if opensm:
            start_opensm(fabric, "n4")
        for setting in settings:
            fabric.set(*setting.split())
        server = fabric.start_on("n2", "connect_rate", "serve", PORT)
        fabric.wait_listener("n2", PORT)
        client = fabric.run_on("n1", "connect_rate", "connect", "n2", PORT, SECONDS)
        server.finish()
        return number_in(client, RATE)

    return Probe(name, measure)


def tcp_rate(fabric: Fabric) -> float:
    return number_in(fabric.execute("connect_rate", "tcp", SECONDS), RATE)


def kilobytes_per_connection(fabric: Fabric) -> float:
    """The peak of both processes and the fabric, over what they use with no connection."""
    command: list[Word] = ["cmtime", "-p", PORT]
    fabric.up()
    server = fabric.start_on("n2", *command)
    fabric.wait_listener("n2", PORT)
    pids = [fabric.supervisor_pid(), server.pid]
    idle = peak = fabric.memory_used(pids)
    client = fabric.start_on("n1", *command, "-s", "n2", "-c", HELD)
    deadline = time.monotonic() + 120
    while client.returncode is None and time.monotonic() < deadline:
        peak = max(peak, fabric.memory_used([*pids, client.pid]))
        time.sleep(0.01)
    client.finish(timeout=0)
    # cmtime reports a connection that failed, and still exits with 0.
    if client.stderr or "event:" in client.stdout:
        raise AssertionError(client.describe())
    return (peak - idle) / HELD / 1e3


PLAIN = connect_rate("connect")
VETO = "n2 tavor_quirk=on"

ROWS = [
    Row(PLAIN, "/s", Probe("loopback TCP", tcp_rate), at_least(5)),
    Row(connect_rate("connect, vetoed", VETO), "/s", PLAIN, goal=at_least(0.95)),
    Row(connect_rate("connect, vetoed, no memory", VETO, "n1 cm.memory=off"), "/s", PLAIN),
    Row(Probe(f"cmtime, {HELD:,} held", kilobytes_per_connection), "KB each", goal=at_most(32)),
]
