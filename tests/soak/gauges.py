"""What must stay flat in the soak: memory, descriptors, and the fabric's files and objects."""

import contextlib
import os
import re
from collections import defaultdict
from pathlib import Path

from crew import STEADY_HOSTS, Crew, Failure

# By unit: what caches and pools may still add, as they reach a new high-water mark.
# A process keeps up to 61 of its peers' bells open.
SLACK = {"descriptors": 16, "bells": 64, "mappings": 32, "KiB": 2048, "files": 32, "objects": 16}
SEGMENT_SLACK = 8192  # KiB: its pools keep the most that was ever in use at once

Gauge = tuple[str, str]  # whose, and the unit


def open_files(process: Path) -> list[tuple[str, int]]:
    """The path of each, and the KiB that it holds."""
    files = []
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has been closed since the listing
            files.append((os.readlink(link), link.stat().st_blocks // 2))
    return files


def read_process(name: str, pid: int) -> dict[Gauge, int]:
    folder = Path(f"/proc/{pid}")
    sizes = re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", (folder / "status").read_text())
    if not sizes:
        raise Failure(f"death: {name}")
    opened = open_files(folder)
    bells = sum("/bell-" in path for path, _ in opened)
    regions = sum(size for path, size in opened if "softband-regions" in path)
    return {
        (name, "descriptors"): len(opened) - bells,
        (name, "bells"): bells,
        (name, "mappings"): (folder / "maps").read_bytes().count(b"\n"),
        (name, "KiB"): sum(map(int, sizes)) + regions,
    }


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


class Gauges:
    def __init__(self, crew: Crew) -> None:
        self.fabric = crew.fabric
        self.readings: dict[Gauge, list[int]] = defaultdict(list)
        self.pids = {"supervisor": self.fabric.status()["supervisor_pid"]}
        for worker in crew.workers:
            if worker.host in STEADY_HOSTS and worker.process:
                self.pids[worker.name] = worker.process.pid
                if partner := worker.extras().partner:
                    self.pids[f"{worker.name}-partner"] = partner
        for host in STEADY_HOSTS:
            for program in self.fabric.status(host)["programs"]:
                if program["name"] == "ipoib":
                    self.pids[f"{host}-driver"] = program["pid"]
                    self.pids["ipoibd"] = parent_of(program["pid"])

    def read(self) -> None:
        status = self.fabric.status()
        files = list(self.fabric.softband_dir.rglob("*"))
        others = [file.lstat().st_blocks // 2 for file in files if file.name != "segment"]
        values = {
            ("segment", "KiB"): status["shared_bytes"] // 1024,
            ("folder", "KiB"): sum(others),
            ("folder", "files"): len(files),
            ("SDP sockets", "objects"): len(status["sdp"]),
            **{(kind, "objects"): count for kind, count in status["objects"].items()},
        }
        for name, pid in self.pids.items():
            try:
                values |= read_process(name, pid)
            except (FileNotFoundError, ProcessLookupError):
                raise Failure(f"death: {name}") from None
        for gauge, value in values.items():
            self.readings[gauge].append(value)

    def levels(self, gauge: Gauge) -> tuple[int, int]:
        """The highest of the first half, and the lowest of the last quarter.

        Connections come and go, so readings vary. Only a leak lifts them all.
        """
        values = self.readings[gauge]
        return max(values[: (len(values) + 1) // 2]), min(values[len(values) * 3 // 4 :])

    def check(self) -> None:
        grown = []
        for name, unit in self.readings:
            early, late = self.levels((name, unit))
            if late > early + (SEGMENT_SLACK if name == "segment" else SLACK[unit]):
                grown.append(f"{name} from {early} to {late} {unit}")
        if grown:
            raise Failure(f"growth: {', '.join(grown)}")

    def report(self) -> list[str]:
        """For each unit, the gauge that rose the most; and the segment."""

        def rise(gauge: Gauge) -> int:
            early, late = self.levels(gauge)
            return late - early

        worst = [max((g for g in self.readings if g[1] == unit), key=rise) for unit in SLACK]
        shown = dict.fromkeys([("segment", "KiB"), ("supervisor", "KiB"), *worst])
        return ["{0}: {2} {1} early, {3} late".format(*g, *self.levels(g)) for g in shown]
