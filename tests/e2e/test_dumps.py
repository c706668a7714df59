"""What stock tools print of a fabric loads as that fabric, in each format that they have."""

import re
from pathlib import Path
from typing import Any

from conda import conda_prefix
from harness import FabricTest, require, shared_file
from subnets import start_opensm

# Two switches with one description, a router, and adapters with two ports and with none named.
CLUSTER = """\
vendid=0x2c9
devid=0xc738
sysimgguid=0x1ff
switchguid=0x100(100)
Switch 12 "S-0000000000000100" # "SwitchX -  Mellanox Technologies" base port 0 lid 1 lmc 0
[1] "H-0000000000000010"[1](11) # "a mlx4_0" lid 12 4xFDR10
[2] "H-0000000000000020"[1](21) # "b HCA-1" lid 3 1xDDR
[11] "S-0000000000000200"[35] # "SwitchX -  Mellanox Technologies" lid 2 4xFDR
[12] "S-0000000000000200"[36] # "SwitchX -  Mellanox Technologies" lid 2 12xQDR

vendid=0x2c9
devid=0xd2f0
switchguid=0x200(200)
Switch 36 "S-0000000000000200" # "SwitchX -  Mellanox Technologies" enhanced port 0 lid 2 lmc 0
[1] "H-0000000000000010"[2](12) # "a mlx4_0" lid 26 2xHDR
[2] "H-0000000000000040"[1](40) # "" lid 5 4xEDR
[17] "R-0000000000000030"[2](32) # "MF0;gw:SB7780/U1/RT" lid 4 4xSDR

vendid=0x2c9
devid=0x1003
Ca 2 "H-0000000000000010" # "a mlx4_0"
vendid=0x1175
devid=0x7322
Ca 1 "H-0000000000000020" # "b HCA-1"
Ca 1 "H-0000000000000040" # ""
Rt 2 "R-0000000000000030" # "MF0;gw:SB7780/U1/RT"
"""
REPORTS = (["ibnetdiscover", "-p"], ["iblinkinfo"], ["iblinkinfo", "--line", "--additional"])
IDS = ("guid", "system_guid", "vendor_id", "device_id")


def nodes_of(status: Any, *keys: str) -> list[Any]:
    """Each node's type, `keys` and cables, in an order that no file decides."""
    kinds = {kind: status[kind] for kind in ("switches", "routers")}
    kinds["adapters"] = [device for host in status["hosts"] for device in host["devices"]]
    return sorted(
        [kind, *(str(node.get(key)) for key in ("description", "name", "lid", *keys))]
        + [
            [port.get(key) for key in ("number", "lid", "guid", "width", "speed")]
            + [port["peer"]["description"], port["peer"]["port"]]
            for port in node["ports"]
            if port["peer"]
        ]
        for kind, nodes in kinds.items()
        for node in nodes
    )


def lines_of(report: str) -> list[str]:
    return sorted(line for line in report.splitlines() if line and not line.startswith("#"))


class DumpTest(FabricTest):
    def setUp(self) -> None:
        require("ibnetdiscover", "iblinkinfo", "opensm")

    def load(self, text: str | bytes, *words: str) -> str:
        """In place of the fabric that is up. Returns the warnings."""
        self.fabric.softband("down", status=None)
        return self.fabric.softband("up", self.fabric.write("dump", text), *words).stderr

    def tool(self, *argv: str | Path, **options: Any) -> str:
        return self.fabric.softband("run", "--", *argv, **options).stdout

    def opensm_dump(self, host: str) -> str:
        start_opensm(self.fabric, host, "--once", "-D", "0x43").finish()
        return self.fabric.run_on(host, "cat", "/var/log/opensm-subnet.lst").stdout


