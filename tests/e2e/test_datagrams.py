"""Datagrams, multicast and the subnet administrator, under the built-in manager and OpenSM."""

import re
from collections.abc import Sequence

from harness import FabricTest, Process, free_port, require, wait_until
from rig import Word
from subnets import lid_of, main_port, small_tree, start_opensm

GROUP, MGID = "239.1.2.3", "ff12:4001:ffff::f01:203"


class SubnetTest(FabricTest):
    def saquery(self, *words: Word) -> str:
        require("saquery")
        return self.fabric.run_on("n1", "saquery", *words).stdout

    def members(self) -> list[str]:
        """The hosts that the administrator has in any group."""
        return sorted(re.findall(r"NodeDescription\.+(n\d)", self.saquery("-m", "--smkey", 1)))

    def join(self, host: str) -> Process:
        member = self.fabric.start_on(host, "datagram", "join", GROUP)
        member.wait_output("joined")
        return member


class BuiltIn(SubnetTest):
    """Traffic between n1 and n3 crosses the spine."""

    def setUp(self) -> None:
        self.fabric.up(small_tree(self.fabric))

    def converse(self, *command: Word) -> str:
        require(str(command[0]))
        port = free_port()
        server = self.fabric.start_on("n3", *command, "-p", port)
        server.wait_tcp(port)
        self.fabric.run_on("n1", *command, "-p", port, "n3")
        return server.finish().stdout

    def test_ibv_ud_pingpong(self) -> None:
        for grh in (list[str](), ["-g", "0"]):
            self.assertIn("20 iters", self.converse("ibv_ud_pingpong", "-e", "-c", "-n", 20, *grh))

    def test_ib_send_bw_to_a_qp_and_to_a_group(self) -> None:
        for group in (list[str](), ["-g"]):
            output = self.converse("ib_send_bw", "-F", "-c", "UD", "-s", 1024, "-n", 200, *group)
            self.assertRegex(output, r"\n 1024 +200 ")

    def test_udaddy(self) -> None:
        require("udaddy")
        server = self.fabric.start_on("n3", "udaddy", "-c", 3)
        self.fabric.wait_listener("n3", 7174)
        self.assertIn("test complete", self.fabric.run_on("n1", "udaddy", "-c", 3, "-s", "n3").stdout)
        server.finish()

    def test_mckey_reaches_the_members_and_nobody_else(self) -> None:
        require("mckey", "tshark")
        mckey: list[Word] = ["stdbuf", "-oL", "mckey", "-m", GROUP, "-C", 5, "-S", 777]
        receivers = [self.fabric.start_on(host, *mckey) for host in ("n3", "n3", "n4")]
        for receiver in receivers:
            receiver.wait_output(f"joined dgid: {MGID}")
        self.assertEqual(self.members(), ["n3", "n4"])
        before = main_port(self.fabric, "n2")["counters"]["rcv_bytes"]
        capture = self.fabric.capture_start()
        self.fabric.run_on("n1", *mckey, "-s", "-o")
        for receiver in receivers:
            self.assertIn("data transfers complete", receiver.finish().stdout)
        self.fabric.capture_stop()
        self.assertLess(main_port(self.fabric, "n2")["counters"]["rcv_bytes"] - before, 777)
        fields = ["infiniband.grh.dgid", "infiniband.bth.destqp"]
        packets = self.fabric.tshark(capture, *fields, where="infiniband.lrh.dlid == 0xc001")
        self.assertEqual(packets, [(MGID, "0xffffff")] * 5)
        wait_until(lambda: MGID not in self.saquery("-g"), "the group to go with its members")

    def test_the_rules_of_joining(self) -> None:
        self.fabric.run_on("n2", "datagram", "rules", "ff15::9")

    def test_a_port_leaves_a_group_when_its_last_program_is_killed(self) -> None:
        first, second, other = self.join("n3"), self.join("n3"), self.join("n2")
        first.kill()
        other.kill()
        wait_until(lambda: self.members() == ["n3"], "n2 to leave")
        second.kill()
        wait_until(lambda: not self.members(), "n3 to leave")


class OpenSM(BuiltIn):
    def setUp(self) -> None:
        require("opensm")
        self.fabric.up(small_tree(self.fabric), "--sm", "none")
        self.opensm = start_opensm(self.fabric, "n1")

    def test_connections_fail_when_it_has_gone_and_why_says_so(self) -> None:
        require("rping")
        self.opensm.kill()
        client = self.fabric.run_on("n2", "rping", "-c", "-a", "n3", status=None)
        self.assertIn("ROUTE_ERROR, error -110", client.output)
        self.assertIn("Is a subnet manager running?", self.fabric.why_text())

    def test_it_is_told_of_bad_keys(self) -> None:
        receiver = self.fabric.start_on("n2", "datagram", "receive", 0, 0x11)
        lid, qpn = receiver.wait_output(r"at (\d+) (\d+)").groups()
        self.fabric.run_on("n3", "datagram", "send", 0, 0x12, lid, qpn, 8)
        self.fabric.run_on("n3", "datagram", "send", 1, 0x11, lid_of(self.fabric, "n4"), 1, 256)
        sender = f"from LID1:{lid_of(self.fabric, 'n3')} "
        self.opensm.wait_output(rf"Q_Key:0x12 .*{sender}.* LID2:{lid} QP2:{int(qpn):#x}")
        self.opensm.wait_output(rf"P_Key:0x0 .*{sender}")


