"""IPoIB, through stock iperf3 and ping, beside a veth pair between two namespaces."""

import json
import re
import time
from pathlib import Path

from rig import Fabric, Process, Word
from rows import Probe, Row, at_least, at_most, number_in

SECONDS = 2
PEERS = 100
PING: list[Word] = ["ping", "-q", "-i", "0.002", "-c", 300]
VETH_PEER = "192.0.2.2"
IPERF: list[Word] = ["iperf3", "--json", "-t", SECONDS, "-c"]
IPERF_PORT = 5201


def start_ipoib(fabric: Fabric, host: str, *argv: Word) -> Process:
    return fabric.start("softband", "run", "--host", host, "--ipoib", "--", *argv)


def over_veth(fabric: Fabric, *client: Word) -> Process:
    """Runs the client against the address of a namespace in which iperf3 listens."""
    listen: list[Word] = ["iperf3", "-s", "--forceflush"]
    near = fabric.start("unshare", "-Urn", *listen)
    near.wait_output("listening")
    beside: list[Word] = ["nsenter", "--preserve-credentials", "-U", "-n", "-t"]
    far = fabric.start(*beside, near.pid, "unshare", "-n", *listen)
    far.wait_output("listening")
    fabric.execute(*beside, near.pid, *"ip link add name v type veth peer name v netns".split(), far.pid)
    for end, address in ((near, "192.0.2.1"), (far, VETH_PEER)):
        setup = f"ip address add {address}/24 dev v && ip link set dev v up"
        fabric.execute(*beside, end.pid, "sh", "-c", setup)
    return fabric.execute(*beside, near.pid, *client, VETH_PEER)


def over_ipoib(fabric: Fabric, mode: str, *client: Word) -> Process:
    fabric.up()
    fabric.set("all", f"ipoib.mode={mode}")
    start_ipoib(fabric, "n2", "iperf3", "-s")
    fabric.wait_listener("n2", IPERF_PORT)
    return start_ipoib(fabric, "n1", *client, "n2").finish()


def gigabits(client: Process) -> float:
    return float(json.loads(client.stdout)["end"]["sum_received"]["bits_per_second"]) / 1e9


def microseconds(client: Process) -> float:
    return 1000 * number_in(client, r"= [\d.]+/([\d.]+)/")


def driver_of(fabric: Fabric, host: str) -> int:
    (pid,) = [each["pid"] for each in fabric.status(host)["programs"] if each["name"] == "ipoib"]
    return int(pid)


def proc_number(pid: int, name: str) -> int:
    match = re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    assert match
    return int(match[1])


def idle_megabytes(fabric: Fabric) -> float:
    """All that a host's driver adds to the fabric's files, and has resident besides."""
    fabric.up()
    before = fabric.memory_used([])
    start_ipoib(fabric, "n1", "sh", "-c", "echo ready; exec sleep 60").wait_output("ready")
    return (fabric.memory_used([driver_of(fabric, "n1")]) - before) / 1e6


def idle_wakeups(fabric: Fabric) -> float:
    """With a connection open, once the timers of its making have run out."""
    fabric.up()
    start_ipoib(fabric, "n1", "sh", "-c", "ping -c 1 n2; exec sleep 60").wait_output("received")
    driver = driver_of(fabric, "n1")
    time.sleep(3.2)
    before = proc_number(driver, "voluntary_ctxt_switches")
    time.sleep(1)
    return proc_number(driver, "voluntary_ctxt_switches") - before


def kilobytes_per_peer(fabric: Fabric) -> float:
    """What one host's connections to the others add, at both ends, once all are up."""
    hosts = [f"n{number}" for number in range(1, PEERS + 2)]
    cables = "".join(f'[{port}] "{host}"[1]\n' for port, host in enumerate(hosts, 1))
    adapters = "".join(f'\nHca 1 "{host}"\n[1] "sw"[{port}]\n' for port, host in enumerate(hosts, 1))
    fabric.up(fabric.write("star.net", f'Switch {len(hosts)} "sw"\n{cables}{adapters}'))
    fabric.set("n1", "ipoib.mode=datagram")
    start_ipoib(fabric, "n1", "sh", "-c", "echo ready; exec sleep 600").wait_output("ready")
    ping_all = f"for host in {' '.join(hosts[1:])}; do ping -q -c 1 -w 20 $host || exit; done"
    start_ipoib(fabric, "n1", "sh", "-c", ping_all).finish(timeout=120)
    drivers = [each["pid"] for each in fabric.status()["programs"] if each["host"] == "n1"]
    before = fabric.memory_used(drivers)
    fabric.set("n1", "ipoib.mode=connected")
    start_ipoib(fabric, "n1", "sh", "-c", ping_all).finish(timeout=120)
    (interface,) = fabric.status("n1")["ipoib"]
    if [each["mode"] for each in interface["neighbours"]] != ["connected"] * PEERS:
        raise AssertionError(f"not all peers are connected: {interface}")
    return (fabric.memory_used(drivers) - before) / PEERS / 1e3


def rate(mode: str) -> Probe:
    return Probe(f"IPoIB {mode}, iperf3", lambda fabric: gigabits(over_ipoib(fabric, mode, *IPERF)))


VETH_RATE = Probe("veth", lambda fabric: gigabits(over_veth(fabric, *IPERF)))
ROUND_TRIP = Probe("IPoIB ping", lambda fabric: microseconds(over_ipoib(fabric, "connected", *PING)))

ROWS = [
    Row(rate("connected"), "Gbit/s", VETH_RATE, goal=at_least(0.8)),
    Row(rate("datagram"), "Gbit/s", VETH_RATE, goal=at_least(0.3)),
    Row(ROUND_TRIP, "us"),
    Row(Probe("IPoIB driver, idle", idle_megabytes), "MB", goal=at_most(20)),
    Row(Probe("IPoIB driver, idle wake-ups", idle_wakeups), "/s", goal=at_most(0)),
    Row(Probe(f"IPoIB, {PEERS} peers", kilobytes_per_peer), "KB each", goal=at_most(64)),
]
