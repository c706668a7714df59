"""What monitoring tools see: counters, bad cables, and nodes that ignore management packets."""

import json
import re

from harness import FabricTest, require
from subnets import lid_of, switch_lid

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
