"""The base of every end-to-end test. Each test gets its own rig.Fabric, as `self.fabric`.

    class Echo(FabricTest):
        def test_rping(self) -> None:
            require("rping")
            self.fabric.up()
            server = self.fabric.start_on("n2", "rping", "-s", "-C", 1)
            self.fabric.wait_listener("n2", 7174)
            client = self.fabric.run_on("n1", "rping", "-c", "-a", "n2", "-C", 1, "-v")
            self.assertIn("rdma-ping-0", client.stdout)
            server.finish()

A failure shows the last programs' output, and what `softband why` says. To run some tests:

    cd tests/e2e && SOFTBAND_BUILD=../../build python3 -m unittest test_stock_programs -k rping
"""

import os
import unittest
from pathlib import Path
from typing import Any, NoReturn

from rig import BUILD, ROOT, TIMEOUT, Fabric, Process, free_port, is_installed, wait_until

__all__ = [
    "BUILD",
    "ROOT",
    "TIMEOUT",
    "Fabric",
    "FabricTest",
    "Process",
    "free_port",
    "lacking",
    "require",
    "shared_file",
    "wait_until",
]


def lacking(what: str) -> NoReturn:
    """Skips the test, except in CI, where everything must run."""
    if os.environ.get("CI") == "true":
        raise AssertionError(f"CI needs {what}")
    raise unittest.SkipTest(f"needs {what}")


def require(*programs: str) -> None:
    for program in programs:
        if not is_installed(program):
            lacking(f"the program {program}")


def shared_file(name: str) -> Path:
    """A file that is not ours to ship, from ../shared. Pass it to Fabric.copy."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        lacking(f"the file {path}")
    return path


class FabricTest(unittest.TestCase):
    ordinary_user = True  # False: under root, programs stay root
    system: list[str] = []  # for Fabric.system
    fabric: Fabric

    def run(self, result: Any = None) -> Any:
        """The fabric outlives setUp and tearDown, so subclasses need not call ours."""
        self.fabric = Fabric(self.ordinary_user)
        self.fabric.system += self.system
        failures = [getattr(result, name, []) for name in ("failures", "errors")]
        counts = [len(entries) for entries in failures]
        try:
            return super().run(result)
        finally:
            try:
                for entries, count in zip(failures, counts):
                    if len(entries) > count:
                        test, text = entries[-1]
                        entries[-1] = (test, f"{text}\n{self._post_mortem()}\n")
            finally:
                self.fabric.close()

    def _post_mortem(self) -> str:
        why = self.fabric.start("timeout", 5, "softband", "why").finish(None)
        earlier = self.fabric.processes[:-1]
        shown = [p for p in earlier if p.argv[1:2] != ["status"]][-6:]
        return "\n".join(["The last programs:", *(p.describe() for p in [*shown, why])])
