"""What monitoring tools see: counters, bad cables, and nodes that ignore management packets."""

import json
import re
import signal

from harness import ROOT, FabricTest, Process, free_port, require, shared_file, wait_until
from subnets import lid_of, main_port, small_tree, start_opensm, switch_lid

PORT = "/sys/class/infiniband/softband0/ports/1"


class HealthTest(FabricTest):
    def fault(self, words: str, status: int = 0) -> str:
        return self.fabric.softband("fault", *words.split(), status=status).output

    def sysfs(self, host: str, name: str) -> int:
        return int(self.fabric.run_on(host, "cat", f"{PORT}/{name}").stdout)

    def perfquery(self, *words: object) -> dict[str, int]:
        require("perfquery")
        output = self.fabric.run_on("n1", "perfquery", *map(str, words)).stdout
        return {name: int(value, 0) for name, value in re.findall(r"(\w+):\.+(\w+)", output)}


class HardwareCounters(HealthTest):
    def check(self, link: str) -> None:
        require("rdma")
        self.fabric.up("--link", link)
        self.fault("drop --from n1 --match write --after 1 --count 1")
        self.fabric.run_pair("mishaps", "transfer", 4096)
        self.assertEqual(self.fabric.struck(), [1])
        self.assertEqual(self.sysfs("n1", "hw_counters/packet_seq_err"), 1)
        (shown,) = json.loads(self.fabric.run_on("n2", "rdma", "-j", "statistic", "show").stdout)
        self.assertEqual((shown.pop("ifname"), shown.pop("port")), ("softband0", 1))
        moved = {name: count for name, count in shown.items() if name != "ifindex" and count}
        self.assertEqual(
            moved, {"rx_write_requests": 1, "rx_read_requests": 1, "out_of_sequence": 1}
        )
        files = self.fabric.run_on("n2", "sh", "-c", f"cd {PORT}/hw_counters && grep . *").stdout
        self.assertLessEqual({f"{name}:{count}" for name, count in moved.items()}, {*files.split()})

    def test_infiniband(self) -> None:
        self.check("infiniband")

    def test_ethernet(self) -> None:
        self.check("ethernet")


class ForcedCounters(HealthTest):
    def setUp(self) -> None:
        self.fabric.up()
        self.sw1 = switch_lid(self.fabric, "sw1")

    def test_every_counter_that_perfquery_prints_can_be_set_and_reset(self) -> None:
        for option in ((), ("-x",), ("-E",), ("-D",), ("--vlxmitcounters",), ("--vlxmitflowctlerrors",)):
            with self.subTest(option):
                words = (*option, self.sw1, 7)
                # libibmad takes QP1Dropped from the place of VL15Dropped.
                names = [n for n in self.perfquery(*words) if not re.search("Select|QP1", n)]
                values = {name: 1 + place % 3 for place, name in enumerate(names)}
                self.fault("counter sw1/7 " + " ".join(f"{n}={v}" for n, v in values.items()))
                shown = self.perfquery(*words)
                self.assertEqual({name: shown[name] for name in names}, values)
                self.perfquery("-R", *words)
                shown = self.perfquery(*words)
                self.assertEqual([name for name in names if shown[name]], [])

    def test_sysfs_and_perfquery_agree_and_saturate(self) -> None:
        self.fault("counter n2 symbol_error=70000 LinkDownedCounter=255 out_of_buffer=5")
        self.fault("port-down n2")
        self.fault("port-up n2")
        shown = self.perfquery(lid_of(self.fabric, "n2"), 1)
        self.assertEqual((shown["SymbolErrorCounter"], shown["LinkDownedCounter"]), (65535, 255))
        self.assertEqual(self.sysfs("n2", "counters/symbol_error"), 65535)
        self.assertEqual(self.sysfs("n2", "counters/link_downed"), 255)
        self.assertEqual(self.sysfs("n2", "hw_counters/out_of_buffer"), 5)

        (listed,) = json.loads(self.fault("list --json"))["faults"]
        self.assertEqual(listed["counters"]["SymbolErrorCounter"], 65535)
        self.fault(f"remove {listed['id']}")
        self.assertEqual(self.sysfs("n2", "counters/symbol_error"), 0)
        self.assertEqual(self.sysfs("n2", "counters/link_downed"), 1)

    def test_a_refusal_changes_nothing(self) -> None:
        self.assertIn("symbol_error", self.fault("counter n2 link_downed=1 symbol_errors=1", 2))
        self.assertIn("whole number", self.fault("counter n2 link_downed=-1", 2))
        self.assertIn("switch", self.fault("counter sw1/1 link_downed=1 out_of_buffer=1", 1))
        self.assertEqual(self.fault("list"), "")


