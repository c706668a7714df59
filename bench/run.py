"""Prints one table: softband beside its peers, measured in the same run. Run by `make bench`."""

import argparse
import contextlib
import importlib
import resource
import statistics
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parent
sys.path.insert(0, str(BENCH.parent / "tests/e2e"))

from rig import Fabric
from rows import Bound, Probe, Row

Samples = dict[Probe, list[float]]
HEADINGS = ["Row", "softband", "Peer", "", "Ratio", "Spread", "Goal"]


def all_rows() -> list[Row]:
    areas = [importlib.import_module(path.stem) for path in sorted(BENCH.glob("area_*.py"))]
    return [row for area in areas for row in area.ROWS]


def sample(rows: list[Row], rounds: int) -> Samples:
    """Every probe once a round, so that noise hits both sides. One that fails is left out."""
    samples: Samples = {probe: [] for row in rows for probe in (row.ours, row.peer) if probe}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for probe in list(samples)[:: -1 if number % 2 else 1]:
            try:
                with contextlib.closing(Fabric()) as fabric:
                    samples[probe].append(probe.measure(fabric))
            except (AssertionError, OSError) as problem:
                print(f"{probe.name} failed: {problem}", file=sys.stderr)
                del samples[probe]
    return samples


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(bound: Bound | None, value: float) -> str:
    return f"{bound} {'met' if bound.holds(value) else 'MISSED'}" if bound else ""


def is_measured(row: Row, samples: Samples) -> bool:
    return all(probe in samples for probe in (row.ours, row.peer) if probe)


def cells(row: Row, samples: Samples) -> list[str]:
    if not is_measured(row, samples):
        return [row.ours.name, "failed", *[""] * (len(HEADINGS) - 2)]
    scores = samples[row.ours]
    ours = f"{figure(statistics.median(scores))} {row.unit}"
    peer = ["", "", ""]
    if row.peer:
        theirs = samples[row.peer]
        scores = [mine / other for mine, other in zip(scores, theirs)]
        peer = [row.peer.name, *(figure(statistics.median(each)) for each in (theirs, scores))]
    score = statistics.median(scores)
    spread = f"{figure(min(scores))} to {figure(max(scores))}"
    return [row.ours.name, ours, *peer, spread, verdict(row.goal, score)]


def print_table(lines: list[list[str]]) -> None:
    """In Markdown, for docs/performance.md."""
    widths = [max(map(len, column)) for column in zip(HEADINGS, *lines)]
    for line in [HEADINGS, ["-" * width for width in widths], *lines]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths)), "|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only rows whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rows = [row for row in all_rows() if any(w in row.ours.name for w in arguments.words or [""])]
    if not rows:
        parser.error("no such row among: " + "; ".join(row.ours.name for row in all_rows()))
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    samples = sample(rows, arguments.rounds)
    print_table([cells(row, samples) for row in rows])
    return 0 if all(is_measured(row, samples) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
