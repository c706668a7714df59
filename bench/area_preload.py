"""What the preload costs a program that makes no RDMA call, or only allocates, and what a Go one pays."""

from statistics import median

from rig import Fabric
from rows import Measure, Probe, Row, at_most, number_in

NUMBER = r"^(-?[\d.]+)$"
MALLOC_RUNS = 15
PORT_STATE = "/sys/class/infiniband/softband0/ports/1/state"


def added_to(*argv: str) -> Measure:
    def added(fabric: Fabric) -> float:
        attached = number_in(fabric.run_on("n1", *argv), NUMBER)
        return attached - number_in(fabric.execute(*argv), NUMBER)

    return added


def sysfs_open_us(fabric: Fabric) -> float:
    return number_in(fabric.run_on("n1", "go_facts", "time", PORT_STATE), NUMBER)


def added_to_open_percent(fabric: Fabric) -> float:
    return number_in(fabric.run_on("n1", "bystander", "open"), NUMBER)


def malloc_row(name: str, regions: int, bound: float) -> Row:
    def added_percent(fabric: Fabric) -> float:
        """Short runs in turn, since the machine's speed drifts by more than the difference."""
        words = ["register"] if regions else []
        fabric.up()
        ours, plain = [], []
        for _ in range(MALLOC_RUNS):
            ours.append(number_in(fabric.run_on("n1", "malloc_cost", regions, *words), NUMBER))
            plain.append(number_in(fabric.execute("malloc_cost", regions), NUMBER))
        return 100 * (median(mine / theirs for mine, theirs in zip(ours, plain)) - 1)

    probe = Probe(f"preload: added to malloc and free, {name}", added_percent)
    return Row(probe, "%", goal=at_most(bound))


ROWS = [
    Row(Probe("preload: added to a start", added_to("bystander", "start")), "ms", goal=at_most(2)),
    Row(Probe("preload: added to an open", added_to_open_percent), "%", goal=at_most(3)),
    malloc_row("no region", 0, 2),
    malloc_row("100,000 regions", 100_000, 10),
    Row(Probe("seccomp: added to a Go start", added_to("bystander", "start", "go_facts", "nothing")), "ms"),
    Row(Probe("seccomp: added to a Go open", added_to("go_facts", "time", "/usr/bin/env")), "us"),
    Row(Probe("seccomp: a Go open in the fabric's sysfs", sysfs_open_us), "us"),
]
