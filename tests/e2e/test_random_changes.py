"""A thousand seeded changes under checked traffic, with each manager. CHANGES_SEED picks others."""

import os
import random
import signal
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from cabling import await_active, discovered_links, nodes_of, told_links
from harness import ROOT, Fabric, FabricTest, Process, require, wait_until
from subnets import start_opensm

sys.path.insert(0, str(ROOT / "tests/soak"))

from crew import Crew, Worker
from gauges import read_process

SEED = int(os.environ.get("CHANGES_SEED", "1"))
ROUNDS, CHANGES_IN_ROUND, KINDS = 10, 100, 15
LEAVES, SPINES, SWITCH_PORTS = ("leaf1", "leaf2", "leaf3"), ("spine1", "spine2"), 8
SWITCHES = LEAVES + SPINES
# The traffic is among n1 to n4, and OpenSM runs on the last. Guests come and go.
RESIDENTS = {"n1": "leaf1/1", "n2": "leaf2/1", "n3": "leaf3/1", "n4": "leaf1/2", "sm": "leaf2/2"}
GUESTS = [f"guest{n}" for n in range(6)]
RATES = ("1xSDR", "4xSDR", "1xQDR", "2xFDR", "4xFDR")
FIRST_CABLES = [(f"{host}/1", port) for host, port in RESIDENTS.items()] + [
    (f"{leaf}/{7 + s}", f"{spine}/{1 + n}")
    for n, leaf in enumerate(LEAVES)
    for s, spine in enumerate(SPINES)
]


def owner(port: str) -> str:
    return port.split("/")[0]


def net_file() -> str:
    lines = [f'Hca 1 "{host}"' for host in RESIDENTS]
    for switch in SWITCHES:
        lines.append(f'Switch {SWITCH_PORTS} "{switch}"')
        for near, far in FIRST_CABLES:
            if owner(far) == switch:
                lines.append(f'[{far.split("/")[1]}] "{owner(near)}"[{near.split("/")[-1]}]')
    return "\n".join(lines) + "\n"


