"""Fabrics made by --hosts, and separate subnets: their managers, LIDs and IP networks."""

import json
import os
import re
from collections import Counter
from typing import Any

from harness import FabricTest, Process, free_port, require, wait_until
from rig import Word
from subnets import start_opensm

PORT = 7174
# Both rails use the same LIDs, but for different hosts.
SAME_LIDS = "".join(
    f'Switch 4 "sw{rail + 1}" # "sw{rail + 1}" base port 0 lid 9 lmc 0\n'
    + "".join(
        f'Ca 1 "n{host} softband{rail}"\n[1] "sw{rail + 1}"[{host}] # lid {lid} lmc 0\n'
        for host, lid in enumerate(lids, 1)
    )
    for rail, lids in enumerate([(1, 2, 3), (2, 3, 1)])
)


class RailsTest(FabricTest):
    def port(self, host: str, rail: int) -> Any:
        return self.fabric.status(host)["devices"][rail]["ports"][0]

    def tool(self, *argv: Word, host: str = "n1") -> str:
        return self.fabric.run_on(host, *argv).stdout

    def managers(self) -> list[tuple[str, str]]:
        return [(each["name"], each["on"]) for each in self.fabric.status()["subnet_managers"]]

    def received(self, host: str) -> list[int]:
        return [self.port(host, rail)["counters"]["rcv_bytes"] for rail in (0, 1)]

    def assert_second_rail_carried(self, host: str, before: list[int], least: int) -> None:
        first, second = (now - then for now, then in zip(self.received(host), before))
        self.assertLess(first, least)
        self.assertGreaterEqual(second, least)

    def rping(self, address: str) -> None:
        require("rping")
        before = self.received("n2")
        words: list[Word] = ["-a", address, "-p", PORT, "-C", 4, "-S", 30000, "-V"]
        server = self.fabric.start_on("n2", "rping", "-s", *words)
        self.fabric.wait_listener("n2", PORT)
        self.fabric.run_on("n1", "rping", "-c", *words)
        server.finish()
        self.assert_second_rail_carried("n2", before, 4 * 30000)

    def multicast(self) -> None:
        """One group on both rails at once. Each rail's member gets that rail's datagrams alone."""
        require("mckey")
        mckey: list[Word] = ["stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-C", 20, "-S", 1000]
        members = [self.fabric.start_on("n2", *mckey, "-b", f"127.{net}.0.2") for net in (11, 21)]
        for member in members:
            member.wait_output("receiving data")
        self.fabric.run_on("n1", *mckey, "-s", "-b", "127.21.0.1")
        members[1].finish()
        self.assertIsNone(members[0].returncode)
        self.fabric.run_on("n1", *mckey, "-s", "-b", "127.11.0.1")
        members[0].finish()

    def ipoib(self, host: str, *argv: Word) -> Process:
        require("ping")
        return self.fabric.softband("run", "--host", host, "--ipoib", "--", *argv)

    def ping(self, *addresses: str) -> None:
        before = self.received("n2")
        script = "".join(f"ping -n -c 1 -W 20 -s 50000 {address} && " for address in addresses)
        self.ipoib("n1", "sh", "-c", script + "true")
        self.assert_second_rail_carried("n2", before, 50000 * len(addresses))


