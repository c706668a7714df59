"""RoCEv2 over a veth pair beside plain IP, and shared memory beside Soft-RoCE in one guest."""

import atexit
import functools
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from linux import PEER, Guest
from network import Machine, Network, wait_bound
from rig import Fabric, Word
from rows import Probe, Row, at_least, at_most, number_in
from stock import PERFTEST_BANDWIDTH, PERFTEST_TYPICAL, perftest_pattern, sockperf

JUMBO = 9000
PERFTEST_PORT, PEER_PORT = 18515, 5201


def over_veth(name: str, measure: Callable[[Machine, Machine], float]) -> Probe:
    def in_namespaces(fabric: Fabric) -> float:
        with closing(Network(fabric, JUMBO)) as network:
            return measure(*network.machines)

    return Probe(name, in_namespaces)


def perftest(name: str, program: str, size: int, count: int, column: int, *more: Word) -> Probe:
    def measure(a: Machine, b: Machine) -> float:
        command: list[Word] = [program, "-F", "-s", size, "-n", count, *more]
        a.up()
        b.up()
        wait_bound(b.start_on(*command), PERFTEST_PORT)
        return number_in(a.run_on(*command, b.address), perftest_pattern(size, column))

    return over_veth(f"RoCE {program} {name}", measure)


def iperf3(a: Machine, b: Machine) -> float:
    wait_bound(b.start("iperf3", "-s", "-1", "-p", PEER_PORT), PEER_PORT)
    client = a.start("iperf3", "-c", b.address, "-p", PEER_PORT, "-t", 1, "-f", "M").finish()
    return number_in(client, r"([\d.]+) MBytes/sec +receiver")


@functools.cache
def guest() -> Guest:
    """One boot serves every round."""
    fabric = Fabric(ordinary_user=False)
    atexit.register(fabric.close)
    fabric.execute(PEER, "-f", timeout=600, env={"HOME": str(Path.home())})
    network = Network(fabric)
    atexit.register(network.close)
    network.machines[0].admin("ip tuntap add tap0 mode tap; ip link set tap0 up")
    booted = Guest(network.machines[0].enter, "tap0", "198.51.100.2", cpus=2)
    atexit.register(booted.close)
    booted.hear()
    booted.set_mtu(JUMBO)
    booted.run("softband up")
    return booted


def emulated(program: str, size: int, count: int, column: int, ours: bool) -> Probe:
    def measure(_: Fabric) -> float:
        command = f"{program} -F -s {size} -n {count}"
        if ours:
            server, client = (f"softband run --host {host} -- {command}" for host in ("n2", "n1"))
        else:
            server = client = f"{command} -x 1"
        # perftest calibrates its clock afterwards, and gives up if the guest stutters just then.
        for _attempt in range(4):
            job = guest().start(server)
            guest().wait_tcp(PERFTEST_PORT)
            output = guest().run(f"{client} 127.0.0.1")
            job.finish()
            if "Correlation coefficient" not in output:
                break
        match = re.search(perftest_pattern(size, column), output, re.MULTILINE)
        assert match, output
        return float(match[1])

    return Probe(f"{program} {size} B, emulated guest" if ours else "Soft-RoCE", measure)


def beside_soft_roce(program: str, size: int, count: int, column: int, unit: str) -> Row:
    ours, theirs = (emulated(program, size, count, column, side) for side in (True, False))
    return Row(ours, unit, theirs, at_most(0.2) if unit == "us" else at_least(5))


TCP = over_veth("iperf3", iperf3)
UDP = over_veth("busy UDP, 14 B", lambda a, b: sockperf(b.start, a.start, b.address, "--nonblocked"))
BULK = (65536, 30_000, PERFTEST_BANDWIDTH, "--noPeak")

ROWS = [
    Row(perftest("64 KiB", "ib_write_bw", *BULK), "MiB/s", TCP, at_least(0.5)),
    Row(perftest("64 KiB", "ib_read_bw", *BULK), "MiB/s", TCP),
    Row(perftest("14 B", "ib_send_lat", 14, 50_000, PERFTEST_TYPICAL), "us", UDP, at_most(1.5)),
    beside_soft_roce("ib_send_lat", 8, 1000, PERFTEST_TYPICAL, "us"),
    beside_soft_roce("ib_write_bw", 65536, 300, PERFTEST_BANDWIDTH, "MiB/s"),
]
