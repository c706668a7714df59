"""Stock diagnostics and stock OpenSM on the fabric."""

import collections
import json
import re
import signal
from typing import Any, NamedTuple

from harness import FabricTest, Process, free_port, require, shared_file, wait_until
from rig import Word
from subnets import lid_of, main_port, small_tree, start_opensm, switch_lid

RPING_PORT = 7174


class Hop(NamedTuple):
    exit_port: int  # of the node before
    guid: str
    name: str


class SubnetTest(FabricTest):
    def setUp(self) -> None:
        require("ibnetdiscover", "opensm", "rping")

    def tool(self, *argv: Word, host: str = "n1", status: int | None = 0) -> str:
        return self.fabric.run_on(host, *argv, status=status).output

    def fields(self, *argv: Word, host: str = "n1") -> dict[str, str]:
        """Of a tool that prints `Name:.....value`."""
        return dict(re.findall(r"^(\w+):\.*(.*)$", self.tool(*argv, host=host), re.MULTILINE))

    def trace(self, source: str, target: str) -> list[Hop]:
        """Empty while there is no way."""
        lids = lid_of(self.fabric, source), lid_of(self.fabric, target)
        run = self.fabric.run_on(source, "ibtracert", "-t", 50, *lids, status=None)
        hops = re.findall(r'^\[(\d+)\] -> \w+ port \{(\w+)\}.* "(.*)"$', run.stdout, re.MULTILINE)
        return [Hop(int(port), guid, name) for port, guid, name in hops if run.returncode == 0]

    def start_rping(self, source: str, target: str, *words: Word) -> Process:
        self.fabric.start_on(target, "rping", "-s", *words)
        self.fabric.wait_listener(target, RPING_PORT)
        return self.fabric.start_on(source, "stdbuf", "-oL", "rping", "-cV", "-a", target, *words)

    def rping(self, source: str, target: str, *words: Word) -> None:
        self.start_rping(source, target, "-C", 3, *words).finish()

    def pull_cable_under_rping(self, source: str, target: str) -> None:
        client = self.start_rping(source, target, "-v")
        client.wait_output("rdma-ping-3:")
        leaf, spine, *_ = before = self.trace(source, target)
        self.assertGreaterEqual(len(before), 4)
        self.fabric.softband("fault", "port-down", f"{leaf.guid}/{spine.exit_port}")
        after = wait_until(lambda: self.trace(source, target), "a new route")
        self.assertNotEqual(after[1].exit_port, spine.exit_port)
        rounds = client.stdout.count("\n")
        client.wait_output(f"rdma-ping-{rounds + 10}:")
        client.kill()