class Operator:
    """Makes the changes, and keeps its own account of what the fabric must then be."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.random = random.Random(SEED)
        self.hosts = set(RESIDENTS)
        self.peers = dict(FIRST_CABLES) | {far: near for near, far in FIRST_CABLES}
        self.faults: dict[str, str] = {}  # the text for each ID
        self.rule_ports: dict[str, str] = {}  # for each rule's ID
        self.counts: Counter[str] = Counter()

    def make(self, kind: str, *words: str) -> None:
        self.fabric.softband(*kind.split(), *words)
        self.counts[kind] += 1

    def free_ports(self) -> list[str]:
        ports = [f"{switch}/{n + 1}" for switch in SWITCHES for n in range(SWITCH_PORTS)]
        ports += [f"{host}/1" for host in sorted(self.hosts)]
        return [port for port in ports if port not in self.peers]

    def cabled_port(self) -> str:
        return self.random.choice(sorted(self.peers))

    def connect(self, near: str, far: str) -> None:
        self.peers |= {near: far, far: near}

    def disconnect(self, port: str) -> None:
        for end in (port, self.peers[port]):
            del self.peers[end]
            self.faults.pop(f"degrade:{end}", None)
            self.forget_rules(end, "errors")

    def forget_rules(self, port: str, action: str = "") -> None:
        for rule, place in self.rule_ports.items():
            if place == port and self.faults.get(rule, "").startswith(action):
                self.faults.pop(rule, None)

    def add_host(self) -> None:
        absent = [host for host in GUESTS if host not in self.hosts]
        ports = [port for port in self.free_ports() if owner(port) in SWITCHES]
        if absent and ports:
            host, port = self.random.choice(absent), self.random.choice(ports)
            self.make("host add", host, port)
            self.hosts.add(host)
            self.connect(f"{host}/1", port)
            self.fabric.start_on(host, "ibv_asyncwatch")

    def remove_host(self) -> None:
        if present := [host for host in GUESTS if host in self.hosts]:
            self.make("host remove", host := self.random.choice(present))
            self.hosts.remove(host)
            for fault in (port := f"{host}/1", f"counter:{port}", f"unplug:{host}"):
                self.faults.pop(fault, None)
            self.forget_rules(port)
            if port in self.peers:
                self.disconnect(port)

    def add_cable(self, *ends: str) -> None:
        if ends or len(self.free_ports()) > 8:
            near, far = ends or self.random.sample(self.free_ports(), 2)
            self.make("cable add", near, far, "--rate", self.random.choice(("4xEDR", "4xHDR")))
            self.connect(near, far)

    def remove_cable(self, port: str = "") -> None:
        self.make("cable remove", port := port or self.cabled_port())
        self.disconnect(port)

    def replace_a_first_cable(self) -> None:
        for near, far in self.random.sample(FIRST_CABLES, len(FIRST_CABLES)):
            if self.peers.get(near) != far:
                for end in (near, far):
                    if end in self.peers:
                        self.remove_cable(end)
                self.add_cable(near, far)
                return

    def degrade(self) -> None:
        self.make("fault degrade", port := self.cabled_port(), rate := self.random.choice(RATES))
        self.faults.pop(f"degrade:{self.peers[port]}", None)
        self.faults[f"degrade:{port}"] = f"degrade {port} {rate}"

    def take_port_down(self) -> None:
        self.make("fault port-down", port := self.cabled_port())
        self.faults[port] = f"port-down {port}"

    def crash_switch(self) -> None:
        self.make("fault crash", switch := self.random.choice(SWITCHES))
        self.faults[switch] = f"crash {switch}"

    def add_rule(self, port: str, kind: str, *words: str) -> None:
        self.make(kind, *words)
        (rule,) = [each for each in self.fabric.faults() if each["id"] not in self.faults]
        self.faults[rule["id"]], self.rule_ports[rule["id"]] = rule["text"], port

    def spoil_cable(self) -> None:
        port = self.cabled_port()
        self.add_rule(port, "fault errors", port, "--rate", self.random.choice(("5%", "100%")))

    def silence_node(self) -> None:
        port, kind = self.cabled_port(), self.random.choice(("smp", "gmp"))
        self.add_rule(port, f"fault drop --match {kind}", "--to", owner(port))

    def set_counter(self) -> None:
        port, value = self.cabled_port(), f"SymbolErrorCounter={self.random.randrange(1000)}"
        self.make("fault counter", port, value)
        self.faults[f"counter:{port}"] = f"counter {port} {value}"

    def unplug_or_plug(self) -> None:
        if present := [host for host in GUESTS if host in self.hosts]:
            host = self.random.choice(present)
            if f"unplug:{host}" in self.faults:
                self.make("fault plug", host)
                self.forget_fault(f"unplug:{host}")
            else:
                self.make("fault unplug", host)
                self.faults[f"unplug:{host}"] = f"unplug {host}"

    def forget_fault(self, fault: str) -> None:
        del self.faults[fault]
        if fault.startswith("unplug:"):  # its counters start again
            self.faults.pop(f"counter:{fault.removeprefix('unplug:')}/1", None)

    def remove_fault(self) -> None:
        if self.faults:
            self.make("fault remove", fault := self.random.choice(sorted(self.faults)))
            self.forget_fault(fault)

    def be_refused(self) -> None:
        port = self.cabled_port()
        words = self.random.choice(
            [
                ("cable", "add", self.random.choice(self.free_ports()), port),
                ("host", "add", self.random.choice(sorted(self.hosts)), "leaf1"),
                ("host", "add", "stranger", "spine1", "spine2/1", "spine2/1"),
                ("fault", "degrade", port, "12xNDR"),
            ]
        )
        self.fabric.softband(*words, status=1)

    def change(self) -> None:
        weights: dict[Callable[[], None], int] = {
            self.add_host: 3,
            self.remove_host: 2,
            self.add_cable: 2,
            self.remove_cable: 2,
            self.replace_a_first_cable: 3,
            self.degrade: 2,
            self.take_port_down: 1,
            self.crash_switch: 1,
            self.spoil_cable: 1,
            self.silence_node: 1,
            self.set_counter: 1,
            self.unplug_or_plug: 3,
            self.remove_fault: 8,
            self.be_refused: 1,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()

    def repair(self) -> None:
        while any(self.peers.get(near) != far for near, far in FIRST_CABLES):
            self.replace_a_first_cable()
        self.make("fault clear")
        self.faults.clear()

    def has_link(self, port: str) -> bool:
        ends = (port, self.peers[port])
        causes = [each for end in ends for each in (end, owner(end), f"unplug:{owner(end)}")]
        return self.faults.keys().isdisjoint(causes)


def cables_of(status: Any) -> dict[str, tuple[str, bool]]:
    """Each cabled port's peer, and whether their link is up."""

    def name(description: str, number: int) -> str:
        return f"{description.split()[0]}/{number}"

    return {
        name(node["description"], port["number"]): (
            name(port["peer"]["description"], port["peer"]["port"]),
            port["physical_state"] == "LinkUp",
        )
        for node in nodes_of(status)
        for port in node["ports"]
        if port["peer"]
    }


