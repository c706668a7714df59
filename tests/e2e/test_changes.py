"""Hosts, cables and switches that change while the fabric runs, as stock tools see them."""

import json
import re
import shlex
import signal
from typing import Any

from cabling import await_active, discovered_links, told_links
from harness import FabricTest, Process, require, wait_until
from subnets import lid_of, main_port, start_opensm, switch_lid

# n1 and n2 on leaf1, n3 on leaf2; port 5 of each leads to spine1, port 6 to spine2.
TREE = """
Switch 6 "spine1"
Switch 6 "spine2"
Switch 6 "leaf1"
[1] "n1"[1]
[2] "n2"[1]
[5] "spine1"[1]
[6] "spine2"[1]
Switch 6 "leaf2"
[1] "n3"[1]
[5] "spine1"[2]
[6] "spine2"[2]
Hca 1 "n1"
Hca 2 "n2"
Hca 1 "n3"
"""


class ChangeTest(FabricTest):
    maxDiff = None

    def up(self, *words: str) -> None:
        require("ibnetdiscover", "rping", "ibv_asyncwatch")
        self.fabric.up(self.fabric.write("tree.net", TREE), *words)

    def do(self, line: str, **options: Any) -> Process:
        return self.fabric.softband(*shlex.split(line), **options)

    def ping(self, client: str, server: str) -> None:
        listener = self.fabric.start_on(server, "rping", "-s", "-C", 2, "-V")
        self.fabric.wait_listener(server, 7174)
        self.fabric.run_on(client, "rping", "-c", "-a", server, "-C", 2, "-V")
        listener.finish()

    def watch(self, host: str) -> Process:
        watcher = self.fabric.start_on(host, "stdbuf", "-oL", "ibv_asyncwatch")
        watcher.wait_output("async event FD")
        return watcher

    def sysfs(self, host: str, file: str) -> str:
        return self.fabric.run_on(host, "cat", f"/sys/class/infiniband/softband0/{file}").stdout

    def listed(self) -> list[str]:
        return self.do("fault list").stdout.splitlines()