class Generated(RailsTest):
    def test_ibnetdiscover_finds_each_shape(self) -> None:
        require("ibnetdiscover")
        for hosts, radix, switches in [
            (6, 6, {"sw": 1}),
            (7, 6, {"leaf": 3, "spine": 3}),
            (9, 8, {"leaf": 3, "spine": 2}),
            (18, 6, {"leaf": 6, "spine": 3}),
            (19, 6, {"leaf": 7, "spine": 9, "core": 9}),
            (16, 4, {"leaf": 8, "spine": 8, "core": 4}),
            (11, 5, {"leaf": 6, "spine": 6, "core": 4}),
        ]:
            with self.subTest(hosts=hosts, radix=radix):
                shape: list[Word] = ["--hosts", hosts, "--rails", 2, "--radix", radix]
                dump = self.fabric.softband(
                    "run", "--private", *shape, "--", "ibnetdiscover", "-C", "softband1"
                ).stdout
                kinds = re.findall(rf'^Switch\s+{radix} .*# "(?:rail1-)?([a-z]+)\d+"', dump, re.M)
                self.assertEqual(Counter(kinds), switches)
                adapters = re.findall(r'^Ca\s.*# "(.*)"', dump, re.M)
                self.assertCountEqual(adapters, [f"n{n + 1} softband1" for n in range(hosts)])
                # Every switch below the top has as many cables up as it can have down.
                cables = len(re.findall(r"^\[", dump, re.M)) // 2
                below = sum(list(switches.values())[:-1])
                self.assertEqual(cables, hosts + below * (radix // 2))

    def test_opensm_takes_it_for_a_fat_tree(self) -> None:
        require("opensm")
        self.fabric.up("--hosts", 16, "--radix", 4, "--sm", "none")
        opensm = start_opensm(self.fabric, "n1", "-R", "ftree,no_fallback")
        self.assertIn("ftree tables configured on all switches", opensm.output)

    def test_tools_take_the_first_rail_unless_told(self) -> None:
        require("saquery")
        self.fabric.up("--hosts", 1, "--rails", 12)
        nodes = re.findall(r"NodeDescription\.+(.*)", self.tool("saquery"))
        self.assertCountEqual(nodes, ["n1 softband0", "sw1"])
        listed = self.tool("ls", "-U", "/sys/class/infiniband/").split()
        self.assertEqual(listed, [f"softband{rail}" for rail in range(12)])

    def test_the_largest(self) -> None:
        require("ibtracert")
        self.fabric.up("--hosts", 2048, "--rails", 8)
        near, far = self.port("n1", 7), self.port("n2048", 7)
        self.assertEqual(far["address"], "127.27.8.0")
        route = self.tool("ibtracert", "-C", "softband7", near["lid"], far["lid"])
        self.assertRegex(route, r"(?s)rail7-leaf1\".*rail7-spine\d+.*rail7-leaf64.*n2048 softband7")

    def test_addresses_do_not_depend_on_the_number_of_hosts(self) -> None:
        def addresses(*topology: Word) -> list[str]:
            job = ["softband", "status", "n2", "--json"]
            status = self.fabric.softband("run", "--private", *topology, "--", *job).stdout
            devices = json.loads(status)["devices"]
            return [port["address"] for device in devices for port in device["ports"]]

        for hosts in (2, 100):
            rails = addresses("--hosts", hosts, "--rails", 3)
            self.assertEqual(rails, ["127.11.0.2", "127.21.0.2", "127.22.0.2"])
            cables = (f'[{p}] "sw"[{2 * n + p}]\n' for n in range(hosts) for p in (1, 2))
            text = "".join(f'Ca 2 "n{n + 1}"\n{next(cables)}{next(cables)}' for n in range(hosts))
            file = self.fabric.write("dual.net", text + 'Switch 200 "sw"\n')
            self.assertEqual(addresses("--topology", file), ["127.11.0.2", "127.11.128.2"])

    def test_check_and_explore_take_the_options(self) -> None:
        for command in ("check", "explore"):
            words: list[Word] = ["--hosts", 9, "--rails", 2, "--radix", 4, "--host", "n9"]
            job = "ibv_devinfo -d softband1 | grep -q PORT_ACTIVE"
            self.fabric.softband(command, *words, "--", "sh", "-c", job)

    def test_refusals(self) -> None:
        for words, status, message in [
            ("--hosts 0", 2, "--hosts takes a number from 1 to 16384, not '0'"),
            ("--hosts 4294967300", 2, "--hosts takes a number"),
            ("--rails 33", 2, "--rails takes a number from 1 to 32"),
            ("--radix 255", 2, "--radix takes a number from 2 to 254"),
            ("--hosts 2 file.net", 2, "take the place of a topology file"),
            ("--rails 2 --roce 127.0.0.1", 2, "--roce makes one Ethernet host"),
            ("--hosts 2049 --rails 8", 1, "16392 adapters, and the limit is 16384"),
            ("--hosts 17 --radix 4", 1, "hold 16 hosts, not 17"),
            ("--hosts 2048 --rails 8 --radix 32", 1, "with 32 ports, and the limit is 2048"),
        ]:
            self.assertIn(message, self.fabric.softband("up", *words.split(), status=status).stderr)


class BuiltIn(RailsTest):
    def test_each_administrator_knows_its_own_rail(self) -> None:
        require("saquery", "sminfo")
        self.fabric.up(self.fabric.write("rails.net", SAME_LIDS))
        self.assertEqual(self.managers(), [("builtin", "sw1"), ("builtin", "sw2")])
        for rail, host in enumerate(["n2", "n1"]):
            device = f"softband{rail}"
            nodes = re.findall(r"NodeDescription\.+(.*)", self.tool("saquery", "-C", device))
            self.assertCountEqual(nodes, [f"sw{rail + 1}", *(f"n{n} {device}" for n in (1, 2, 3))])
            self.assertIn("sm lid 9 ", self.tool("sminfo", "-C", device))
            path = self.tool("saquery", "-C", device, "--src-to-dst", "3:2")
            self.assertIn(self.port(host, rail)["gid"], re.findall(r"dgid\.+(\S+)", path))
        self.rping("127.21.0.2")
        self.multicast()

    def test_why_names_the_host_that_has_the_lid_on_that_rail(self) -> None:
        require("perfquery")
        self.fabric.up(self.fabric.write("rails.net", SAME_LIDS))
        self.fabric.softband("fault", "port-down", "sw2/2")
        self.fabric.run_on("n1", "perfquery", "-t", 20, "-C", "softband1", 3, status=255)
        self.assertRegex(self.fabric.why_text(), r"\b(n2|port 2 of sw2)\b")
        self.assertNotIn("n3", self.fabric.why_text())

    def test_a_lid_or_an_address_of_the_wrong_rail(self) -> None:
        require("perfquery", "rping")
        self.fabric.up("--rails", 2)
        self.fabric.run_on("n1", "perfquery", "-t", 20, self.port("n2", 1)["lid"], status=255)
        self.assertRegex(self.fabric.why_text(), "which n2.* has in another subnet")
        client = ["rping", "-c", "-I", "127.11.0.1", "-a", "127.21.0.2"]
        self.assertIn("ADDR_ERROR", self.fabric.run_on("n1", *client, status=None).output)
        self.assertIn("no cable joins that port's subnet", self.fabric.why_text())

    def test_ipoib_and_partitions(self) -> None:
        text = "Default=0x7fff, ipoib: ALL=limited, n1=full;\nblue=1, ipoib: ALL=full;\n"
        self.fabric.up("--hosts", 3, "--rails", 2, "--partitions", self.fabric.write("p", text))
        self.fabric.set("n2", "ipoib.mode=datagram")
        self.ping("127.21.0.2", "fd73:6f66:7463::2", "127.117.0.2", "fd73:6f66:7463:8001::2")

    def test_sdp(self) -> None:
        require("socat")
        self.fabric.up("--rails", 2)
        port, data, before = free_port(), os.urandom(1 << 20), self.received("n2")
        sdp: list[Word] = ["softband", "run", "--sdp", "--host"]
        listen = ["socat", "-u", f"TCP-LISTEN:{port}", "CREATE:got"]
        server = self.fabric.start(*sdp, "n2", "--", *listen)
        self.fabric.wait_listener("n2", port)
        sent = self.fabric.write("sent", data)
        self.fabric.execute(*sdp, "n1", "--", "socat", "-u", sent, f"TCP:127.21.0.2:{port}")
        server.finish()
        self.assertTrue((self.fabric.folder / "got").read_bytes() == data)
        self.assert_second_rail_carried("n2", before, len(data))

    def test_ethernet(self) -> None:
        self.fabric.up(self.fabric.write("rails.net", SAME_LIDS), "--link", "ethernet")
        self.rping("127.21.0.2")
        self.multicast()


class UnderOpenSM(RailsTest):
    def start(self, host: str, rail: int) -> Process:
        require("opensm", "ibstat")
        guid = self.tool("ibstat", "-p", host=host).split()[rail]
        return start_opensm(self.fabric, host, "-g", guid)

    def test_one_on_each_rail(self) -> None:
        self.fabric.up("--hosts", 3, "--rails", 2, "--sm", "none")
        self.start("n1", 0)
        self.assertEqual([self.port("n2", rail)["state"] for rail in (0, 1)], ["ACTIVE", "INIT"])
        self.assertIn("no subnet manager running in the subnet of sw2", self.fabric.why_text())
        self.start("n3", 1)
        self.assertEqual(self.port("n1", 0)["lid"], self.port("n3", 1)["lid"])
        self.rping("127.21.0.2")
        self.multicast()
        self.ping("127.21.0.2")

    def test_the_other_rail_keeps_its_manager_and_its_groups(self) -> None:
        require("mckey")
        self.fabric.up("--hosts", 3, "--rails", 2)
        mckey: list[Word] = ["stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-C", 5]
        member = self.fabric.start_on("n2", *mckey, "-b", "127.11.0.2")
        member.wait_output("receiving data")
        opensm = self.start("n3", 1)
        self.assertEqual(self.managers(), [("builtin", "sw1"), ("opensm", "n3")])
        self.rping("127.21.0.2")
        opensm.kill()
        wait_until(lambda: self.managers()[1:] == [("builtin", "sw2")], "the built-in manager")
        self.fabric.run_on("n1", *mckey, "-s", "-b", "127.11.0.1")
        member.finish()
        self.rping("127.21.0.2")
