"""The data path: stock perftest between two hosts, beside UCX on shared memory."""

from rig import Fabric, Word, free_port
from rows import Probe, Row, at_least, at_most, number_in
from stock import (
    PERFTEST_BANDWIDTH,
    PERFTEST_RATE,
    PERFTEST_TYPICAL,
    on_one_cpu,
    perftest_pattern,
)

KIB, MIB = 1 << 10, 1 << 20
SIZE_NAMES = {8: "8 B", 64 * KIB: "64 KiB", MIB: "1 MiB"}
PING_PONGS = 200_000
SMALL_MESSAGES = 2_000_000
BULK_BYTES = 4 << 30

# Columns of UCX's result line. Its megabytes are MiB.
UCX_TYPICAL, UCX_BANDWIDTH, UCX_RATE = 1, 5, 7


def perftest(name: str, program: str, size: int, count: int, column: int, *more: Word) -> Probe:
    def measure(fabric: Fabric) -> float:
        port = free_port()
        command: list[Word] = [program, "-F", "-p", port, "-s", size, "-n", count, *more]
        fabric.up()
        server = fabric.start_on("n2", *command)
        server.wait_tcp(port)
        client = fabric.run_on("n1", *command, "n2")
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


def latency(program: str) -> Probe:
    return perftest(f"{program} 8 B", program, 8, PING_PONGS, PERFTEST_TYPICAL)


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
        rows.append(Row(ours, "MiB/s", peer, at_least(2)))
    return rows


def send_latency_on_one_cpu(fabric: Fabric) -> float:
    with on_one_cpu():
        return perftest("", "ib_send_lat", 8, 2000, PERFTEST_TYPICAL).measure(fabric)


def registration_row(size: int, name: str) -> Row:
    def probe(title: str, mapping: str) -> Probe:
        env = {"SOFTBAND_MAPPED_REGIONS": mapping}
        return Probe(title, lambda f: number_in(f.run_on("n1", "register_cost", size, env=env), r"(\S+) us"))

    ours = probe(f"register and deregister, {name}", "on")
    return Row(ours, "us", probe("no mapped regions", "off"), at_most(1.05))


TAG_LATENCY = ucx("tag_lat", 8, PING_PONGS, UCX_TYPICAL)
SEND_LATENCY = latency("ib_send_lat")
SHALLOW_QUEUES: list[Word] = ["-t", 16, "-r", 64]

ROWS = [
    Row(SEND_LATENCY, "us", TAG_LATENCY, at_most(1.25)),
    Row(Probe("ib_send_lat 8 B, one CPU", send_latency_on_one_cpu), "us", goal=at_most(100)),
    Row(latency("ib_write_lat"), "us", TAG_LATENCY, at_most(2)),
    Row(latency("ib_atomic_lat"), "us", TAG_LATENCY, at_most(3)),
    Row(
        message_rate("ib_send_bw 8 B", 1),
        "M/s",
        ucx("tag_bw", 8, SMALL_MESSAGES, UCX_RATE, scale=1e-6),
        goal=at_least(0.8),
    ),
    Row(
        message_rate("ib_send_bw 8 B, 1,000 QPs", 1000, *SHALLOW_QUEUES),
        "M/s",
        message_rate("one QP", 1, *SHALLOW_QUEUES),
        goal=at_least(0.7),
    ),
    *bandwidth_rows(64 * KIB),
    *bandwidth_rows(MIB),
    registration_row(4 * KIB, "4 KiB"),
    registration_row(64 * MIB, "64 MiB"),
]