class BuiltinManager(ChangeTest):
    def setUp(self) -> None:
        self.up()

    def settle(self) -> set[str]:
        """What ibnetdiscover finds, which must be what `status` says."""
        await_active(self.fabric, "n1")
        found = discovered_links(self.fabric, "n1")
        self.assertEqual(found, told_links(self.fabric.status(), "n1"))
        return {link.description.split()[0] for link in found}

    def route(self, source: str, target: str) -> str:
        lids = lid_of(self.fabric, source), lid_of(self.fabric, target)
        trace = self.fabric.run_on("n1", "ibtracert", *lids, status=None).stdout
        return trace if "To ca" in trace else ""

    def test_an_added_host_gets_a_lid_and_routes(self) -> None:
        early = self.fabric.start_on("n1", "rping", "-s", "-C", 1)
        self.do("host add late leaf2 --rate 4xHDR")
        self.assertIn("late", self.settle())
        self.assertEqual(self.sysfs("late", "ports/1/rate"), "200 Gb/sec (4X HDR)\n")
        self.assertIn("late", self.fabric.run_on("n1", "saquery", "NR").stdout)
        self.fabric.wait_listener("n1", 7174)
        self.fabric.run_on("late", "rping", "-c", "-a", "n1", "-C", 1)
        early.finish()
        self.ping("n1", "late")

    def test_a_removed_host_comes_back_as_it_was(self) -> None:
        before, program = main_port(self.fabric, "n3"), self.watch("n3")
        self.do("host remove n3")
        program.finish(-signal.SIGKILL)
        self.assertNotIn("n3", self.settle())
        self.assertIn("unknown host", self.fabric.run_on("n3", "true", status=125).stderr)
        self.fabric.run_on("n1", "getent", "-s", "files", "hosts", "n3", status=2)
        wait_until(lambda: "n3" not in self.fabric.run_on("n1", "saquery", "NR").stdout, "a sweep")
        routes = ("ibroute", "-n", switch_lid(self.fabric, "leaf1"))
        wait_until(
            lambda: f"0x{before['lid']:04x} " not in self.fabric.run_on("n1", *routes).stdout,
            "its route to go",
        )
        self.do("host add n3 leaf1")
        self.assertIn("n3", self.settle())
        after = main_port(self.fabric, "n3")
        for key in ("guid", "lid", "address"):
            self.assertEqual(after[key], before[key])
        self.assertEqual(after["peer"]["description"], "leaf1")
        self.ping("n1", "n3")

    def test_a_host_is_moved_to_another_switch(self) -> None:
        watcher = self.watch("n2")
        self.do("cable remove n2")
        watcher.wait_output("IBV_EVENT_PORT_ERR")
        self.assertEqual(self.sysfs("n2", "ports/1/phys_state"), "2: Polling\n")
        self.assertNotIn("n2", self.settle())
        self.do("cable add n2/softband0/1 leaf2/3")
        watcher.wait_output("IBV_EVENT_PORT_ACTIVE")
        self.assertNotRegex(watcher.stdout, "(SM|LID|PKEY)_CHANGE")
        self.settle()
        self.assertIn("leaf2", self.route("n1", "n2"))
        self.ping("n1", "n2")

    def test_a_port_that_gets_its_first_cable_gets_an_interface(self) -> None:
        self.assertEqual(self.sysfs("n2", "ports/2/state"), "1: DOWN\n")
        self.do("cable add n2/softband0/2 leaf2/2")
        port = await_active(self.fabric, "n1")["hosts"][1]["devices"][0]["ports"][1]
        self.assertEqual(self.fabric.run_on("n2", "cat", "/sys/class/net/ib1/carrier").stdout, "1\n")
        server = self.fabric.start_on("n2", "rping", "-s", "-C", 1)
        self.fabric.wait_listener("n2", 7174)
        self.fabric.run_on("n1", "rping", "-c", "-a", port["address"], "-C", 1)
        server.finish()

    def test_a_new_cable_is_used(self) -> None:
        self.assertIn("spine", self.route("n1", "n3"))
        self.do("cable add leaf1/4 leaf2/4")
        self.settle()
        self.assertRegex(self.route("n1", "n3"), r'"leaf1"\n.*"leaf2"\n')

    def test_a_degraded_link(self) -> None:
        watcher = self.watch("n3")
        self.do("fault degrade n3 1xsdr")
        watcher.wait_output("(?s)IBV_EVENT_PORT_ERR.*IBV_EVENT_PORT_ACTIVE")
        self.settle()
        self.assertEqual(self.sysfs("n3", "ports/1/rate"), "2.5 Gb/sec (1X SDR)\n")
        self.assertRegex(self.fabric.run_on("n1", "iblinkinfo").stdout, r'1X +2.5 Gbps.*"n3".*Could be')
        ends = f"{lid_of(self.fabric, 'n1')}:{lid_of(self.fabric, 'n3')}"
        path = self.fabric.run_on("n1", "saquery", "--src-to-dst", ends).stdout
        self.assertRegex(path, r"rate\.+0x82")
        self.assertEqual(
            self.listed(), ["degrade n3/1 1xSDR  # id degrade:n3/1"]
        )
        self.do("fault remove degrade:n3/1")
        self.settle()
        self.assertEqual(self.sysfs("n3", "ports/1/rate"), "100 Gb/sec (4X EDR)\n")

    def test_traffic_goes_round_each_spine_that_crashes(self) -> None:
        server = self.fabric.start_on("n3", "rping", "-s", "-V")
        self.fabric.wait_listener("n3", 7174)
        client = self.fabric.start_on("n1", "stdbuf", "-oL", "rping", "-c", "-a", "n3", "-V", "-v")
        client.wait_output("ping data")
        for spine, other in (("spine1", "spine2"), ("spine2", "spine1")):
            self.do(f"fault crash {spine}")
            self.assertEqual(self.listed(), [f"crash {spine}"])
            self.assertNotIn(spine, self.settle())
            wait_until(lambda: other in self.route("n1", "n3"), "a new route")  # noqa: B023
            seen = len(client.stdout)
            client.wait_for(lambda: len(client.stdout) > seen + 1000, "more pings")  # noqa: B023
            self.assertIn("SMINFO_MASTER", self.fabric.run_on("n3", "sminfo").stdout)
            self.do("fault clear")
            self.assertIn(spine, self.settle())
        self.assertIsNone(server.returncode)

    def test_a_leaf_that_crashes_takes_its_hosts_down(self) -> None:
        watcher = self.watch("n3")
        self.do("fault crash leaf2")
        watcher.wait_output("IBV_EVENT_PORT_ERR")
        self.assertEqual(self.settle(), {"n1", "n2", "leaf1", "spine1", "spine2"})
        self.assertIn("leaf2 lost power", self.fabric.why_text())
        self.do("fault port-up leaf2")
        watcher.wait_output("IBV_EVENT_PORT_ACTIVE")
        self.settle()
        self.ping("n1", "n3")

    def test_other_guids(self) -> None:
        before, watcher = discovered_links(self.fabric, "n1"), self.watch("n3")
        lines = ["guid spine2 0x00000000000000a0", "guid n3 0x00000000000000b0"]
        lines += ["port-guid n3/1 0x00000000000000b1"]
        self.sysfs("n3", "node_guid")
        for line in lines:
            self.do(f"fault {line}")
        watcher.wait_output("IBV_EVENT_GID_CHANGE")
        self.settle()
        dump = self.fabric.run_on("n1", "ibnetdiscover").stdout
        for word in ("switchguid=0xa0(a0)", "caguid=0xb0", "[1](b1)"):
            self.assertIn(word, dump)
        self.assertEqual(self.sysfs("n3", "node_guid"), "0000:0000:0000:00b0\n")
        self.ping("n1", "n3")
        self.assertEqual([fault["text"] for fault in self.fabric.faults()], lines)
        self.do("fault clear")
        self.settle()
        self.assertEqual(discovered_links(self.fabric, "n1"), before)
        self.ping("n1", "n3")