class RandomChanges(FabricTest):
    maxDiff = None

    def setUp(self) -> None:
        require("ibnetdiscover", "ibv_asyncwatch", "opensm")
        self.topology = self.fabric.write("cluster.net", net_file())

    def check_account(self, operator: Operator) -> None:
        status = self.fabric.status()
        cables = {port: (peer, operator.has_link(port)) for port, peer in operator.peers.items()}
        self.assertEqual(cables_of(status), cables)
        self.assertEqual({host["name"] for host in status["hosts"]}, operator.hosts)
        self.assertLessEqual({each["host"] for each in status["programs"]}, operator.hosts)
        faults = self.fabric.faults()
        self.assertEqual({fault["id"]: fault["text"] for fault in faults}, operator.faults)

    def check_discovery(self) -> None:
        await_active(self.fabric, "sm")
        found = discovered_links(self.fabric, "sm")
        self.assertEqual(found, told_links(self.fabric.status(), "sm"))
        self.assertGreaterEqual(len(found), 2 * len(FIRST_CABLES))
        lids = {link.near.guid: link.lid for link in found}
        self.assertEqual(len(set(lids.values()) - {0}), len(lids))

    def await_traffic(self, crew: Crew) -> None:
        def has_gone_on(client: Worker, since: int) -> None:
            def exchanges() -> int:
                crew.check()
                return client.counts()[0]

            wait_until(lambda: exchanges() > since + 1, f"{client.name} to go on")

        for client, since in [(client, client.counts()[0]) for client in crew.clients]:
            has_gone_on(client, since)

    def holdings(self) -> dict[str, int]:
        status = self.fabric.status()
        supervisor = read_process("supervisor", status["supervisor_pid"])
        trees = self.fabric.softband_dir.glob("*/sysfs/*-*")
        return {
            "descriptors": supervisor["supervisor", "descriptors"],
            "supervisor KiB": supervisor["supervisor", "KiB"],
            "segment KiB": status["shared_bytes"] // 1024,
            "sysfs trees": sum(tree.is_dir() for tree in trees),
            **status["objects"],
        }

    def run_changes(self, opensm: Process | None = None) -> None:
        for host in RESIDENTS:
            self.fabric.run_on(host, "ibv_devices")
        idle = self.holdings()
        operator, crew = Operator(self.fabric), Crew(self.fabric, ("rc", "ud"), SEED)
        self.await_traffic(crew)
        for number in range(ROUNDS):
            while operator.counts.total() < (number + 1) * CHANGES_IN_ROUND:
                operator.change()
            self.check_account(operator)
            operator.repair()
            if opensm:
                # It ignores the traps of a switch that sends many, and clears PortStateChange only
                # after it has read the ports. So it can miss the last of such a flood of changes.
                opensm.signal(signal.SIGHUP)
            self.check_discovery()
            self.await_traffic(crew)
            if number == 0:  # its pools keep the most that was ever in use at once
                idle["segment KiB"] = self.holdings()["segment KiB"]
        self.assertEqual(len(operator.counts), KINDS)
        self.assertGreaterEqual(min(operator.counts.values()), 3)
        self.assertTrue(any(client.counts()[2] for client in crew.clients), "no change struck")

        for worker in crew.workers:
            worker.kill()
        while operator.hosts - set(RESIDENTS):
            operator.remove_host()
        self.check_account(operator)
        self.check_discovery()
        slack = {"supervisor KiB": 1024, "segment KiB": 2048}

        def leaks() -> dict[str, int]:
            grown = {key: value - idle[key] for key, value in self.holdings().items()}
            return {key: value for key, value in grown.items() if value > slack.get(key, 0)}

        try:
            wait_until(lambda: not leaks(), "the clean-up")
        except AssertionError:
            self.assertEqual(leaks(), {})

    def test_with_the_builtin_manager(self) -> None:
        self.fabric.up(self.topology)
        self.run_changes()

    def test_with_opensm(self) -> None:
        self.fabric.up(self.topology, "--sm", "none")
        opensm = start_opensm(self.fabric, "sm", "--sweep", 1)
        self.run_changes(opensm)
        self.assertIsNone(opensm.returncode)