class BadCables(HealthTest):
    """n1 and n2 are on leaf1, n3 and n4 on leaf2."""

    def setUp(self) -> None:
        require("ibqueryerrors")
        self.fabric.up(small_tree(self.fabric))

    def transfer(self) -> None:
        self.fabric.run_pair("mishaps", "transfer", 200_000, hosts=("n1", "n3"))

    def blamed(self) -> dict[str, dict[str, int]]:
        """What ibqueryerrors reports, by NODE/PORT."""
        found, node = {}, ""
        for line in self.fabric.run_on("n2", "ibqueryerrors", status=None).stdout.splitlines():
            if heading := re.match(r'Errors for .*"(\w+)', line):
                node = heading[1]
            elif port := re.match(r" +GUID \w+ port (\d+):", line):
                counts = re.findall(r"\[(\w+) == (\d+)", line)
                found[f"{node}/{port[1]}"] = {name: int(count) for name, count in counts}
        return found

    def test_only_the_cable_that_is_crossed_loses_packets_and_is_blamed(self) -> None:
        self.fault("port-down leaf1/4")
        self.fabric.run_on("n2", "ibqueryerrors", "-k", status=None)
        self.fault("errors n4 --rate 1 --count 1")
        self.fault("errors spine1/2 --rate 5% --count 12")
        self.transfer()
        self.assertEqual(self.fabric.struck(), [0, 12])
        self.fault("remove 1")
        blamed = self.blamed()
        self.assertEqual(set(blamed), {"spine1/2", "leaf2/3"})
        self.assertEqual([end["SymbolErrorCounter"] for end in blamed.values()], [12, 12])
        self.assertEqual(sum(end.get("PortRcvErrors", 0) for end in blamed.values()), 12)
        self.assertRegex(self.fabric.why_text(), "lost on the bad cable at port 3 of leaf2")

    def test_corruption_is_counted_at_the_cable_that_the_rule_names(self) -> None:
        self.fault("corrupt --from n1 --match write --count 1")
        self.transfer()
        damaged, noisy = {"SymbolErrorCounter": 1, "PortRcvErrors": 1}, {"SymbolErrorCounter": 1}
        self.assertEqual(self.blamed(), {"leaf1/1": damaged, "n1/1": noisy})
        self.fabric.run_on("n2", "ibqueryerrors", "-k", status=None)
        self.fault("corrupt --to n3 --match write --count 1")
        self.transfer()
        self.assertEqual(self.blamed(), {"n3/1": damaged, "leaf2/1": noisy})

    def test_subnet_management_packets_are_lost_too(self) -> None:
        self.fault("errors leaf2/2 --rate 1")
        self.assertEqual(self.fault("list").split("  #")[0], "errors leaf2/2 --rate 1")
        query = ("smpquery", "-t", "20", "nodeinfo", str(lid_of(self.fabric, "n4")))
        self.fabric.run_on("n1", *query, status=255)
        self.assertGreater(self.sysfs("n4", "counters/port_rcv_errors"), 0)
        self.fault("clear")
        self.fabric.run_on("n1", *query)


