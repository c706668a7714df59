"""rdma-core's own suite, from Debian's python3-pyverbs, and the newest release of the libraries."""

import functools
import gzip
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import test_stock_programs as stock
from conda import conda_prefix
from harness import Fabric, FabricTest, Process, lacking
from network import Network

SUITE = Path("/usr/share/doc/rdma-core/tests")
PYTHON = "/usr/bin/python3"  # the one that Debian builds pyverbs for
RUNNER = """
import json, sys, unittest
sys.path.append("tests")
from args_parser import parser
modules, sys.argv[1:] = sys.argv[1:], []
parser.parse_args()
result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromNames(modules))
print(json.dumps([result.testsRun, [reason for _, reason in result.skipped]]))
sys.exit(not result.wasSuccessful())
"""
# docs/verbs.md has the reasons.
ALWAYS_SKIPPED = [
    "dmabuf",
    "CUDA",
    "huge pages",
    "by root on Ethernet",
    "[Ii]mport",
    "Extended CQ is not supported",  # with tag matching's fields
    "All gid indices populated",
]


def unpack_suite(fabric: Fabric) -> list[str]:
    """Returns the modules that are not for one vendor's adapters."""
    if not SUITE.exists():
        lacking(f"{SUITE}, from python3-pyverbs")
    folder = fabric.folder / "tests"
    folder.mkdir(0o755)
    for file in SUITE.glob("*.py*"):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        fabric.write(folder / file.name.removesuffix(".gz"), content)
    names = sorted(file.stem for file in folder.glob("test_*.py"))
    return [f"tests.{name}" for name in names if not re.search("mlx5|efa", name)]


class DebiansSuite(FabricTest):
    def run_suite(self, start: Callable[..., Process], least: int, *skipped: str) -> None:
        run = start(PYTHON, "-c", RUNNER, *unpack_suite(self.fabric)).finish(timeout=240)
        count, reasons = json.loads(run.stdout.splitlines()[-1])
        expected = "|".join([*ALWAYS_SKIPPED, *skipped])
        self.assertEqual([reason for reason in reasons if not re.search(expected, reason)], [])
        self.assertGreaterEqual(count - len(reasons), least, Counter(reasons))
        print(f"{count - len(reasons)} of {count} passed", end=" ", flush=True)

    def test_on_infiniband(self) -> None:
        self.fabric.up()
        self.run_suite(functools.partial(self.fabric.start_on, "n1"), 120, "skip RoCE test")

    def test_on_roce(self) -> None:
        try:
            network = Network(self.fabric)
        except OSError:
            lacking("network namespaces")
        with closing(network):
            network.machines[0].up()
            self.run_suite(network.machines[0].start_on, 130)


class NewestRelease(stock.StockTest):
    """Its own programs, and perftest and ours on its libraries. Debian's pyverbs cannot use them."""

    def setUp(self) -> None:
        prefix = conda_prefix("rdma-core")
        self.fabric.env["PATH"] = f"{prefix}/bin:{self.fabric.env['PATH']}"
        self.fabric.env["LD_LIBRARY_PATH"] = f"{prefix}/lib"

    def test_the_mtu_negotiation(self) -> None:
        # Debian's rping, on these libraries: the newest has a race at its end (differences.md).
        self.fabric.env["PATH"] = self.fabric.env["PATH"].partition(":")[2]
        self.fabric.up()
        self.fabric.set(self.server, "tavor_quirk=on")
        self.rping("-S", 2500)
        self.assertEqual(self.fabric.status(self.server)["cm"]["vetoes_sent"], 1)

    def test_each_transport(self) -> None:
        self.fabric.up()
        commands = [[f"ibv_{name}_pingpong"] for name in ("rc", "uc", "ud", "srq", "xsrq")]
        commands += [["ibv_rc_pingpong", option] for option in ("-N", "-t", "-o", "-j")]
        for command in [*commands, ["ib_write_bw", "-F"]]:
            with self.subTest(command):
                self.converse([*command, "-n", 50], [], [self.server], tcp=True)

    def test_our_own_programs(self) -> None:
        self.fabric.up()
        run = self.fabric.run_on("n1", "extended_verbs", env={"LD_DEBUG": "libs"})
        self.assertRegex(run.stderr, f"calling init: {conda_prefix('rdma-core')}/.*libibverbs")
        self.fabric.run_pair("extended_verbs", "shared-xrc", hosts=("n1", "n1"))
        self.fabric.run_pair("busy_program", "threads")
