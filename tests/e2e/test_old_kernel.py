"""Everything that Linux has gained since 4.18 is refused, by tests/programs/linux_4_18.c."""

import sample
import test_check
import test_ipoib
from harness import FabricTest, require, wait_until

OLD = ["linux_4_18"]

globals().update(sample.classes(__name__, OLD))


class Fallbacks(FabricTest):
    def test_they_do_what_the_newer_calls_do(self) -> None:
        for launcher in ([], OLD):
            self.fabric.run_on("n1", "kernel_features", launcher=launcher)


class Carrier(test_ipoib.IpoibTest):
    system = OLD

    def test_it_follows_the_port(self) -> None:
        def lacks_carrier() -> bool:
            return "NO-CARRIER" in self.on("n1", "ip", "link", "show", "ib0").stdout

        self.fabric.up()
        self.start("n1", "sleep", 99)
        self.assertFalse(lacks_carrier())
        self.fabric.softband("fault", "port-down", "n1")
        wait_until(lacks_carrier, "the carrier to go")
        self.fabric.softband("fault", "port-up", "n1")
        wait_until(lambda: not lacks_carrier(), "the carrier to return")


class Hangs(test_check.CheckTest):
    system = OLD

    def test_one_on_a_socket_is_said_to_be_out_of_sight(self) -> None:
        require("python3")
        waits = "import socket; a, b = socket.socketpair(); a.recv(1)"
        self.start(f"python3 -c '{waits}'").wait_output(r"without pidfd_getfd \(Linux 5.6\)")