class Recipe(HealthTest):
    def test_the_tools_name_the_bad_cable_of_a_real_cluster(self) -> None:
        require("ib_write_bw", "ibqueryerrors", "prometheus-node-exporter", "curl")
        manual = (ROOT / "docs/monitoring.md").read_text()
        (recipe,) = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
        dump = self.fabric.copy(shared_file("topologies/ndr.ibnetdiscover"))
        script = self.fabric.write("bad-cable.sh", recipe)
        env = {"METRICS_PORT": str(free_port())}
        output = self.fabric.execute("sh", script, dump, env=env).stdout
        ends = re.findall(r"GUID 0x(\w+) port (\d+): \[SymbolErrorCounter", output)
        self.assertEqual(sorted(ends), [("2c5eab0300b87b40", "1"), ("e09d7303007a4bd8", "1")])
        self.assertIn("2 ports have errors", output)
        self.assertRegex(output, r'port_errors_received_total\{device="mlx5_5",port="1"\} [1-9]')


class IgnoredManagement(HealthTest):
    def answers(self, *words: object) -> bool:
        run = self.fabric.run_on("n1", str(words[0]), "-t", 20, *map(str, words[1:]), status=None)
        return run.returncode == 0

    def known(self) -> set[str]:
        records = self.fabric.run_on("n1", "saquery", "NR", status=None).stdout
        return set(re.findall(r"NodeDescription\.+(\w+)", records))

    def test_by_kind_and_attribute(self) -> None:
        require("smpquery", "perfquery")
        self.fabric.up(small_tree(self.fabric))
        n3, leaf2 = lid_of(self.fabric, "n3"), switch_lid(self.fabric, "leaf2")
        self.fault("drop --match smp --to n3 --attribute nodedescription")
        self.fault("drop --match gmp --to leaf2 --attribute 0x12")
        self.assertFalse(self.answers("smpquery", "nodedesc", n3))
        self.assertTrue(self.answers("smpquery", "nodeinfo", n3))
        self.assertTrue(self.answers("smpquery", "nodedesc", leaf2))
        self.assertFalse(self.answers("perfquery", leaf2, 1))
        self.assertTrue(self.answers("perfquery", "-x", leaf2, 1))
        self.assertTrue(self.answers("perfquery", n3, 1))
        self.assertEqual(self.sysfs("n1", "counters/port_xmit_discards"), 0)
        self.assertIn("--match smp --attribute NodeDescription  #", self.fault("list"))
        self.assertIn("smp", self.fault("delay=1ms --match smp", 2))
        self.assertIn("gmp", self.fault("drop --match smp --attribute PortCounters", 2))

    def check_manager(self, opensm: Process | None) -> None:
        require("saquery", "ibtracert")
        everyone = self.known()
        self.assertEqual(len(everyone), 8)
        self.fault("drop --match smp --to n4")
        self.fault("drop --match smp --to spine2")
        self.fault("port-down n4")
        self.fault("port-up n4")
        wait_until(lambda: self.known() == everyone - {"n4", "spine2"}, "both to be left out")
        self.assertEqual(main_port(self.fabric, "n4")["state"], "INIT")
        for ends in ("n1", "n3"), ("n3", "n1"), ("n3", "n2"):
            lids = [lid_of(self.fabric, host) for host in ends]
            self.assertIn("spine1", self.fabric.run_on("n1", "ibtracert", *lids).stdout)
        self.fabric.run_pair("mishaps", "transfer", 4096, hosts=("n1", "n3"))
        self.fault("clear")
        if opensm:
            opensm.signal(signal.SIGHUP)
        wait_until(lambda: self.known() == everyone, "both to return")
        self.assertEqual(main_port(self.fabric, "n4")["state"], "ACTIVE")

    def test_the_built_in_manager_leaves_silent_nodes_out(self) -> None:
        self.fabric.up(small_tree(self.fabric))
        self.check_manager(None)

    def test_so_does_opensm(self) -> None:
        require("opensm")
        self.fabric.up(small_tree(self.fabric), "--sm", "none")
        self.check_manager(start_opensm(self.fabric, "n1", "--timeout", 20))
