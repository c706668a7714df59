"""What a fabric costs before it does anything."""

import time
from pathlib import Path

from rig import Fabric
from rows import Probe, Row, at_most


def start_up_ms(fabric: Fabric) -> float:
    start = time.perf_counter()
    fabric.up()
    return (time.perf_counter() - start) * 1e3


def idle_cpu_us(fabric: Fabric) -> float:
    def used_ns() -> int:
        return sum(int(path.read_text().split()[0]) for path in threads)

    fabric.up()
    threads = list(Path(f"/proc/{fabric.supervisor_pid()}/task").glob("*/schedstat"))
    time.sleep(0.1)  # the supervisor is still on its way to sleep when `up` returns
    before = used_ns()
    time.sleep(1)
    return (used_ns() - before) / 1e3


def idle_megabytes(fabric: Fabric) -> float:
    fabric.up()
    return fabric.memory_used([fabric.supervisor_pid()]) / 1e6


def cable_change_ms(fabric: Fabric) -> float:
    """The slowest whole command, for a cable between switches and for a host's."""
    fabric.up("--hosts", 2048, "--rails", 8)
    times = []
    for port in ("rail1-spine1/1", "n1/softband0"):
        for words in (
            ("cable", "remove", port),
            ("cable", "restore", port),
            ("fault", "degrade", port, "1xSDR"),
        ):
            start = time.perf_counter()
            fabric.softband(*words)
            times.append(time.perf_counter() - start)
    return max(times) * 1e3


ROWS = [
    Row(Probe("fabric start-up", start_up_ms), "ms", goal=at_most(50)),
    Row(Probe("fabric idle CPU", idle_cpu_us), "us/s", goal=at_most(0)),
    Row(Probe("fabric idle memory", idle_megabytes), "MB", goal=at_most(20)),
    Row(Probe("cable change, 2,048 hosts with 8 rails", cable_change_ms), "ms", goal=at_most(100)),
]
