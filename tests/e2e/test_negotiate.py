"""`softband negotiate`: on Linux's own stack, and on a fabric whose hosts behave as Linux does."""

import socket
import unittest
from typing import Any

from harness import FabricTest, Process, free_port, require
from linux import Guest, Lab, lab
from rig import Word

NEGOTIATE = "softband negotiate --verbose"
RPING = "rping -S 10000 -C 2 -V"
Report = dict[str, str]


class Command(FabricTest):
    def test_it_becomes_the_command_and_starts_no_fabric(self) -> None:
        run = self.fabric.softband("negotiate", "sh", "-c", "echo $$; exit 7", status=7)
        self.assertEqual((run.stdout, run.stderr), (f"{run.pid}\n", ""))
        self.assertEqual(list(self.fabric.softband_dir.iterdir()), [])

    def test_mistakes(self) -> None:
        wrong = self.fabric.softband("negotiate", "--mtu", 1500, "true", status=2)
        self.assertIn("--mtu takes 256, 512, 1024, 2048 or 4096, not '1500'", wrong.stderr)
        self.assertIn("expected a command", self.fabric.softband("negotiate", status=2).stderr)
        self.fabric.softband("negotiate", "no-such-program", status=127)


class OnTheFabric(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()
        self.fabric.set("all", "cm.retry=off", "cm.veto=never")

    def start(self, host: str, options: str | None, *argv: Word, **more: Any) -> Process:
        """Without `options` the program runs bare."""
        front = [] if options is None else [*NEGOTIATE.split(), *options.split(), "--"]
        return self.fabric.start_on(host, *front, *argv, **more)

    def pair(self, client: str | None, server: str | None, *words: str) -> list[Process]:
        near, far = socket.socketpair()
        with near, far:
            ends = [
                self.start("n1", client, "cm_pair", "client", *words, stdin=near),
                self.start("n2", server, "cm_pair", "server", *words, stdin=far),
            ]
        return [end.finish() for end in ends]

    def reports(self, client: str | None, server: str | None, name: str = "report") -> list[Report]:
        ends = self.pair(client, server, name, "n2")
        return [dict(word.split("=") for word in end.stdout.split()) for end in ends]

    def mtus(self, client: str | None, server: str | None) -> list[str]:
        return [end["mtu"] for end in self.reports(client, server)]

    def test_a_preference_holds_only_against_a_peer_that_retries(self) -> None:
        self.assertEqual(self.mtus("", "--mtu 512"), ["512", "512"])
        self.assertEqual(self.mtus(None, "--mtu 512"), ["4096", "4096"])

    def test_a_client_asks_for_no_more_than_it_wants(self) -> None:
        self.assertEqual(self.mtus("--mtu 1024", None), ["1024", "1024"])

    def test_it_meets_every_veto_of_a_fabric(self) -> None:
        wishes = ["cm.mtu=256", "cm.sl=5", "cm.tclass=32", "cm.hop_limit=9", "cm.flow_label=77"]
        self.fabric.set("n2", "cm.veto=announced", "cm.rate=10", *wishes)
        expected = dict(mtu="256", sl="5", rate="3", tclass="32", hop_limit="9", flow_label="77")
        server = self.reports("", None)[1]
        self.assertEqual({key: server[key] for key in expected}, expected)

    def test_a_refused_request_does_not_wake_a_listener_that_polls(self) -> None:
        self.fabric.softband("down")
        self.fabric.up("--link", "ethernet")
        self.fabric.set("all", "cm.retry=off", "cm.veto=never")
        self.fabric.set("n2", "port.mtu=1024")
        self.assertEqual(self.reports(None, ""), [{"rejected": "28"}, {"request": "none"}])
        self.assertEqual(self.mtus("", ""), ["1024", "1024"])

    def test_a_redirect_reaches_the_program(self) -> None:
        self.fabric.set("n2", "cm.redirect=n3")
        self.assertEqual(self.reports("", None), [{"rejected": "24"}, {"request": "none"}])

    def test_options_are_replayed(self) -> None:
        client, server = self.reports("", "--mtu 512", "options")
        self.assertEqual((client["mtu"], client["timeout"], server["tclass"]), ("512", "19", "96"))

    def test_programs_notice_nothing_of_a_retry(self) -> None:
        for name in ("synchronous", "own-qp", "reject", "native-addresses", "notify"):
            with self.subTest(name):
                client, _ = self.pair("", "--mtu 1024", name, "n2")
                self.assertIn("vetoed path MTU 4096; trying 1024", client.stderr)

    def test_other_connections_pass_unchanged(self) -> None:
        for name in ("parameters", "datagram-service", "own-path"):
            with self.subTest(name):
                self.pair("", "", name, "n2")

    def test_channels_behave_as_the_kernels(self) -> None:
        for name in "readiness signals cancel threads migrate closing forking malformed".split():
            with self.subTest(name):
                self.start("n1", "--mtu 1024", "cm_channel", name).finish()

    def test_multicast_events_pass_and_are_counted(self) -> None:
        """Leaving a group waits until as many events are acknowledged as were reported."""
        require("mckey")
        run = self.start("n1", "", "mckey", "-m", "239.1.2.3", "-b", "n1", "-c", 3, "-C", 0).finish()
        self.assertEqual(run.stdout.count("joined dgid"), 3)

    def test_qps_connected_by_hand_are_capped(self) -> None:
        require("ibv_rc_pingpong")
        self.fabric.set("n2", "port.mtu=1024")
        port = free_port()
        pingpong = ("ibv_rc_pingpong", "-m", 4096, "-s", 10000, "-n", 3, "-e", "-p", port)
        server = self.start("n2", "--mtu 1024", *pingpong)
        server.wait_tcp(port)
        client = self.start("n1", "--mtu 1024", *pingpong, "127.0.0.1").finish()
        self.assertIn("by hand from 4096 to 1024", client.stderr)
        server.finish()


class LinuxToLinux(unittest.TestCase):
    client: Guest
    server: Guest

    def setUp(self) -> None:
        require("rping", "rdma_server", "ibv_rc_pingpong")
        lab().reset()
        self.client, self.server = lab().guests
        self.client.set_mtu(9000)

    def test_the_mismatch_is_overcome(self) -> None:
        server = self.server.start(f"{NEGOTIATE} {RPING} -s")
        self.server.wait_listener(7174)
        refused = self.client.run(f"{RPING} -c -a {self.server.address}", status=None)
        self.assertIn("RDMA_CM_EVENT_REJECTED, error 28", refused)
        self.assertIn("the port carries 1024. It did not say that it retries", server.output)

        output = self.client.run(f"{NEGOTIATE} {RPING} -v -c -a {self.server.address}")

        self.assertIn("vetoed path MTU 4096; trying 1024", output)
        self.assertIn("rdma-ping-1", output)
        server.finish()

    def test_a_preference_with_ids_that_have_no_channel(self) -> None:
        server = self.server.start(f"{NEGOTIATE} --mtu 512 rdma_server")
        self.server.wait_listener(7471)
        output = self.client.run(f"{NEGOTIATE} rdma_client -s {self.server.address}")
        self.assertIn("vetoed path MTU 4096; trying 512", output)
        server.finish()

    def test_many_connections_that_change_channel(self) -> None:
        ucmatose = "ucmatose -c 8 -C 2 -S 10000 -m -t 32"
        server = self.server.start(f"{NEGOTIATE} {ucmatose}")
        self.server.wait_listener(7471)
        output = self.client.run(f"{NEGOTIATE} {ucmatose} -s {self.server.address}")
        self.assertEqual(output.count("trying 1024"), 8)
        server.finish()

    def test_a_client_that_wants_less_suits_a_stock_server(self) -> None:
        server = self.server.start(f"{RPING} -s")
        self.server.wait_listener(7174)
        self.client.run(f"{NEGOTIATE} --mtu 1024 {RPING} -c -a {self.server.address}")
        server.finish()

    def test_qps_connected_by_hand_are_capped(self) -> None:
        """With libibverbs first, as for dlvsym, only the command to the kernel passes by us."""
        bypass = "sh -c 'LD_PRELOAD=libibverbs.so.1:$LD_PRELOAD exec \"$@\"' sh"
        pingpong = f"{NEGOTIATE} --mtu 1024 {bypass} ibv_rc_pingpong -g 1 -m 4096 -s 10000 -n 3 -e"
        server = self.server.start(pingpong)
        self.server.wait_tcp(18515)
        output = self.client.run(f"{pingpong} {self.server.address}")
        self.assertIn("by hand from 4096 to 1024", output)
        server.finish()


class WithSoftband(FabricTest):
    """The client is on MTU 9000 and the server on 1500, as when the transfer used to hang."""

    ordinary_user = False

    def setUp(self) -> None:
        require("rping")
        lab().reset()
        self.linux = lab().guests[0]

    def start_rping(self, *words: str) -> Process:
        self.fabric.softband("up", "--roce", Lab.ADDRESS, launcher=lab().enter)
        return self.fabric.start_on("n1", *RPING.split(), *words, launcher=lab().enter)

    def test_linux_as_the_client(self) -> None:
        self.linux.set_mtu(9000)
        server = self.start_rping("-s")
        self.fabric.wait_listener("n1", 7174)
        output = self.linux.run(f"{NEGOTIATE} {RPING} -v -c -a {Lab.ADDRESS}")
        self.assertIn("vetoed path MTU 4096; trying 1024", output)
        self.assertIn("rdma-ping-1", output)
        server.finish()

    def test_linux_as_the_server(self) -> None:
        lab().set_mtu(9000)
        server = self.linux.start(f"{NEGOTIATE} {RPING} -s")
        self.linux.wait_listener(7174)
        client = self.start_rping("-v", "-c", "-a", self.linux.address).finish()
        self.assertIn("rdma-ping-1", client.stdout)
        self.assertIn(f"vetoed path MTU 4096 from {Lab.ADDRESS}: the port carries 1024\n", server.finish())
