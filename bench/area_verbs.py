"""The data path: stock perftest between two hosts, beside UCX on shared memory."""

from rig import Fabric, Word, free_port
from rows import Probe, Row, at_least, at_most, number_in
from stock import (
    PERFTEST_BANDWIDTH,
    PERFTEST_RATE,
    PERFTEST_TYPICAL,
    loopback_sockperf,
    perftest_pattern,
)

KIB, MIB = 1 << 10, 1 << 20
SIZE_NAMES = {8: "8 B", 64 * KIB: "64 KiB", MIB: "1 MiB"}
PING_PONGS = 200_000
SMALL_MESSAGES = 2_000_000
BULK_BYTES = 4 << 30

# Columns of UCX's result line. Its megabytes are MiB.
UCX_TYPICAL, UCX_BANDWIDTH, UCX_RATE = 1, 5, 7


def perftest(
    name: str, program: str, size: int, count: int, column: int, *more: Word, shared: bool = False
) -> Probe:
    def buffer(fabric: Fabric, side: str) -> list[str]:
        if not shared:
            return []
        return [f"--mmap={fabric.write(fabric.softband_dir / f'{side}.buffer', bytes(MIB))}"]

    def measure(fabric: Fabric) -> float:
        port = free_port()
        command: list[Word] = [program, "-F", "-p", port, "-s", size, "-n", count, *more]
        fabric.up()
        server = fabric.start_on("n2", *command, *buffer(fabric, "server"))
        server.wait_tcp(port)
        client = fabric.run_on("n1", *command, *buffer(fabric, "client"), "n2")
        server.finish()
        return number_in(client, perftest_pattern(size, column))

    return Probe(name, measure)


def ucx(test: str, size: int, count: int, column: int, scale: float = 1) -> Probe:
    def measure(fabric: Fabric) -> float:
        port = free_port()
        env = {"UCX_TLS": "sm,self"}
        server = fabric.start("ucx_perftest", "-p", port, env=env)
        server.wait_tcp(port)
        options: list[Word] = ["-t", test, "-s", size, "-n", count, "-w", count // 20, "-f", "-v"]
        client = fabric.execute("ucx_perftest", "127.0.0.1", "-p", port, *options, env=env)
        server.finish()
        return number_in(client, rf"^(?:[\d.]+,){{{column}}}([\d.]+)") * scale

    return Probe(f"UCX {test}", measure)


def bare_copy_latency(fabric: Fabric) -> float:
    return number_in(fabric.execute("cross_memory_lat"), r"([\d.]+) us")


def latency(program: str, note: str = "", shared: bool = False) -> Probe:
    name = f"{program} 8 B{note}"
    return perftest(name, program, 8, PING_PONGS, PERFTEST_TYPICAL, shared=shared)


def message_rate(name: str, qps: int, *more: Word) -> Probe:
    count = SMALL_MESSAGES // qps
    return perftest(name, "ib_send_bw", 8, count, PERFTEST_RATE, "--noPeak", "-q", qps, *more)


def bandwidth_rows(size: int) -> list[Row]:
    count = BULK_BYTES // size
    peer = ucx("tag_bw", size, count, UCX_BANDWIDTH)
    rows = []
    for program in ("ib_write_bw", "ib_read_bw", "ib_send_bw"):
        name = f"{program} {SIZE_NAMES[size]}"
        ours = perftest(name, program, size, count, PERFTEST_BANDWIDTH, "--noPeak")
        target = at_least(0.8) if (program, size) == ("ib_write_bw", MIB) else None
        rows.append(Row(ours, "MiB/s", peer, target, goal=at_least(1)))
    return rows


WRITE_LATENCY = latency("ib_write_lat")
BUSY_TCP = Probe("busy-polled TCP", loopback_sockperf("--tcp", "--nonblocked"))
SHALLOW_QUEUES: list[Word] = ["-t", 16, "-r", 64]

ROWS = [
    Row(
        latency("ib_send_lat"),
        "us",
        ucx("tag_lat", 8, PING_PONGS, UCX_TYPICAL),
        target=at_most(5),
        goal=at_most(2),
    ),
    Row(WRITE_LATENCY, "us", BUSY_TCP, target=at_most(0.5)),
    Row(WRITE_LATENCY, "us", Probe("process_vm_writev", bare_copy_latency), goal=at_most(1.1)),
    Row(
        latency("ib_write_lat", ", shared mapping", shared=True),
        "us",
        ucx("ucp_put_lat", 8, PING_PONGS, UCX_TYPICAL),
        goal=at_most(3),
    ),
    Row(
        message_rate("ib_send_bw 8 B", 1),
        "M/s",
        ucx("tag_bw", 8, SMALL_MESSAGES, UCX_RATE, scale=1e-6),
        goal=at_least(0.5),
    ),
    Row(
        message_rate("ib_send_bw 8 B, 1,000 QPs", 1000, *SHALLOW_QUEUES),
        "M/s",
        message_rate("one QP", 1, *SHALLOW_QUEUES),
        goal=at_least(0.7),
    ),
    *bandwidth_rows(64 * KIB),
    *bandwidth_rows(MIB),
]
