"""What the preload costs a program that makes no RDMA call, or only allocates."""

from rig import Fabric
from rows import Probe, Row, at_most, number_in

NUMBER = r"^(-?[\d.]+)$"


def added_to_start_ms(fabric: Fabric) -> float:
    attached = number_in(fabric.run_on("n1", "bystander", "start"), NUMBER)
    return attached - number_in(fabric.execute("bystander", "start"), NUMBER)


def added_to_open_percent(fabric: Fabric) -> float:
    return number_in(fabric.run_on("n1", "bystander", "open"), NUMBER)


def malloc_row(name: str, regions: int, bound: float) -> Row:
    def ours(fabric: Fabric) -> float:
        words = ["register"] if regions else []
        return number_in(fabric.run_on("n1", "malloc_cost", regions, *words), NUMBER)

    def plain(fabric: Fabric) -> float:
        return number_in(fabric.execute("malloc_cost", regions), NUMBER)

    peer = Probe(f"glibc alone, {regions:,} blocks", plain)
    return Row(Probe(f"preload: malloc and free, {name}", ours), "ns", peer, at_most(bound))


ROWS = [
    Row(Probe("preload: added to a start", added_to_start_ms), "ms", target=at_most(2)),
    Row(Probe("preload: added to an open", added_to_open_percent), "%", target=at_most(3)),
    malloc_row("no region", 0, 1.02),
    malloc_row("100,000 regions", 100_000, 1.1),
]