class BuiltInManager(SubnetTest):
    """The cases that hold under either manager."""

    def bring_up(self) -> str:
        """Returns the manager's switch or host."""
        self.fabric.up(small_tree(self.fabric))
        return "spine1"

    def test_diagnostics(self) -> None:
        seat = self.bring_up()
        n1, n3 = lid_of(self.fabric, "n1"), lid_of(self.fabric, "n3")
        leaf = switch_lid(self.fabric, "leaf1")
        (manager,) = self.fabric.status()["subnet_managers"]
        self.assertEqual(manager["on"], seat)
        ibstat = self.tool("ibstat")
        self.assertRegex(ibstat, rf"(?s)Active.*Base lid: {n1}\n.*SM lid: {manager['lid']}\n")
        self.assertRegex(self.tool("sminfo"), rf"sm lid {manager['lid']} .*SMINFO_MASTER")
        self.assertIn("IsSM\n", self.tool("smpquery", "portinfo", manager["lid"]))
        self.assertNotIn("IsSM\n", self.tool("smpquery", "portinfo", n3))
        self.assertIn("n3", self.tool("smpquery", "nodedesc", n3))
        self.assertIn("n3", self.tool("smpquery", "-D", "nodedesc", "0,1,3,2,1"))
        self.assertIn("n2", self.tool("smpquery", "-c", "nodedesc", leaf, "0,2"))
        self.assertEqual(self.tool("iblinkinfo").count("Active/  LinkUp"), 16)
        self.assertEqual(len(self.tool("ibswitches").splitlines()), 4)
        self.assertRegex(self.tool("ibroute", leaf), rf"(?s)0x{n1:04x} 001 .*8 valid lids")
        way = [hop.name for hop in self.trace("n1", "n3")]
        self.assertRegex(" ".join(way), "^leaf1 spine[12] leaf2 n3")
        self.assertIn("NodeDescription.........n3", self.tool("saquery", n3))
        self.assertIn("8 nodes checked, 0 bad nodes", self.tool("ibqueryerrors"))
        self.assertEqual(self.fields("perfquery", "-T", n3, 1)["PortSelect"], "1")
        self.assertEqual(self.fields("perfquery", "--vlxmitcounters", n3)["PortVLXmitWait0"], "0")
        self.tool("ibidsverify")
        self.assertEqual(self.fabric.why()["failures"], [])

    def test_ibping(self) -> None:
        self.bring_up()
        ping: list[Word] = ["ibping", "-f", "-c", 3, "-t", 100, lid_of(self.fabric, "n3")]
        self.assertIn("0 received", self.tool(*ping, status=None))
        self.fabric.start_on("n3", "ibping", "-S")
        wait_until(lambda: "3 received" in self.tool(*ping, status=None), "ibping's answers")

    def test_transfer_survives_a_pulled_cable(self) -> None:
        self.bring_up()
        self.pull_cable_under_rping("n1", "n3")

    def test_port_events(self) -> None:
        require("ibv_asyncwatch")
        self.bring_up()
        leaf = switch_lid(self.fabric, "leaf2")
        watch = self.fabric.start_on("n3", "stdbuf", "-oL", "ibv_asyncwatch")
        watch.wait_output("async event FD")
        self.tool("ibportstate", leaf, 1, "disable")
        watch.wait_output("PORT_ERR")
        self.assertRegex(self.tool("ibstat", host="n3"), r"Down\s+Physical state: Polling")
        self.tool("ibportstate", leaf, 1, "enable")
        watch.wait_output("PORT_ACTIVE")
        events = re.findall(r"IBV_EVENT_(\w+)", watch.stdout)
        self.assertEqual(events, ["PORT_ERR", "CLIENT_REREGISTER", "PORT_ACTIVE"])
        self.assertEqual(self.fields("perfquery", leaf, 1)["LinkDownedCounter"], "1")
        self.rping("n1", "n3")

    def test_switch_mtu_reaches_path_records(self) -> None:
        self.bring_up()
        ends = f"{lid_of(self.fabric, 'n1')}:{lid_of(self.fabric, 'n3')}"
        self.assertRegex(self.tool("saquery", "--src-to-dst", ends), r"mtu\.+0x85")
        self.fabric.set("leaf2/1", "port.mtu=1024")
        wait_until(
            lambda: re.search(r"mtu\.+0x83", self.tool("saquery", "--src-to-dst", ends)),
            "a path MTU of 1024",
        )
        self.assertEqual(self.fields("smpquery", "-D", "pi", "0,1,3,2", 1)["MtuCap"], "1024")
        self.assertEqual(self.fields("smpquery", "-D", "pi", "0,1,3,2", 2)["MtuCap"], "4096")
        self.rping("n1", "n3", "-S", 8000)


class OpenSM(BuiltInManager):
    def bring_up(self) -> str:
        self.fabric.up(small_tree(self.fabric), "--sm", "none")
        start_opensm(self.fabric, "n2")
        return "n2"


