"""What the preload costs a program that makes no RDMA call, or only allocates."""

from statistics import median

from rig import Fabric
from rows import Probe, Row, at_most, number_in

NUMBER = r"^(-?[\d.]+)$"
MALLOC_RUNS = 15


def added_to_start_ms(fabric: Fabric) -> float:
    attached = number_in(fabric.run_on("n1", "bystander", "start"), NUMBER)
    return attached - number_in(fabric.execute("bystander", "start"), NUMBER)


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
    return Row(probe, "%", target=at_most(bound))


ROWS = [
    Row(Probe("preload: added to a start", added_to_start_ms), "ms", target=at_most(2)),
    Row(Probe("preload: added to an open", added_to_open_percent), "%", target=at_most(3)),
    malloc_row("no region", 0, 2),
    malloc_row("100,000 regions", 100_000, 10),
]
