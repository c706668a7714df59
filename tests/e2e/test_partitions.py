"""Partitions, from a file that the built-in manager or OpenSM reads."""

import json
import re
from pathlib import Path
from typing import Any

from harness import FabricTest, Process, free_port, require
from subnets import lid_of, main_port, start_opensm

# The default fabric's ports. n1 is the one full member of the default partition.
SITE = """\
# Management reaches everyone.
Default=0x7fff, ipoib, mtu=5 : ALL, ALL_SWITCHES=full, SELF=full, 0x025b000000000101=full ;

Storage = 0x80, defmember=full :
    0x025b000000000401,       # the server
    0x025b000000000301=limi ;
Scratch : 0x025b000000000101=full ;
"""
SITE_PARTITIONS = [
    {"pkey": "0x0001", "full": ["n1"], "limited": []},
    {"pkey": "0x0080", "full": ["n4"], "limited": ["n3"]},
    {"pkey": "0x7fff", "full": ["n1", "sw1"], "limited": ["n2", "n3", "n4"]},
]


class PartitionTest(FabricTest):
    def partitions(self) -> Any:
        return json.loads(self.fabric.softband("partitions", "--json").stdout)


class BuiltIn(PartitionTest):
    def setUp(self) -> None:
        self.fabric.up("--partitions", self.fabric.write("site.conf", SITE))

    def rping(self, client: str, server: str, status: int | None = 0) -> Process:
        require("rping")
        listener = self.fabric.start_on(server, "rping", "-s", "-C", 1)
        self.fabric.wait_listener(server, 7174)
        run = self.fabric.run_on(client, "rping", "-c", "-a", server, "-C", 1, "-V", status=status)
        listener.kill()
        return run

    def test_the_ports_have_what_the_file_says(self) -> None:
        self.assertEqual(self.partitions(), SITE_PARTITIONS)
        table = "/sys/class/infiniband/softband0/ports/1/pkeys"
        keys = self.fabric.run_on("n4", "cat", *(f"{table}/{index}" for index in range(3)))
        self.assertEqual(keys.stdout.split(), ["0x7fff", "0x8080", "0x0000"])

    def test_limited_members_connect_to_a_full_one_but_not_to_each_other(self) -> None:
        self.rping("n2", "n1")
        self.rping("n1", "n3")
        self.assertIn("ROUTE_ERROR", self.rping("n2", "n3", status=None).output)
        self.assertIn("both are only limited members", self.fabric.why_text())

    def test_a_connection_takes_the_partition_that_allows_it(self) -> None:
        require("tshark")
        capture = self.fabric.capture_start()
        self.rping("n3", "n4")
        self.fabric.capture_stop()
        n3, n4 = (str(lid_of(self.fabric, host)) for host in ("n3", "n4"))
        between = " && ".join(f"infiniband.lrh.{end} in {{{n3}, {n4}}}" for end in ("slid", "dlid"))
        packets = self.fabric.tshark(capture, "infiniband.lrh.slid", "infiniband.bth.p_key", where=between)
        self.assertEqual(set(packets), {(n3, str(0x0080)), (n4, str(0x8080))})

    def test_qps_of_two_limited_members_exceed_their_retries(self) -> None:
        require("ib_write_bw")
        port = free_port()
        command = ["ib_write_bw", "-F", "-n", "5", "-u", "8", "-p", str(port)]
        self.fabric.start_on("n3", *command).wait_tcp(port)
        self.assertIn("status 12", self.fabric.run_on("n2", *command, "n3", status=1).output)
        self.assertGreater(main_port(self.fabric, "n3")["counters"]["pkey_violations"], 0)
        self.assertIn("Both are limited members", self.fabric.why_text())


class OpenSM(BuiltIn):
    def setUp(self) -> None:
        require("opensm")
        self.fabric.up("--sm", "none")
        start_opensm(self.fabric, "n1", "-P", self.fabric.write("site.conf", SITE))

    def test_a_file_for_the_built_in_manager_is_refused(self) -> None:
        self.assertIn("opensm -P", self.fabric.softband("partitions", "site.conf", status=1).stderr)


class Many(PartitionTest):
    """Only the last of 127 partitions lets n2 reach n3."""

    def check(self) -> None:
        require("rping", "smpquery", "saquery")
        self.assertEqual(len(self.partitions()), 128)
        lid = lid_of(self.fabric, "n3")
        table = "/sys/class/infiniband/softband0/ports/1/pkeys/*"
        for command in (f"smpquery pkeys {lid}", f"saquery --smkey 1 PKTR {lid}", f"cat {table}"):
            shown = self.fabric.run_on("n3", "sh", "-c", command).stdout
            keys = set(re.findall(r"0x([0-9a-f]{4})\b", shown))
            self.assertLessEqual({f"{key:04x}" for key in [*range(1, 127), 0x807F]}, keys, command)
        self.fabric.start_on("n3", "rping", "-s", "-C", 1)
        self.fabric.wait_listener("n3", 7174)
        self.fabric.run_on("n2", "rping", "-c", "-a", "n3", "-C", 1, "-V")

    def file(self) -> Path:
        lines = [f"v{key}={key}: ALL_CAS={'full' if key == 127 else 'limited'};" for key in range(1, 128)]
        return self.fabric.write("many.conf", "\n".join(["Default=0x7fff: ALL=limited, SELF=full;", *lines, ""]))

    def test_under_the_built_in_manager(self) -> None:
        self.fabric.up("--partitions", self.file())
        self.check()

    def test_under_opensm(self) -> None:
        require("opensm")
        self.fabric.up("--sm", "none")
        start_opensm(self.fabric, "n1", "-P", self.file())
        self.check()


class Files(PartitionTest):
    def test_a_bad_file_gets_its_line_and_starts_no_fabric(self) -> None:
        self.fabric.write("bad.conf", SITE.replace("defmember=full", "defmember=ful1"))
        up = self.fabric.softband("up", "--partitions", "bad.conf", status=1)
        self.assertIn("bad.conf:4: defmember is 'ful1', but must be full, limited or both", up.stderr)
        self.fabric.softband("status", status=1)
        self.fabric.softband("up", "--partitions", "bad.conf", "--sm", "none", status=2)

    def test_an_empty_file_gets_a_warning(self) -> None:
        self.fabric.up("--partitions", self.fabric.write("site.conf", SITE))
        loaded = self.fabric.softband("partitions", self.fabric.write("empty.conf", "# to do\n"))
        self.assertIn("empty.conf defines no partition", loaded.stderr)
        self.assertEqual(self.partitions()[0]["limited"], ["n1", "n2", "n3", "n4"])

    def test_a_file_from_windows_gives_the_same(self) -> None:
        saved = SITE.replace("\n", "\r\n").encode("utf-16")
        self.fabric.up("--partitions", self.fabric.write("site.conf", saved))
        self.assertEqual(self.partitions(), SITE_PARTITIONS)

    def test_a_new_file_reaches_running_programs(self) -> None:
        self.fabric.up()
        watcher = self.fabric.start_on("n2", "datagram", "events")
        watcher.wait_output("watching")
        file = self.fabric.write("new.conf", "Default: ALL=full;\nNew=9: n2=full, 0x025b000000000300;")
        change = self.fabric.softband("partitions", file)
        self.assertIn("0x0009  full     n2\n", change.stdout)
        self.assertIn("new.conf:2: 0x025b000000000300 is the GUID of an adapter", change.stderr)
        watcher.wait_output("P_Key change; second P_Key 0x8009")
