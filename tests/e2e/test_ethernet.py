"""`up --link ethernet`: hosts that look like RoCE ones, over shared memory."""

import re

from harness import FabricTest, Process, free_port, require, wait_until
from rig import Word

RPING = ("rping", "-S", 10000, "-C", 2, "-V")


class Ethernet(FabricTest):
    def setUp(self) -> None:
        self.fabric.up("--link", "ethernet")

    def pingpong(self, client: list[Word], server: list[Word], kind: str = "rc") -> Process:
        """Returns the client once it has ended, well or not."""
        require("ibv_rc_pingpong")
        port = free_port()
        command: list[Word] = [f"ibv_{kind}_pingpong", "-e", "-c", "-n", 5, "-p", port]
        self.fabric.start_on("n2", *command, *server).wait_tcp(port)
        return self.fabric.run_on("n1", *command, *client, "n2", status=None)

    def rping(self, address: str = "n2", *more: Word) -> tuple[Process, Process]:
        require("rping")
        server = self.fabric.start_on("n2", *RPING, "-s", *more)
        self.fabric.wait_listener("n2", 7174)
        return self.fabric.start_on("n1", *RPING, "-c", "-a", address), server

    def test_a_wanted_gid_is_shown_as_it_was_set(self) -> None:
        for gid in ("::ffff:127.11.0.2", "fd73:6f66:7462::2", "fe80::25b:0:0:201"):
            self.fabric.softband("set", "n2", f"cm.gid={gid}")
            self.assertEqual(self.fabric.status()["hosts"][1]["settings"]["cm.gid"], gid)

    def test_a_wanted_gid_is_suggested_whole_and_remembered(self) -> None:
        require("tshark")
        two_ports = 'Switch 4 "sw"\n[1] "n1"[1]\n[2] "n2"[1]\n[3] "n2"[2]\n\n'
        two_ports += 'Hca 1 "n1"\n[1] "sw"[1]\n\nHca 2 "n2"\n[1] "sw"[2]\n[2] "sw"[3]\n'
        self.fabric.softband("down")
        self.fabric.up("--link", "ethernet", self.fabric.write("two.net", two_ports))
        self.fabric.set("n2", "cm.gid=::ffff:127.11.128.2")
        capture = self.fabric.capture_start()
        for _ in range(2):
            for end in self.rping():
                end.finish()
        self.fabric.capture_stop()
        requests = self.fabric.tshark(capture, "ip.dst", where="infiniband.cm.req")
        self.assertEqual(requests, [("127.11.0.2",), ("127.11.128.2",), ("127.11.128.2",)])

    def test_the_port_is_laid_out_as_on_common_adapters(self) -> None:
        require("ibv_devinfo")
        info = self.fabric.run_on("n2", "ibv_devinfo", "-v").stdout
        self.assertRegex(info, r"link_layer:\s+Ethernet")
        self.assertRegex(info, r"sm_lid:\s+0\s+port_lid:\s+0\n")
        gids = re.findall(r"GID\[ +\d\]:\s+(\S+), (RoCE v\d)", info)
        self.assertEqual([kind for _, kind in gids], ["RoCE v1", "RoCE v2"] * 3)
        self.assertTrue(gids[1][0].startswith("fe80::"))
        self.assertEqual([gids[3][0], gids[5][0]], ["::ffff:127.11.0.2", "fd73:6f66:7462::2"])

    def test_every_gid_index_works_if_both_ends_use_it(self) -> None:
        for index in range(6):
            for kind in ("rc", "ud"):
                with self.subTest(index=index, kind=kind):
                    self.pingpong(["-g", index], ["-g", index], kind).finish()

    def test_why_explains_each_wrong_gid_index(self) -> None:
        cases: list[tuple[list[Word], list[Word], str]] = [
            ([], [], "RoCE needs a GRH"),
            (["-g", 1], ["-g", 3], "GID index 3 is the IPv4 address 127.11.0.2, but the peer's"),
            (["-g", 2], ["-g", 3], "sent RoCE v1 packets from 127.11.0.1 to 127.11.0.2, but n2 QP"),
        ]
        for client, server, words in cases:
            with self.subTest(words):
                self.assertNotEqual(self.pingpong(client, server).returncode, 0)
                self.assertIn(words, self.fabric.why_text())

    def test_datagrams_are_answered_from_their_headers(self) -> None:
        require("udaddy")
        for address, wildcard in (("n2", "0.0.0.0"), ("fd73:6f66:7462::2", "::")):
            with self.subTest(address):
                server = self.fabric.start_on("n2", "udaddy", "-b", wildcard)
                self.fabric.wait_listener("n2", 7174)
                self.fabric.run_on("n1", "udaddy", "-s", address)
                server.finish()

    def test_multicast_needs_no_administrator(self) -> None:
        require("mckey")
        mckey = ["stdbuf", "-oL", "mckey", "-m", "239.1.2.3"]
        receiver = self.fabric.start_on("n2", *mckey, "-b", "n2")
        receiver.wait_output("joined dgid: ::ffff:239.1.2.3")
        self.fabric.run_on("n1", "mckey", "-m", "239.1.2.3", "-b", "n1", "-s")
        receiver.finish()

    def test_the_cm_speaks_ipv6(self) -> None:
        capture = self.fabric.capture_start()
        for end in self.rping("fd73:6f66:7462::2", "-a", "::"):
            end.finish()
        self.fabric.capture_stop()
        require("tshark")
        sources = set(self.fabric.tshark(capture, "ipv6.src", "udp.dstport"))
        self.assertEqual(sources, {(f"fd73:6f66:7462::{n}", "4791") for n in (1, 2)})

    def test_without_path_records_a_veto_is_the_only_warning(self) -> None:
        require("tshark")
        self.fabric.set("n2", "port.mtu=1024")
        capture = self.fabric.capture_start()
        for end in self.rping():
            end.finish()
        self.fabric.capture_stop()
        fields = ("ip.src", "infiniband.cm.req.pppmtu", "infiniband.cm.req.prim_locallid")
        requests = self.fabric.tshark(capture, *fields, where="infiniband.cm.req")
        self.assertEqual(requests, [("127.11.0.1", mtu, "65535") for mtu in ("0x05", "0x03")])
        self.assertEqual(self.fabric.tshark(capture, "frame.number", where="_ws.malformed"), [])

    def test_linuxs_hang_is_shown_and_explained(self) -> None:
        self.fabric.set("n2", "port.mtu=1024", "cm.veto=never")
        client, _ = self.rping()
        wait_until(lambda: "carries 1024" in self.fabric.why_text(), "the explanation")
        self.assertIsNone(client.returncode)
        self.assertRegex(self.fabric.why_text(), "sent 4096-byte packets.*raise port.mtu on n2")