class Managers(SubnetTest):
    def test_no_manager(self) -> None:
        self.fabric.up("--sm", "none")
        self.assertRegex(self.tool("ibstat"), r"(?s)State: Initializing.*Base lid: 0\n")
        self.assertIn("Subnet manager: none", self.fabric.softband("status").stdout)
        self.assertIn("no subnet manager running", self.fabric.why_text())
        self.assertEqual(self.tool("ibnetdiscover").count("\nCa\t"), 4)
        self.fabric.run_on("n1", "rping", "-c", "-a", "n2", "-C", 1, status=255)
        self.fabric.softband("down")
        self.assertRegex(self.fabric.why_text(), "rping could not reach .* No subnet manager is")

    def test_files_need_no_root_and_the_subnet_outlives_its_manager(self) -> None:
        self.fabric.up("--sm", "none")
        options = self.fabric.write("opensm.conf", "dump_files_dir /var/log/\n")
        self.tool("opensm", "--once", "-F", options, host="n2")
        self.tool("rm", "/var/log/opensm-subnet.lst", host="n2")
        log = self.tool("cat", "/var/log/opensm.log", host="n2")
        self.assertIn("SUBNET UP", log)
        self.assertNotIn("ERR", log)
        guid = main_port(self.fabric, "n3")["guid"]
        self.assertIn(guid, self.tool("cat", "/var/cache/opensm/guid2lid", host="n2"))
        self.tool("cat", "/var/log/opensm.log", host="n1", status=1)
        self.assertIn("State: Active", self.tool("ibstat"))
        self.tool("saquery", "-t", 20, status=None)
        self.assertRegex(self.fabric.why_text(), "administrator on n2, but no subnet manager")

    def test_its_options_rule(self) -> None:
        self.fabric.up(small_tree(self.fabric), "--sm", "none")
        options = "subnet_prefix 0xfec0000000000007\nlmc 2\nqos TRUE\n"
        options += "m_key 0x1234\nm_key_protection_level 2\n"
        opensm = start_opensm(self.fabric, "n2", "-F", self.fabric.write("opensm.conf", options))
        port = main_port(self.fabric, "n3")
        self.assertEqual((port["lmc"], port["lid"] % 4), (2, 0))
        self.assertIn("fec0:0000:0000:0007", self.tool("ibstatus", host="n3"))
        self.assertIn("n3", self.tool("smpquery", "-y", "0x1234", "nodedesc", port["lid"] + 3))
        self.tool("smpquery", "-t", 20, "nodedesc", port["lid"], status=255)
        self.assertIn("lacked its M_Key", self.fabric.why_text())
        self.rping("n1", "n3")
        self.assertNotIn("ERR", opensm.output)

    def test_standby_takes_over(self) -> None:
        self.fabric.up(small_tree(self.fabric), "--sm", "none")
        quick = self.fabric.write("quick", "sminfo_polling_timeout 100\npolling_retry_number 2\n")
        master = start_opensm(self.fabric, "n2", "--priority", 5)
        standby = start_opensm(self.fabric, "n4", "-F", quick, until="Entering STANDBY")
        lids = {host: lid_of(self.fabric, host) for host in ("n1", "n2", "n3", "n4")}
        self.assertRegex(self.tool("sminfo"), rf"sm lid {lids['n2']} .*priority 5")
        self.assertIn("SMINFO_STANDBY", self.tool("sminfo", lids["n4"]))
        master.kill()
        standby.wait_output("SUBNET UP")
        self.assertRegex(self.tool("sminfo"), rf"sm lid {lids['n4']} .*SMINFO_MASTER")
        self.assertEqual({host: lid_of(self.fabric, host) for host in lids}, lids)
        self.pull_cable_under_rping("n1", "n3")

    def test_built_in_manager_stands_aside_and_returns(self) -> None:
        self.fabric.up()
        locked = self.fabric.write("opensm.conf", "m_key 7\nm_key_protection_level 2\n")
        opensm = start_opensm(self.fabric, "n2", "-F", locked)
        self.assertIn("sm lid 2 ", self.tool("sminfo", "--m_key", 7))
        self.rping("n1", "n3")
        opensm.signal(signal.SIGKILL)
        wait_until(lambda: "sm lid 5 " in self.tool("sminfo", status=None), "the built-in manager")
        self.rping("n1", "n4")