class PortSpaces(FabricTest):
    def test_ipoib_ids_take_the_broadcast_groups_qkey(self) -> None:
        require("mckey")
        keyed = self.fabric.write("keyed.conf", "Default, ipoib, Q_Key=0x77: ALL=full;")
        self.fabric.up("--partitions", keyed)
        mckey: list[Word] = ["stdbuf", "-oL", "mckey", "-m", GROUP, "-p", 2]
        receiver = self.fabric.start_on("n2", *mckey, "-b", "n2")
        receiver.wait_output("receiving data")
        self.fabric.run_on("n1", *mckey, "-s")
        self.assertIn("data transfers complete", receiver.finish().stdout)


class Handover(SubnetTest):
    def test_members_join_again_with_each_new_manager(self) -> None:
        require("opensm")
        self.fabric.up()
        member = self.join("n2")
        opensm = start_opensm(self.fabric, "n1")
        member.wait_output("reset\njoined")
        self.assertEqual(self.members(), ["n2"])
        opensm.kill()
        member.wait_output("(reset\njoined.*\n){2}")
        self.assertEqual(self.members(), ["n2"])

    def records(self, queries: Sequence[Sequence[Word]]) -> list[list[str]]:
        """Each answer's records in order, without what a manager may choose as it likes."""
        choices = r"\t\t(pkt_life|LifeTime|Linear.*Top|PortState|MulticastFDBTop).*\n"
        texts = [re.sub(choices, "", self.saquery(*query)) for query in queries]
        return [sorted(re.split(r"^\w.* dump:\n", text, flags=re.MULTILINE)) for text in texts]

    def test_both_administrators_give_the_same_records(self) -> None:
        require("opensm")
        self.fabric.up(small_tree(self.fabric))
        n3 = lid_of(self.fabric, "n3")
        queries: list[list[Word]] = [["NR"], ["NR", n3], ["LR"], ["LR", n3], ["GIR"], ["MCMR"]]
        queries += [["PR"], ["PR", "--slid", 1, "--dlid", n3, "--mtu", 0x44, "--sl", 0], ["SWIR"], ["PKTR", "--smkey", 1]]
        queries += [["PKTR", "--smkey", 1, f"{n3}/1/2"]]
        ours = self.records(queries)
        start_opensm(self.fabric, "n1")
        for query, own, theirs in zip(queries, ours, self.records(queries)):
            self.assertGreater(len(own), 1, query)
            self.assertEqual(own, theirs, query)

    def test_srp_daemon_subscribes_from_its_own_qp_and_is_told_of_a_new_port(self) -> None:
        require("srp_daemon")
        self.fabric.up()
        self.fabric.softband("fault", "port-down", "n3")
        daemon = self.fabric.start_on("n2", "stdbuf", "-oL", "srp_daemon", "-V", "-c")
        daemon.wait_output(r"(?s)(Got CQE.*){2}")
        self.assertEqual(self.saquery("IIR").count("InformInfoRecord dump"), 2)
        self.fabric.softband("fault", "port-up", "n3")
        daemon.wait_output(r"(?s)(Got CQE.*){3}")


class Mistakes(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()
        self.receiver = self.fabric.start_on("n2", "datagram", "receive", 0, 0x11)
        self.address = self.receiver.wait_output(r"at (\d+) (\d+)").groups()

    def send(self, size: int, pkey_index: int = 0, qkey: int = 0x11) -> str:
        words: list[Word] = [pkey_index, qkey, *self.address, size]
        return self.fabric.run_on("n1", "datagram", "send", *words).stdout.strip()

    def assert_only_a_good_datagram_arrives(self) -> None:
        self.assertEqual(self.send(7), "success")
        self.receiver.wait_output("got 7")
        self.assertEqual(re.findall(r"got (\d+)", self.receiver.stdout), ["7"])

    def test_a_wrong_qkey_is_dropped_and_counted(self) -> None:
        self.assertEqual(self.send(10, qkey=0x12), "success")
        self.assert_only_a_good_datagram_arrives()
        self.assertEqual(main_port(self.fabric, "n2")["counters"]["qkey_violations"], 1)
        self.assertRegex(self.fabric.why_text(), r"Q_Key 0x12 to n2 QP \w+, which has 0x11")

    def test_a_wrong_pkey_index_is_dropped_and_counted(self) -> None:
        self.assertEqual(self.send(10, pkey_index=1), "success")
        self.assert_only_a_good_datagram_arrives()
        self.assertEqual(main_port(self.fabric, "n2")["counters"]["pkey_violations"], 1)
        self.assertRegex(self.fabric.why_text(), "P_Key 0x0000 .* correct pkey_index")

    def test_a_datagram_above_its_own_ports_mtu_is_not_sent(self) -> None:
        self.assertEqual(self.send(4097), "local length error")
        self.assert_only_a_good_datagram_arrives()
        self.assertRegex(self.fabric.why_text(), "4097 bytes, where the limit is 4096.*one packet")

    def test_a_datagram_above_the_receivers_mtu_vanishes(self) -> None:
        self.fabric.set("n2", "port.mtu=1024")
        self.assertEqual(self.send(1025), "success")
        self.assert_only_a_good_datagram_arrives()
        self.assertIn("1025-byte packets, but port 2 of sw1 carries 1024", self.fabric.why_text())
