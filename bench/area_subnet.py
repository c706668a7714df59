"""Managing a subnet: OpenSM's first sweep beside ibsim, and the built-in manager at three sizes."""

import os
import re
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from rig import ROOT, Fabric, Word
from rows import Probe, Row, at_most
from subnets import fat_tree

# The dump is not ours to ship. Without it, a generated fabric of about its size stands in.
DUMP = ROOT.parent / "shared/topologies/ndr.ibnetdiscover"
CLUSTER = "ndr" if DUMP.exists() else "589 adapters"
TENFOLD = "5,952 adapters"
RAILS, RAILS_OPTIONS = "2,048 hosts with 8 rails", ("--hosts", 2048, "--rails", 8)

Topology = Callable[[Fabric], Path]


def cluster(fabric: Fabric) -> Path:
    if DUMP.exists():
        return fabric.copy(DUMP)
    return fabric.write("cluster.net", fat_tree(pods=1, leaves=19, hosts=31, spines=21))


def tenfold(fabric: Fabric) -> Path:
    return fabric.write("tenfold.net", fat_tree(pods=6, leaves=32, hosts=31, spines=32, cores=3))


def sweep_ms(fabric: Fabric, *launcher: Word, **env: str) -> float:
    """By OpenSM's own log, from its first line to SUBNET UP."""
    files = {"OSM_CACHE_DIR": str(fabric.folder), "OSM_TMP_DIR": str(fabric.folder)}
    fabric.execute(*launcher, "opensm", "--once", "-f", "opensm.log", env={**files, **env})
    log = (fabric.folder / "opensm.log").read_text()
    stamps = re.findall(r"^(\w+ +\d+ [\d:]+ \d+) .*-> (?:OpenSM \d|SUBNET UP)", log, re.MULTILINE)
    if "SUBNET UP" not in log:
        raise AssertionError(f"the subnet did not come up:\n{log[-2000:]}")
    times = [datetime.strptime(f"2000 {stamp}", "%Y %b %d %H:%M:%S %f") for stamp in stamps]
    return (times[-1] - times[0]).total_seconds() * 1e3


def sweep_on_softband(fabric: Fabric) -> float:
    fabric.up(cluster(fabric), "--sm", "none")
    return sweep_ms(fabric, "softband", "run", "--")


def sweep_on_ibsim(fabric: Fabric) -> float:
    file = cluster(fabric)
    adapter = re.findall(r'^(?:Ca|Hca)\s+\d+ "([^"]+)"', file.read_text(), re.MULTILINE)[0]
    socket = {"IBSIM_SOCKNAME": f"softband-bench-{os.getpid()}"}
    simulator = fabric.start("stdbuf", "-oL", "ibsim", "--start", "--no-console", file, env=socket)
    simulator.wait_output("simulator ready")
    return sweep_ms(fabric, "ibsim-run", SIM_HOST=adapter, **socket)


def ready_ms(fabric: Fabric, *topology: Word) -> float:
    start = time.perf_counter()
    fabric.up(*topology)
    return (time.perf_counter() - start) * 1e3


def ready_megabytes(fabric: Fabric, *topology: Word) -> float:
    """The peak of `softband up`, which reads and routes, and then what stays."""
    command = fabric.execute("time", "-f", "%M", "softband", "up", *topology)
    return (1024 * int(command.stderr) + fabric.memory_used([fabric.supervisor_pid()])) / 1e6


def table_entries(fabric: Fabric) -> int:
    status = fabric.status()
    devices = [device for host in status["hosts"] for device in host["devices"]]
    lids = sum(bool(port["lid"]) for device in devices for port in device["ports"])
    return len(status["switches"]) * (lids + len(status["switches"]))


def cost_rows(what: str, cost: Callable[[Fabric, Path], float], unit: str, most: float) -> list[Row]:
    def total(name: str, topology: Topology) -> Probe:
        return Probe(f"subnet {what}, {name}", lambda fabric: cost(fabric, topology(fabric)))

    def share(name: str, topology: Topology) -> Probe:
        return Probe(name, lambda f: cost(f, topology(f)) * 1e6 / table_entries(f))

    large = share(f"subnet {what} by table size, {TENFOLD}", tenfold)
    return [
        Row(total(CLUSTER, cluster), unit, goal=at_most(most)),
        Row(total(TENFOLD, tenfold), unit),
        Row(large, f"{unit}/M entries", share(CLUSTER, cluster), goal=at_most(1)),
    ]


ROWS = [
    Row(
        Probe(f"subnet sweep by OpenSM, {CLUSTER}", sweep_on_softband),
        "ms",
        Probe("ibsim", sweep_on_ibsim),
        goal=at_most(1),
    ),
    *cost_rows("ready", ready_ms, "ms", 200),
    *cost_rows("memory", ready_megabytes, "MB", 50),
    Row(
        Probe(f"subnet ready, {RAILS}", lambda fabric: ready_ms(fabric, *RAILS_OPTIONS)),
        "ms",
        goal=at_most(1000),
    ),
    Row(
        Probe(f"subnet memory, {RAILS}", lambda fabric: ready_megabytes(fabric, *RAILS_OPTIONS)),
        "MB",
        goal=at_most(300),
    ),
]