class Counters(SubnetTest):
    def test_they_count_the_way_that_traffic_takes(self) -> None:
        self.fabric.up(small_tree(self.fabric))
        leaf = switch_lid(self.fabric, "leaf1")
        used = self.trace("n1", "n3")[1].exit_port
        self.rping("n1", "n3", "-S", 60000)

        def sent(port: int, *options: str) -> int:
            return 4 * int(self.fields("perfquery", *options, leaf, port)["PortXmitData"])

        payload = 3 * 60000  # the server reads it, and the rest is headers and management
        for options in ((), ("-x",)):
            self.assertTrue(payload < sent(used, *options) < 1.05 * payload)
            self.assertLess(sent(7 - used, *options), 0.05 * payload)
        self.tool("perfquery", "-R", leaf, used)
        self.assertEqual(sent(used), 0)
        self.assertGreater(sent(used, "-x"), payload)

    def test_multicast_is_counted_apart(self) -> None:
        require("mckey")
        self.fabric.up()
        group: list[Word] = ["mckey", "-m", "239.1.1.1", "-C", 7]
        receiver = self.fabric.start_on("n2", "stdbuf", "-oL", *group, "-b", "n2")
        receiver.wait_output("receiving data")
        self.tool(*group, "-b", "n1", "-s")
        receiver.finish()
        counts = self.fields("perfquery", "-x", 5, 2)
        self.assertEqual(counts["PortMulticastXmitPkts"], "7")
        self.assertEqual(int(counts["PortUnicastXmitPkts"]) + 7, int(counts["PortXmitPkts"]))
        self.assertEqual(self.fields("perfquery", "-x", 5, 3)["PortMulticastXmitPkts"], "0")

    def test_a_narrow_switch_port_discards(self) -> None:
        require("ibv_rc_pingpong")
        self.fabric.up()
        self.fabric.set("sw1/2", "port.mtu=512")
        pingpong: list[Word] = ["ibv_rc_pingpong", "-p", (port := free_port()), "-m", 1024]
        self.fabric.start_on("n2", *pingpong).wait_tcp(port)
        self.assertIn("retry counter exceeded", self.tool(*pingpong, "n2", status=1))
        self.assertIn("raise port.mtu on sw1/2", self.fabric.why_text())
        discards = self.fields("perfquery", "--xmtdisc", 5, 2)["PortNeighborMTUDiscards"]
        errors = self.tool("ibqueryerrors", status=1)
        self.assertIn(f"port 2: [PortXmitDiscards == {discards}]", errors)
        self.tool("ibqueryerrors", "--clear-errors", status=None)
        self.assertIn("0 bad nodes", self.tool("ibqueryerrors"))


class Commands(SubnetTest):
    def test_link_retrains_at_a_chosen_speed(self) -> None:
        self.fabric.up()
        self.tool("ibportstate", 5, 2, "width", 1)
        self.tool("ibportstate", 5, 2, "reset")
        self.assertIn("Rate: 25\n", self.tool("ibstat", host="n2"))

    def test_a_lowered_neighbour_mtu_limits_paths_and_packets(self) -> None:
        self.fabric.up()
        self.tool("ibportstate", 5, 2, "mtu", 3)
        self.assertEqual(self.fields("smpquery", "pi", 5, 2)["NeighborMTU"], "1024")
        self.assertRegex(self.tool("saquery", "--src-to-dst", "1:2"), r"mtu\.+0x83")
        self.rping("n1", "n2", "-S", 8000)
        self.tool("datagram", "send", 0, 1, 2, 0x99, 1025)
        self.assertRegex(self.fabric.why_text(), "port 2 of sw1 carries 1024.*NeighborMTU")
        self.tool("ibportstate", 5, 2, "mtu", 5)
        self.assertRegex(self.tool("saquery", "--src-to-dst", "1:2"), r"mtu\.+0x85")
        self.tool("ibportstate", 1, 1, "mtu", 2)
        self.assertRegex(self.tool("ibv_devinfo"), r"max_mtu:\s+4096.*\s+active_mtu:\s+512")

    def test_tables_follow_a_new_lid_and_lmc(self) -> None:
        self.fabric.up()
        self.tool("ibportstate", 2, 1, "lid", 20)
        self.tool("ibportstate", "-D", 0, 1, "lmc", 1)
        routes = re.findall(r"^0x(\w+) (\d+)", self.tool("ibroute", "-n", 5), re.MULTILINE)
        exits = {int(lid, 16): int(port) for lid, port in routes}
        self.assertEqual(exits, {3: 3, 4: 4, 5: 0, 6: 1, 7: 1, 20: 2})

    def test_wrong_settings(self) -> None:
        self.fabric.up()
        for words, message in (
            (["sw1", "cm.mtu=1024"], "only port.mtu"),
            (["sw1/2", "port.mtu=1000"], "256, 512"),
            (["sw1/9", "port.mtu=1024"], "sw1 has no port 9"),
            (["sw2", "port.mtu=1024"], "did you mean sw1"),
        ):
            self.assertIn(message, self.fabric.softband("set", *words, status=1).stderr)
        self.assertIn("builtin or none", self.fabric.softband("up", "--sm", "x", status=2).stderr)

    def test_picture(self) -> None:
        require("dot")
        name = r'a"b\N <i>&lt;\\'
        text = small_tree(self.fabric).read_text()
        text = text.replace('Switch 2 "spine2"', f'Switch 2 "spine2" # "{name}"')
        self.fabric.up(self.fabric.write("tree.net", text))
        self.fabric.softband("fault", "port-down", "leaf1/3")
        graph = self.fabric.write("fabric.dot", self.fabric.softband("status", "--dot").stdout)
        drawing = json.loads(self.fabric.execute("dot", "-Tjson", graph).stdout)
        names = [
            next(step["text"] for step in node["_ldraw_"] if "text" in step)
            for node in drawing["objects"]
        ]
        self.assertCountEqual(names, ["n1", "n2", "n3", "n4", "leaf1", "leaf2", "spine1", name])
        self.assertEqual(len(drawing["edges"]), 8)
        (failed,) = [edge for edge in drawing["edges"] if edge.get("color") == "red"]
        self.assertCountEqual([names[failed["tail"]], names[failed["head"]]], ["leaf1", "spine1"])

    def test_wireshark_reads_the_packets(self) -> None:
        require("tshark")
        self.fabric.up()
        capture = self.fabric.capture_start()
        self.tool("smpquery", "-D", "nodeinfo", "0,1,3")
        self.fabric.capture_stop()
        fields = ["lrh.vl", "mad.mgmtclass", "mad.method", "nodeinfo.portguid"]
        rows = self.fabric.tshark(capture, *(f"infiniband.{field}" for field in fields))
        guid = main_port(self.fabric, "n3")["guid"]
        self.assertEqual(rows[-1], ("0x0f", "0x81", "0x81", guid))

    def test_roce_has_no_subnet_management(self) -> None:
        self.fabric.up("--link", "ethernet")
        self.assertEqual(self.tool("ls", "/sys/class/infiniband_mad").split(), ["abi_version", "umad0"])
        self.tool("smpquery", "-C", "softband0", "-P", 1, "-D", "nodedesc", 0, status=255)
        self.assertEqual(self.fabric.status()["subnet_managers"], [])

    def test_the_device_as_programs_use_it(self) -> None:
        self.fabric.up()
        self.tool("umad_user")


