"""Programs that use two rails, or go on over one when the other fails."""

import test_srp
from harness import FabricTest, require
from rig import Fabric

MIB = 1 << 20
TWO_RAILS = ("--hosts", 4, "--rails", 2)


def carried(fabric: Fabric, host: str, counter: str = "rcv_bytes") -> list[int]:
    return [device["ports"][0]["counters"][counter] for device in fabric.status(host)["devices"]]


class OwnProgram(FabricTest):
    def fail_over_and_back(self, *options: str) -> None:
        self.fabric.up(*TWO_RAILS, *options)
        client, server = self.fabric.start_pair("two_rails", "stream", 4)
        expected = "rail 0 carries\n"
        for name in ("n1/softband0", "sw1"):
            client.wait_output(expected)
            self.fabric.softband("fault", "port-down", name)
            expected += "rail 0 has failed\nrail 1 carries\n"
            client.wait_output(expected)
            self.fabric.softband("fault", "port-up", name)
            expected += "rail 0 carries\n"
        self.assertEqual(client.finish().stdout, expected)
        self.assertGreater(int(server.finish().wait_output(r"(\d+) messages are right")[1]), 250)
        self.assertGreater(min(carried(self.fabric, "n2")), MIB)

    def test_on_infiniband(self) -> None:
        self.fail_over_and_back()

    def test_on_ethernet(self) -> None:
        self.fail_over_and_back("--link", "ethernet")


class OpenMpi(FabricTest):
    def test_ucx_uses_both_rails(self) -> None:
        require("mpirun")
        self.fabric.up(*TWO_RAILS)
        hosts = ["n1", "n2", "n3", "n4"]
        job = self.fabric.run_on("n1", "mpirun", "--host", ",".join(hosts), "mpi_check", timeout=120)
        self.assertEqual(job.stdout.count("of 4 is right"), 4)
        for host in hosts:
            for counter in ("xmit_bytes", "rcv_bytes"):
                self.assertGreater(min(carried(self.fabric, host, counter)), MIB, (host, counter))


class Srp(test_srp.SrpTest):
    def verify_across_failures(self, *options: str) -> None:
        self.fabric.up(*TWO_RAILS, *options)
        self.serve()
        server = self.attach("n2")
        fio = self.start_fio("--rate=3m")

        def wait_for_data_on(rail: int, counter: str = "rcv_bytes") -> None:
            least = carried(self.fabric, "n2", counter)[rail] + MIB // 8
            fio.wait_for(lambda: carried(self.fabric, "n2", counter)[rail] > least, f"rail {rail} to carry")

        wait_for_data_on(0)
        self.fabric.softband("fault", "port-down", "n1/softband0")
        wait_for_data_on(1)
        self.fabric.softband("fault", "port-up", "n1/softband0")
        self.fabric.softband("fault", "port-down", "sw2")
        wait_for_data_on(0, "xmit_bytes")
        fio.finish()
        self.assertEqual(server.stderr, "")

    def test_on_infiniband(self) -> None:
        self.verify_across_failures()

    def test_on_ethernet(self) -> None:
        self.verify_across_failures("--link", "ethernet")

    def test_either_ends_adapter_is_unplugged(self) -> None:
        self.fabric.up(*TWO_RAILS)
        self.serve()
        self.attach("n2")
        expected = b""
        for value, name in enumerate(("n1/softband0", "n2/softband1", "n2/softband0", "n1/softband1")):
            self.fabric.softband("fault", "unplug", name)
            self.qemu_io(f"write -P {value} {value}M 1M")
            self.fabric.softband("fault", "plug", name)
            expected += bytes([value]) * MIB
        self.assert_reads(expected + self.content[len(expected) :])

    def test_a_rail_can_be_named_and_allowed(self) -> None:
        self.fabric.up(*TWO_RAILS)
        self.serve("--allow", "n1/softband1", "disk")
        self.assertEqual(len(self.fabric.softband("srp", "list", "--host", "n1/softband1").stdout.splitlines()), 1)
        self.assertIn("refused the login", self.refusal("nbd", "--socket", "nbd", "n2"))
        self.fabric.set("n3", "cm.redirect=n2")
        self.attach("n3/softband1")
        self.assert_reads(self.content)
        first, second = carried(self.fabric, "n1")
        self.assertLess(first, MIB)
        self.assertGreater(second, len(self.content))