class OpenSM(BuiltinManager):
    """It never sweeps by the clock here, so all that it does follows from traps."""

    def setUp(self) -> None:
        require("opensm")
        self.up("--sm", "none")
        self.opensm = start_opensm(self.fabric, "n1", "--sweep", 0)

    def test_it_reports_a_duplicate_guid(self) -> None:
        self.do(f"fault port-guid n3 {main_port(self.fabric, 'n2')['guid']}")
        self.opensm.kill()
        start_opensm(self.fabric, "n1", until="(?i)duplicate port GUID")

    def test_it_takes_back_a_lid_that_was_set_by_hand(self) -> None:
        lid = lid_of(self.fabric, "n3")
        self.opensm.stop()
        self.do("fault lid n3 77")
        self.assertEqual(lid_of(self.fabric, "n3"), 77)
        self.opensm.signal(signal.SIGCONT)
        wait_until(lambda: lid_of(self.fabric, "n3") == lid, "the old LID")

    def test_a_new_host_waits_for_it(self) -> None:
        self.opensm.stop()
        self.do("host add late leaf2")
        port = main_port(self.fabric, "late")
        self.assertEqual((port["state"], port["lid"]), ("INIT", 0))


class BesideTheBuiltinManager(ChangeTest):
    def test_what_is_cut_off_from_opensm_stays_its_own(self) -> None:
        require("opensm")
        self.up()
        opensm = start_opensm(self.fabric, "n1", "--sweep", 0)
        opensm.stop()
        self.do("cable remove leaf2/5")
        self.do("cable remove leaf2/6")
        managers = self.fabric.status()["subnet_managers"]
        self.assertEqual([manager["name"] for manager in managers], ["opensm"])
        self.do("cable restore leaf2")
        opensm.signal(signal.SIGCONT)
        await_active(self.fabric, "n1")
        self.ping("n3", "n1")