def wiring(dump: str) -> list[str]:
    """Each node's lines, without the LIDs, which are the manager's choice."""
    nodes = [re.sub(r"lid \d+", "", block).strip() for block in dump.split("\n\n")]
    return sorted(node for node in nodes if node.startswith("vendid"))


class ProductionDumps(SubnetTest):
    def check(self, name: str, engine: str | None) -> None:
        dump = self.fabric.copy(shared_file(f"topologies/{name}.ibnetdiscover"))
        self.fabric.up(dump, "--sm", "none" if engine else "builtin")
        status = self.fabric.status()
        source, target = far_apart(status)
        if engine:
            opensm = start_opensm(self.fabric, source, "--routing_engine", engine)
            self.assertIn(f"{engine} tables configured on all switches", opensm.output)
            self.assertNotIn("ERR", opensm.output)
        expected = wiring(dump.read_text())
        self.assertGreater(len(expected), len(status["hosts"]))
        self.assertEqual(wiring(self.tool("ibnetdiscover", host=target)), expected)
        self.pull_cable_under_rping(source, target)

    def test_qdr(self) -> None:
        self.check("qdr", None)

    def test_qdr_minhop(self) -> None:
        self.check("qdr", "minhop")

    def test_qdr_updn(self) -> None:
        self.check("qdr", "updn")

    def test_ndr(self) -> None:
        self.check("ndr", None)

    def test_ndr_minhop(self) -> None:
        self.check("ndr", "minhop")

    def test_ndr_updn(self) -> None:
        self.check("ndr", "updn")


def far_apart(status: Any) -> list[str]:
    """Two hosts of one adapter each, on the two switches that have most of those."""
    hosts_by_switch = collections.defaultdict(list)
    for host in status["hosts"]:
        peers = [p["peer"] for device in host["devices"] for p in device["ports"] if p["peer"]]
        if len(peers) == 1:
            hosts_by_switch[peers[0]["guid"]].append(host["name"])
    return [hosts[-1] for hosts in sorted(hosts_by_switch.values(), key=len)[-2:]]
