"""Starting a large fabric from what stock tools print of it, beside the same from a net file."""

from area_subnet import TENFOLD, ready_ms, tenfold
from rig import Fabric
from rows import Probe, Row, at_most


def row(*tool: str) -> Row:
    def from_report(fabric: Fabric) -> float:
        fabric.up(tenfold(fabric))
        report = fabric.write("report", fabric.run_on("n1", *tool).stdout)
        fabric.softband("down")
        return ready_ms(fabric, report)

    return Row(
        Probe(f"topology from {' '.join(tool)}, {TENFOLD}", from_report),
        "ms",
        Probe("net file", lambda fabric: ready_ms(fabric, tenfold(fabric))),
        goal=at_most(3),
    )


ROWS = [row("ibnetdiscover", "-p"), row("iblinkinfo")]
