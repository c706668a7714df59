"""Checked traffic of every kind on one fabric, under random faults. Run by `make soak`.

Each round is a storm of faults, and then a calm in which every client must make progress.
"""

import argparse
import random
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from crew import WORKLOADS, Crew, Failure
from gauges import Gauges
from rig import Fabric
from storm import Storm, net_file

FAULTS_PER_ROUND = 16
EXCHANGES_PER_CALM = 3  # more than can have been under way when the storm ended
PATIENCE = 60.0  # seconds


class Soak:
    def __init__(self, fabric: Fabric, seed: int, workloads: tuple[str, ...] = WORKLOADS) -> None:
        fabric.up(fabric.write("soak.net", net_file()))
        self.crew = Crew(fabric, workloads, seed)
        self.storm = Storm(self.crew, seed)
        self.recoveries: list[tuple[float, str]] = []  # for each calm: seconds, and who was last
        self.await_progress()
        self.gauges = Gauges(self.crew)

    def await_progress(self, patience: float = PATIENCE) -> None:
        start = time.monotonic()
        goals = {client: client.counts()[0] + EXCHANGES_PER_CALM for client in self.crew.clients}
        behind = self.crew.clients
        while True:
            self.crew.check()
            last, waited = behind[0], time.monotonic() - start
            behind = [client for client in behind if client.counts()[0] < goals[client]]
            if not behind:
                self.recoveries.append((waited, last.name))
                return
            if waited > patience:
                names = ", ".join(client.name for client in behind)
                raise Failure(f"hang: no progress in {patience:g} s from {names}")
            time.sleep(0.02)

    def run_round(self) -> None:
        self.storm.rage(FAULTS_PER_ROUND)
        self.await_progress()
        self.gauges.read()

    def feats(self) -> dict[str, int]:
        """How often the workloads that run have reached what they are meant to."""
        kinds = {"rc": "bursts that mapped a region", "sdp": "exchanges on a passed descriptor"}
        counts: Counter[str] = Counter()
        for client in self.crew.clients:
            if client.workload in kinds:
                counts[kinds[client.workload]] += client.extras().mapped + client.extras().passed
        return counts

    def check(self) -> None:
        self.storm.check()
        self.gauges.check()
        self.check_feats()

    def check_feats(self) -> None:
        if missing := [feat for feat, count in self.feats().items() if not count]:
            raise Failure(f"not reached: no {' and no '.join(missing)}")

    def report(self) -> list[str]:
        lines = []
        for workload in dict.fromkeys(client.workload for client in self.crew.clients):
            counts = [c.counts() for c in self.crew.clients if c.workload == workload]
            exchanges, size, failures = map(sum, zip(*counts))
            lines.append(
                f"{workload}: {exchanges:,} exchanges, {size / 2**20:,.0f} MiB checked, "
                f"{failures:,} failures ridden out"
            )
        faults = ", ".join(f"{count:,} {kind}" for kind, count in self.storm.counts.most_common())
        strikes = ", ".join(f"{n:,} {action}" for action, n in self.storm.strikes.most_common())
        waits = sorted(self.recoveries)
        return [
            *lines,
            *(f"{feat}: {count:,}" for feat, count in self.feats().items()),
            f"faults: {faults}",
            f"packets struck: {strikes}",
            f"recovery: median {waits[len(waits) // 2][0]:.1f} s, "
            f"longest {waits[-1][0]:.1f} s ({waits[-1][1]})",
            *self.gauges.report(),
        ]


def run(soak: Soak, minutes: float) -> None:
    end, rounds = time.monotonic() + 60 * minutes, 0
    while not rounds or time.monotonic() < end:
        soak.run_round()
        rounds += 1
        seconds, last = soak.recoveries[-1]
        print(f"round {rounds}: all went on within {seconds:.1f} s, {last} last", flush=True)
    print("\n".join(soak.report()))
    soak.check()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=random.getrandbits(31))
    parser.add_argument("workloads", nargs="*", help=f"only these, of {', '.join(WORKLOADS)}")
    options = parser.parse_args()
    if not set(options.workloads) <= set(WORKLOADS):
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")
    print(f"seed {options.seed}", flush=True)
    fabric, soak = Fabric(), None
    try:
        soak = Soak(fabric, options.seed, tuple(dict.fromkeys(options.workloads)) or WORKLOADS)
        run(soak, options.minutes)
    except AssertionError as failure:
        print(fabric.start("timeout", 5, "softband", "why").finish(None).describe())
        print("The last round's faults:", *(soak.storm.log if soak else []), sep="\n    ")
        print(f"failed with seed {options.seed}: {failure}")
        return 1
    finally:
        fabric.close()
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
