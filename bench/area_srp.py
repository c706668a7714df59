"""SRP on a file in tmpfs, beside nbdkit's file plug-in on a Unix socket."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path

from rig import Fabric, Process, wait_until
from rows import Bound, Probe, Row, at_least, at_most, number_in

DISK_SIZE = 256 << 20
SECONDS = 0.5
SOCKET = "nbd.socket"


@functools.cache
def megabyte() -> bytes:
    return os.urandom(1 << 20)


def make_disk(fabric: Fabric) -> Path:
    return fabric.write(fabric.softband_dir / "disk", megabyte() * (DISK_SIZE >> 20))


def serve(fabric: Fabric, *settings: str, disk: Path | None = None) -> Process:
    """Each setting is "HOST KEY=VALUE"; n2 serves."""
    fabric.up()
    for setting in settings:
        fabric.set(*setting.split())
    target = fabric.start("softband", "srp", "serve", "--host", "n2", disk or make_disk(fabric))
    target.wait_output("^Serving")
    return target


def fio(fabric: Fabric, size: int, depth: int) -> float:
    wait_until((fabric.folder / SOCKET).exists, "nbdkit's socket")
    job = f"--name=bench --ioengine=nbd --uri=nbd+unix:///?socket={SOCKET} --rw=randread"
    job += f" --bs={size} --iodepth={depth} --time_based --runtime={SECONDS * 1000:.0f}ms"
    fabric.execute("fio", *job.split(), "--output-format=json", "--output=fio.json")
    text = (fabric.folder / "fio.json").read_text()
    return float(json.loads(text[text.index("{") :])["jobs"][0]["read"]["iops"])


def by_library(fabric: Fabric, size: int, depth: int) -> float:
    serve(fabric)
    run = fabric.execute("srp_rate", "n2", str(SECONDS), "read", size, depth)
    return number_in(run, r"(\d+) IOPS")


def by_nbd(fabric: Fabric, size: int, depth: int) -> float:
    serve(fabric)
    fabric.start("softband", "srp", "nbd", "--socket", SOCKET, "n2")
    return fio(fabric, size, depth)


def by_file_plugin(fabric: Fabric, size: int, depth: int) -> float:
    fabric.start("nbdkit", "--foreground", "--unix", SOCKET, "file", make_disk(fabric))
    return fio(fabric, size, depth)


def read_rows(name: str, size: int, depth: int, factor: float, nbd: Bound | None = None) -> list[Row]:
    unit, scale = ("IOPS", 1.0) if size == 4096 else ("GB/s", size / 1e9)

    def probe(title: str, way: Callable[[Fabric, int, int], float]) -> Probe:
        return Probe(title, lambda fabric: scale * way(fabric, size, depth))

    peer = probe("nbdkit file", by_file_plugin)
    return [
        Row(probe(f"SRP library, {name}", by_library), unit, peer, goal=at_least(factor)),
        Row(probe(f"SRP through NBD, {name}", by_nbd), unit, peer, nbd),
    ]


def logins(name: str, *settings: str) -> Probe:
    def measure(fabric: Fabric) -> float:
        serve(fabric, *settings, disk=fabric.write("disk", megabyte()))
        return number_in(fabric.execute("srp_rate", "n2", str(SECONDS), "login"), r"(\d+) logins")

    return Probe(name, measure)


def target_megabytes(fabric: Fabric) -> float:
    """The target's peak resident size, with its request limit full of 1 MiB writes."""
    target = serve(fabric)
    fabric.execute("srp_rate", "n2", str(SECONDS), "write", 1 << 20, 128)
    status = Path(f"/proc/{target.pid}/status").read_text().split()
    return int(status[status.index("VmHWM:") + 1]) * 1024 / 1e6


LOGIN = logins("SRP login")
VETO = "n2 tavor_quirk=on"

ROWS = [
    *read_rows("4 KiB at depth 32", 4096, 32, 3, nbd=at_least(1)),
    *read_rows("4 KiB at depth 1", 4096, 1, 5),
    *read_rows("1 MiB at depth 4", 1 << 20, 4, 2),
    Row(LOGIN, "/s"),
    Row(logins("SRP login, vetoed", VETO), "/s", LOGIN),
    Row(logins("SRP login, vetoed, no memory", VETO, "n1 cm.memory=off"), "/s", LOGIN),
    Row(Probe("SRP target's memory", target_megabytes), "MB", goal=at_most(64)),
]