class RoundTrips(DumpTest):
    def round_trip(self, dump: str, host: str) -> None:
        self.assertEqual(self.load(dump), "")
        status = self.fabric.status()
        reports = [self.tool(*argv) for argv in REPORTS]
        lst = self.opensm_dump(host)
        for argv, report in zip(REPORTS, reports):
            with self.subTest(argv):
                self.assertEqual(self.load(report), "")
                self.assertEqual(nodes_of(self.fabric.status()), nodes_of(status))
                self.assertEqual(lines_of(self.tool(*REPORTS[0])), lines_of(reports[0]))
        self.load(lst)
        keys = ("port_count", *IDS)
        self.assertEqual(nodes_of(self.fabric.status(), *keys), nodes_of(status, *keys))

    def test_every_kind_of_node_and_link(self) -> None:
        self.round_trip(CLUSTER, "b")

    def test_the_ndr_cluster(self) -> None:
        dump = shared_file("topologies/ndr.ibnetdiscover").read_text()
        self.round_trip(dump, re.findall(r'^Ca.*# "(\S+) mlx5_\d+"', dump, re.MULTILINE)[0])

    def test_a_ports_report_comes_back_line_for_line(self) -> None:
        dump = shared_file("topologies/avakas.ports").read_text()
        self.assertEqual(self.load(dump), "")
        given = [line for line in lines_of(dump) if not line.startswith("DR path")]
        self.assertEqual(len(given), 1181)
        self.assertEqual(lines_of(self.tool("ibnetdiscover", "-p")), given)

    def test_the_plain_dump_comes_back(self) -> None:
        self.load(CLUSTER)
        shown = {" ".join(line.split()) for line in self.tool("ibnetdiscover").splitlines()}
        self.assertLessEqual({" ".join(line.split()) for line in CLUSTER.splitlines()}, shown)

    def test_dumps_of_two_rails_in_one_file(self) -> None:
        self.fabric.up("--hosts", 5, "--rails", 2, "--radix", 4)
        status = self.fabric.status()
        reports = [
            "".join(f"$ dump\n{self.tool(*argv, '-C', f'softband{rail}')}" for rail in (0, 1))
            for argv in (["ibnetdiscover"], *REPORTS)
        ]
        for report in reports:
            self.assertEqual(self.load(report), "")
            self.assertEqual(nodes_of(self.fabric.status()), nodes_of(status))
            self.assertEqual(len(self.fabric.status()["hosts"]), 5)

    def test_iblinkinfo_needs_no_lids(self) -> None:
        renamed = CLUSTER.replace('SwitchX -  Mellanox Technologies" base', 'other" base')
        self.load(renamed, "--sm", "none")
        report = self.tool("iblinkinfo")
        self.assertIn("Initialize", report)
        self.assertEqual(self.load(report, "--sm", "none"), "")
        self.assertEqual(lines_of(self.tool("iblinkinfo")), lines_of(report))

    def test_a_slow_link_and_a_disabled_port_stay_so(self) -> None:
        self.load(CLUSTER)
        for words in ("2 2 width 1", "2 2 espeed 1", "2 2 reset", "1 5 disable"):
            self.tool("ibportstate", *words.split())
        report = self.tool("iblinkinfo")
        self.assertRegex(report, r"(?s)Could be 4X Could be 25\.78125 Gbps")
        self.assertIn("Disabled", report)
        self.load(report)
        self.assertEqual(lines_of(self.tool("iblinkinfo")), lines_of(report))

    def test_xdr_as_the_newest_tools_show_it(self) -> None:
        prefix = conda_prefix("rdma-core")
        env = {"LD_LIBRARY_PATH": f"{prefix}/lib"}
        self.load(CLUSTER.replace("4xEDR", "4xXDR"))
        for program, *words in [["ibnetdiscover"], *REPORTS]:
            self.load(self.tool(prefix / "sbin" / program, *words, env=env))
        self.assertIn("lid 5 4xXDR", self.tool(prefix / "sbin/ibnetdiscover", env=env))
        host = "ca-0000000000000040"
        self.assertIn("800 Gb/sec (4X XDR)", self.fabric.run_on(host, "ibstatus").stdout)


class Routers(DumpTest):
    def test_a_router_is_managed_but_is_no_host(self) -> None:
        partitions = "Default=0x7fff: ALL=full;\nA=5: ALL_ROUTERS;\nB=6: 0x32;\n"
        self.load(CLUSTER, "--partitions", str(self.fabric.write("p", partitions)))
        self.assertEqual(len(self.fabric.status()["hosts"]), 3)
        self.assertRegex(self.tool("ibrouters"), r'^Rt\s+: 0x0+30 ports 2 "MF0;gw')
        self.assertIn("0xffff 0x0005 0x0006", self.tool("smpquery", "pkeys", "4"))
        path = self.tool("saquery", "-p", "--sgid-to-dgid", "fe80::11-fe80::32")
        self.assertRegex(path, r"dlid\.+4\n")
        self.fabric.softband("fault", "port-down", "MF0;gw:SB7780/U1/RT")
        self.assertEqual(self.tool("ibrouters"), "")


class Slurm(DumpTest):
    def test_jobs_cross_the_tree(self) -> None:
        require("rping")
        conf = (
            "SwitchName=top Switches=leaf[1-2]\r\n"
            "SwitchName=leaf1 \\\r\n Nodes=c[09-10] LinkSpeed=200\r\n"
            "switchname=leaf2 nodes=c11\r\n"
        )
        self.fabric.up("--topology", self.fabric.write("topology.conf", conf.encode("utf-16")))
        self.assertRegex(self.tool("ibnetdiscover", "-p"), r"4x HDR .* 'c09 softband0' - 'leaf1'")
        self.fabric.start_on("c11", "rping", "-s", "-C", 1)
        self.fabric.wait_listener("c11", 7174)
        self.fabric.run_on("c09", "rping", "-cV", "-a", "c11", "-C", 1)

    def test_a_warning_is_shown_with_its_line(self) -> None:
        warning = self.load("# One director\nSwitchName=core Nodes=n[1-300]\n")
        self.assertRegex(warning, r"^softband: warning: \S*dump:2: core has more cables")
        self.assertEqual(len(self.tool("ibhosts").splitlines()), 300)