class Commands(ChangeTest):
    def test_a_new_host_is_on_each_rail_that_it_is_cabled_to(self) -> None:
        require("rping")
        self.fabric.up("--hosts", 2, "--rails", 2)
        self.do("host add n3 sw1 sw2")
        ports = [device["ports"][0] for device in self.fabric.status("n3")["devices"]]
        self.assertEqual([port["address"] for port in ports], ["127.11.0.3", "127.21.0.3"])
        server = self.fabric.start_on("n3", "rping", "-s", "-C", 1)
        self.fabric.wait_listener("n3", 7174)
        self.fabric.run_on("n1", "rping", "-c", "-a", "127.21.0.3", "-C", 1)
        server.finish()

    def snapshot(self) -> Any:
        status = self.fabric.status()
        text = json.dumps([status["hosts"], status["switches"], self.listed()])
        return re.sub(r'"(xmit|rcv)_(packets|bytes)": \d+', "", text)

    def test_the_default_fabric_has_room(self) -> None:
        require("rping")
        self.fabric.up()
        for number in range(5, 9):
            self.do(f"host add n{number} sw1")
            self.assertEqual(self.fabric.status(f"n{number}")["address"], f"127.11.0.{number}")
        self.assertIn("sw1 has no free port", self.do("host add n9 sw1", status=1).stderr)
        self.do("host remove n1")
        self.assertIn("has been removed", self.do("status n1", status=1).stderr)
        self.ping("n5", "n8")
        self.assertIn("n2", self.do("run -- printenv SOFTBAND_HOST").stdout)

    def test_a_refusal_has_its_cause_and_changes_nothing(self) -> None:
        self.up()
        before = self.snapshot()
        for line, status, cause in [
            ("host add N1 leaf1", 1, "there is a host N1 already"),
            ("host add leaf2 leaf1", 1, "is the name of a switch"),
            ("host add 'a b' leaf1", 1, "cannot be named"),
            ("host add all leaf1", 1, "cannot be named"),
            ("host add 0x10 leaf1", 1, "cannot be named"),
            (f"host add {'x' * 64} leaf1", 1, "63 characters at most"),
            ("host add new n1", 1, "n1 is not a switch"),
            ("host add new leaf2 leaf9", 1, "no host or switch is called 'leaf9'"),
            ("host add new leaf1 leaf1 leaf1", 1, "leaf1 has no free port"),
            ("host add new leaf2 leaf1/1", 1, "has a cable already, to n1/softband0/1"),
            ("host add new leaf1/3 leaf1/3", 1, "named twice"),
            ("host add new" + " leaf1" * 33, 1, "32 adapters at most"),
            ("host add new", 2, "a switch for each adapter"),
            ("host remove leaf1", 1, "is a switch"),
            ("host remove n9", 1, "unknown host"),
            ("cable add leaf1/3 leaf1/3", 1, "needs two ports"),
            ("cable add leaf1/3 leaf2/1", 1, "has a cable already"),
            ("cable add leaf1/3 leaf2/7", 1, "has no port 7"),
            ("cable add leaf1/3 leaf2/3 --rate 3xHDR", 2, "is not a rate"),
            ("cable remove leaf1/3", 1, "not a port with a cable"),
            ("cable remove leaf1", 1, "means 4 ports"),
            ("cable restore leaf1", 1, "lacks no cable"),
            ("fault degrade n1 4xHDR", 1, "is 4xEDR, so 4xHDR is no lower"),
            ("fault degrade n1 fast", 2, "is not a rate"),
            ("fault crash leaf1/1", 1, "only a whole host or switch"),
            ("fault lid n1 3 --lmc 1", 1, "a multiple of 2"),
            ("fault lid n1 0xc000", 2, "a LID is 1 to 49151"),
            ("fault guid n1 0", 2, "is not a GUID"),
            ("fault guid n1 1234", 2, "is not a GUID"),
            ("fault port-guid leaf1 0x5", 1, "share its GUID"),
        ]:
            with self.subTest(line):
                self.assertIn(cause, self.do(line, status=status).stderr)
                self.assertEqual(self.snapshot(), before)

    def test_the_list_shows_changes_and_clear_keeps_them(self) -> None:
        self.up()
        changes = [
            "host remove n3",
            "cable remove leaf1/6",
            "host add big leaf2/2 spine1/3 --rate 4xEDR",
            "cable add leaf2/4 leaf1/4 --rate 1xQDR",
        ]
        for line in [*changes, "fault crash spine2", "fault degrade leaf1/5 4xSDR"]:
            self.do(line)
        self.assertIn("powered off", self.do("status spine2").stdout)
        faults = ["crash spine2", "degrade leaf1/5 4xSDR  # id degrade:leaf1/5"]
        self.assertEqual(self.listed(), [f"# {line}" for line in changes] + faults)
        self.do("fault clear")
        listing = json.loads(self.do("fault list --json").stdout)
        self.assertEqual([change["text"] for change in listing["changes"]], changes)
        self.assertEqual(listing["faults"], [])
        for line in ("host remove big", "host add n3 leaf2", "cable remove leaf1/4"):
            self.do(line)
        self.do("cable restore spine2")
        self.assertEqual(self.listed(), [])

    def test_a_shell_reads_the_list_back(self) -> None:
        name = "MF0;it's:SB7800/U1"
        self.fabric.up(self.fabric.write("odd.net", TREE.replace("leaf2", name)))
        lines = [
            ["host", "add", "late", f"{name}/2", "--rate", "4xEDR"],
            ["drop", "--to", name],
            ["port-down", f"{name}/5"],
            ["degrade", f"{name}/6", "1xSDR"],
        ]
        self.fabric.softband(*lines[0])
        for words in lines[1:]:
            self.fabric.softband("fault", *words)
        listed = [line.removeprefix("# ") for line in self.listed()]
        self.assertEqual([shlex.split(line, comments=True) for line in listed], lines)
        self.do("fault remove " + listed[-1].split("# id ")[1])
        self.assertEqual(len(self.listed()), 3)

    def test_a_guid_is_hexadecimal_and_may_be_a_duplicate(self) -> None:
        self.up()
        self.do("fault guid n1 0002:c903:0000:1234")
        self.do("fault guid n3 0002c90300001234")
        self.do("fault guid spine1 0000000000001234")
        guids = [int(fault["guid"], 16) for fault in self.fabric.faults()]
        self.assertCountEqual(guids, [0x2C90300001234, 0x2C90300001234, 0x1234])
        self.assertIn("2 nodes have the GUID", self.do("status 0x2c90300001234", status=1).stderr)

    def test_ipoib_follows_a_new_port_guid(self) -> None:
        require("ping")
        self.up()
        self.fabric.start("softband", "run", "--host", "n3", "--ipoib", "--", "sleep", 600)
        ping = "run --host n1 --ipoib -- ping -n -c 1 -i 0.2 -W 1 n3"
        for line in ("fault list", "fault port-guid n3 0xb1"):
            self.do(line)
            wait_until(lambda: self.do(ping, status=None).returncode == 0, "an answer")

    def test_a_host_on_the_wrong_rail_is_not_reached(self) -> None:
        require("rping")
        self.fabric.up("--rails", 2)
        for line in ("cable remove --all n2", "cable add n2/softband0 sw2/9"):
            self.do(line)
        client = self.fabric.run_on("n1", "rping", "-c", "-a", "n2", status=255)
        self.assertIn("ADDR_ERROR", client.output)
        self.assertIn("no cable joins that port's subnet", self.fabric.why_text())

    def test_a_new_host_takes_no_address_that_is_in_use(self) -> None:
        self.up("--link", "ethernet")
        self.do("address add n1 127.11.0.4/16")
        self.do("host add late leaf2")
        self.assertNotEqual(self.fabric.status("late")["address"], "127.11.0.4")
        self.ping("n3", "late")

    def test_ethernet_has_no_subnet_management_to_break(self) -> None:
        self.up("--link", "ethernet")
        for fault in ("drop --match smp --to leaf1", "lid n1 7", "guid n1 0x7"):
            self.assertIn("only an InfiniBand fabric", self.do(f"fault {fault}", status=1).stderr)

    def test_faults_leave_with_their_cable_or_host(self) -> None:
        self.up()
        faults = ["errors spine1/1", "counter n3 symbol_error=7", "drop --to n3", "unplug n3"]
        for fault in [*faults, "errors leaf1/6"]:
            self.do(f"fault {fault}")
        for line in ("cable remove leaf1/5", "host remove n3", "host add n3 leaf2"):
            self.do(line)
        self.assertEqual([fault["port"] for fault in self.fabric.faults()], ["leaf1/6"])
        self.assertEqual(self.sysfs("n3", "ports/1/counters/symbol_error"), "0\n")

    def test_all_cables_of_a_node_and_a_reset(self) -> None:
        self.up()
        before = discovered_links(self.fabric, "n1")
        self.do("cable remove --all leaf2")
        self.assertEqual(len(discovered_links(self.fabric, "n1")), len(before) - 6)
        self.do("cable restore leaf2")
        self.assertEqual(discovered_links(self.fabric, "n1"), before)
        self.do("cable remove n3 --reset")
        self.assertEqual(self.sysfs("n3", "ports/1/lid"), "0x0\n")
        self.do("cable restore n3")
        self.ping("n1", "n3")

    def test_a_lid_that_is_set_by_hand_is_routed(self) -> None:
        self.up()
        watcher = self.watch("n3")
        self.do("fault lid n3 64 --lmc 2")
        watcher.wait_output("IBV_EVENT_LID_CHANGE")
        self.assertIn("n3", self.fabric.run_on("n1", "smpquery", "nodedesc", 67).stdout)

    def test_a_new_host_joins_the_partitions_of_all(self) -> None:
        file = "Default=0x7fff,ipoib: ALL=full;\nA=0x80: ALL_CAS, n1=full;\nB=0x90: n3=full;\n"
        self.up("--partitions", str(self.fabric.write("site.conf", file)))
        for line in ("host add late leaf2", "host remove n3", "host add n3 leaf1"):
            self.do(line)
        table = self.do("partitions").stdout
        self.assertRegex(table, r"0x0080 +limited +n2, n3, late\n0x0090 +full +n3\n")
        self.ping("late", "n3")

    def test_a_new_host_is_like_those_of_up(self) -> None:
        self.up("--link", "ethernet", "--adapter", "connectx6")
        self.do("host add late leaf2 leaf2")
        first, late = self.fabric.status("n1"), self.fabric.status("late")
        self.assertEqual(late["settings"], first["settings"])
        self.assertEqual([device["name"] for device in late["devices"]], ["mlx5_0", "mlx5_1"])
        self.ping("n1", "late")

    def test_ipoib_and_sdp_reach_a_host_that_came_later(self) -> None:
        require("socat")
        self.up()
        for port, mode in ((7001, "--ipoib"), (7002, "--sdp")):
            host = f"late{port}"
            listen = f"TCP-LISTEN:{port},reuseaddr,fork"
            self.fabric.start("softband", "run", mode, "--", "socat", listen, "SYSTEM:echo hello")
            self.fabric.wait_listener("n1", port)
            self.do(f"host add {host} leaf2")
            client = self.do(f"run --host {host} {mode} -- socat -u TCP:n1:{port} -")
            self.assertEqual(client.stdout, "hello\n")
            self.assertGreater(main_port(self.fabric, host)["counters"]["rcv_packets"], 0)
            if mode == "--ipoib":
                self.assertIn(host, self.do("run --ipoib -- cat /etc/hosts").stdout)

    def test_of_rival_commands_one_wins(self) -> None:
        self.up()
        ports = ["leaf2/2", "leaf2/3", "spine1/3", "spine2/3"]
        rivals = [self.fabric.start("softband", "cable", "add", "leaf1/3", port) for port in ports]
        rivals += [self.fabric.start("softband", "host", "add", "twin", "leaf1/3") for _ in ports]
        statuses = [rival.finish(None).returncode for rival in rivals]
        self.assertEqual(sorted(statuses), [0] + [1] * 7)
        self.assertEqual(len(self.listed()), 1)
        self.assertEqual(discovered_links(self.fabric, "n1"), told_links(self.fabric.status(), "n1"))

    def test_a_command_that_is_killed_leaves_all_or_nothing(self) -> None:
        """At each of its calls that ask the supervisor, wait for it, or kill a program."""
        require("strace")
        self.up()
        outcomes = set()
        for call, count in [("sendto", 2), ("ppoll", 2), ("pidfd_send_signal", 1), ("sendto", 3)]:
            program = self.watch("n3")
            strace = ["strace", "-o", "/dev/null", f"--inject={call}:signal=KILL:when={count}"]
            self.do("host remove n3", launcher=strace, status=-signal.SIGKILL)
            removed = "n3" not in [host["name"] for host in self.fabric.status()["hosts"]]
            outcomes.add(removed)
            self.assertEqual(self.listed(), ["# host remove n3"] * removed)
            if removed:
                program.finish(-signal.SIGKILL)
                wait_until(lambda: not self.fabric.status()["programs"], "the clean-up")
                self.do("host add n3 leaf2")
            program.kill()
            self.ping("n1", "n3")
        self.assertEqual(outcomes, {False, True})
