"""Socket programs over SDP, beside loopback TCP and rdma-core's rsockets preload on softband."""

import json
import os
import resource
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from network import Network
from rig import Fabric, Process, Word, free_port
from rows import Bound, Probe, Row, at_least, at_most, number_in
from stock import on_one_cpu, sockperf

RSOCKETS = next(Path("/usr/lib").glob("*/rsocket/librspreload.so"), Path("librspreload.so"))
N2 = "127.11.0.2"
HELD = min(10_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100)


@dataclass(frozen=True)
class Carrier:
    """Runs a server on n2 and a client on n1."""

    name: str
    run: tuple[str, ...] | None  # the options of `softband run`; None for no fabric
    env: dict[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()

    def start(self, fabric: Fabric, host: str, *argv: Word) -> Process:
        words = [] if self.run is None else ["softband", "run", "--host", host, *self.run, "--"]
        return fabric.start(*words, *argv, env=self.env)

    def prepare(self, fabric: Fabric) -> None:
        if self.run is not None:
            fabric.up()
        for setting in self.settings:
            fabric.set(*setting.split())

    def serve(self, fabric: Fabric, ready: str, *argv: Word) -> Process:
        self.prepare(fabric)
        server = self.start(fabric, "n2", "stdbuf", "-oL", *argv)
        server.wait_output(ready)
        return server

    def call(self, fabric: Fabric, *argv: Word) -> Process:
        return self.start(fabric, "n1", *argv).finish(timeout=15)


def sdp(*settings: str, **env: str) -> Carrier:
    """With no fallback, so that a figure cannot be TCP's."""
    return Carrier("SDP", ("--sdp",), {"ALWAYS_USE_SDP": "1", **env}, settings)


SDP = sdp()
TCP = Carrier("loopback TCP", None)
VETH = Carrier("TCP on the veth", None)
RS = Carrier("rsockets", (), {"LD_PRELOAD": str(RSOCKETS)})

Work = Callable[[Fabric, Carrier], float]


def ping_pong(*options: str) -> Work:
    def work(fabric: Fabric, carrier: Carrier) -> float:
        carrier.prepare(fabric)
        server, client = (partial(carrier.start, fabric, host) for host in ("n2", "n1"))
        # sockperf sizes its table of results by the rate, which it expects to be far lower.
        return sockperf(server, client, N2, "--tcp", *options, size=64, more=("--mps", 4_000_000))

    return work


def iperf3(fabric: Fabric, carrier: Carrier) -> float:
    port = free_port()
    carrier.serve(fabric, "listening", "iperf3", "-s", "-4", "-p", port)
    client = carrier.call(fabric, "iperf3", "-c", N2, "-p", port, "-t", 1, "-J")
    return float(json.loads(client.stdout)["end"]["sum_received"]["bits_per_second"]) / 1e9


def redis(clients: int, requests: int) -> Work:
    def work(fabric: Fabric, carrier: Carrier) -> float:
        port = free_port()
        carrier.serve(fabric, "Ready to accept", "redis-server", "--port", port, "--save", "")
        load: list[Word] = ["-t", "get", "-c", clients, "-n", requests, "--csv"]
        client = carrier.call(fabric, "redis-benchmark", "-h", N2, "-p", port, *load)
        return number_in(client, r'"GET","([\d.]+)"')

    return work


def connect(fabric: Fabric, carrier: Carrier) -> float:
    port = free_port()
    carrier.serve(fabric, "listening", "socket_load", "echo", port)
    return number_in(carrier.call(fabric, "socket_load", "connect", N2, port), r"(\d+) conn")


def plain_ping_pong(fabric: Fabric, carrier: Carrier) -> float:
    port = free_port()
    carrier.serve(fabric, "listening", "socket_load", "mirror", port, 64)
    return number_in(carrier.call(fabric, "socket_load", "ping", N2, port, 64), r"([\d.]+) us")


def bulk(how: str, size: int) -> Work:
    def work(fabric: Fabric, carrier: Carrier) -> float:
        port = free_port()
        carrier.serve(fabric, "listening", "socket_load", "drain", port, size)
        return number_in(carrier.call(fabric, "socket_load", how, N2, port, size), r"([\d.]+) Gbit")

    return work


def relayed(fabric: Fabric, carrier: Carrier) -> float:
    """With stdin closed, the client's socket is descriptor 0."""
    port, size = free_port(), 128 << 10
    carrier.serve(fabric, "listening", "socket_load", "drain", port, size)
    client = carrier.call(fabric, "sh", "-c", f"exec socket_load write {N2} {port} {size} <&-")
    return number_in(client, r"([\d.]+) Gbit")


def shared(work: Work) -> Work:
    """Each end forks a child that keeps the connection open, so the supervisor runs both."""
    return lambda fabric, carrier: work(fabric, replace(carrier, env={**carrier.env, "SHARED": "1"}))


def between_machines(serve: str, call: str, size: int) -> Work:
    def work(fabric: Fabric, carrier: Carrier) -> float:
        run = ["softband", "run", *carrier.run, "--"] if carrier.run else []
        with closing(Network(fabric, mtu=9000)) as network:
            near, far = network.machines
            if run:
                near.up()
                far.up()
            far.start(*run, "socket_load", serve, 7001, size, env=carrier.env).wait_output("listening")
            client = near.start(*run, "socket_load", call, far.address, 7001, size, env=carrier.env)
            return number_in(client.finish(timeout=15), r"([\d.]+) (?:us|Gbit)")

    return work


def crowded(work: Work) -> Work:
    def beside_hogs(fabric: Fabric, carrier: Carrier) -> float:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            fabric.start("sh", "-c", "while :; do :; done")
        return work(fabric, carrier)

    return beside_hogs


def one_cpu(work: Work) -> Work:
    def confined(fabric: Fabric, carrier: Carrier) -> float:
        with on_one_cpu():
            return work(fabric, carrier)

    return confined


def kilobytes_per_connection(fabric: Fabric) -> float:
    """Both ends together: the fabric's files, and all else that the two processes gain."""
    port = free_port()
    pids = [SDP.serve(fabric, "listening", "socket_load", "keep", port).pid]
    idle = fabric.memory_used(pids)
    client = SDP.start(fabric, "n1", "socket_load", "hold", N2, port, HELD)
    client.wait_output("held")
    return (fabric.memory_used([*pids, client.pid]) - idle) / HELD / 1e3


def probe(name: str, work: Work, carrier: Carrier) -> Probe:
    return Probe(name, lambda fabric: work(fabric, carrier))


def rows(name: str, unit: str, work: Work, goal: Bound | None, *peers: Carrier) -> list[Row]:
    """The goal is against the first peer."""
    ours = probe(f"SDP {name}", work, SDP)
    return [
        Row(ours, unit, probe(peer.name, work, peer), goal if peer is peers[0] else None)
        for peer in peers
    ]


def zero_copy_row(how: str, kilobytes: int) -> Row:
    work = bulk(how, kilobytes << 10)
    name = f"SDP {how} of {kilobytes:,} KiB, zero copy"
    ours = probe(name, work, sdp(SOFTBAND_SDP_ZERO_COPY="64K"))
    return Row(ours, "Gbit/s", probe("copied", work, sdp(SOFTBAND_SDP_ZERO_COPY="0")))


VETO = "n2 tavor_quirk=on"
CONNECT = rows("connect, echo, close", "/s", connect, at_least(3), TCP, RS)
VETOED = {"remembered veto": sdp(VETO), "veto every time": sdp(VETO, "n1 cm.memory=off")}

ROWS = [
    *rows("sockperf 64 B, blocking", "us", ping_pong(), at_most(0.1), TCP),
    *rows("sockperf 64 B, polling", "us", ping_pong("--nonblocked"), at_most(0.25), TCP),
    *rows("iperf3", "Gbit/s", iperf3, at_least(2), TCP),
    *rows("redis GET, 1 client", "/s", redis(1, 30_000), at_least(3), TCP),
    *rows("redis GET, 50 clients", "/s", redis(50, 150_000), at_least(1.5), TCP),
    # None of those programs runs on rsockets, so these stand in for them.
    *rows("ping-pong, 64 B", "us", plain_ping_pong, None, TCP, RS),
    *rows("ping-pong, 64 B, one CPU", "us", one_cpu(plain_ping_pong), at_most(1), TCP),
    *rows("writes of 128 KiB", "Gbit/s", bulk("write", 128 << 10), None, TCP, RS),
    *rows("writes of 128 KiB, relayed", "Gbit/s", relayed, None, TCP),
    *rows("ping-pong, 64 B, shared", "us", shared(plain_ping_pong), None, TCP),
    *rows("writes of 128 KiB, shared", "Gbit/s", shared(bulk("write", 128 << 10)), at_least(1), TCP),
    *rows("ping-pong, 64 B, two machines", "us", between_machines("mirror", "ping", 64), None, VETH),
    *rows("writes of 128 KiB, two machines", "Gbit/s", between_machines("drain", "write", 128 << 10), None, VETH),
    *CONNECT,
    *[
        Row(probe(f"SDP connect, {name}", connect, carrier), "/s", CONNECT[0].peer, at_least(1))
        for name, carrier in VETOED.items()
    ],
    *rows("redis GET, 1 client, crowded", "/s", crowded(redis(1, 10_000)), at_least(1), TCP),
    Row(Probe(f"SDP, {HELD:,} idle", kilobytes_per_connection), "KB each", goal=at_most(64)),
    *[zero_copy_row(how, size) for how, size in (("write", 256), ("write", 16384), ("sendfile", 16384))],
]
