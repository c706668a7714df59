"""Open MPI, UCX and libfabric, with every transport but ours turned off. `why` stays quiet."""

import re

from harness import BUILD, FabricTest, free_port, lacking, require
from rig import Word

HOSTS = ["n1", "n2", "n3", "n4"]
MIB = 1 << 20
# UCX unmaps its pool of UD receive buffers, which has this size, before it destroys their QP. A
# datagram from a rank that ends later lands there.
LATE_MESSAGE = re.compile(r"\(544768 bytes at \w+\), but the program no longer maps")


class MiddlewareTest(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()

    def assert_carried(self, hosts: list[str], least: int) -> None:
        for host in hosts:
            (adapter,) = self.fabric.status(host)["devices"]
            counters = adapter["ports"][0]["counters"]
            self.assertGreater(min(counters["xmit_bytes"], counters["rcv_bytes"]), least, host)
        failures = self.fabric.why()["failures"]
        self.assertEqual([item for item in failures if not LATE_MESSAGE.search(item["text"])], [])


class OpenMpi(MiddlewareTest):
    def run_ranks(self, transports: str, layer: str = "ucx") -> None:
        require("mpirun")
        if not (BUILD / "programs" / "mpi_check").exists():
            lacking("Open MPI's headers when the tests are built")
        command = ["mpirun", "--oversubscribe", "--bind-to", "none"]
        for name, value in (("pml", layer), ("osc", "ucx"), ("btl", "self"), ("mtl", "ofi")):
            command += ["--mca", name, value]
        for name in ("opal_common_ucx_tls", "opal_common_ucx_devices"):
            command += ["--mca", name, "any"]
        for host in HOSTS:
            command += ["-n", "1", "softband", "run", "--host", host, "--", "mpi_check", ":"]
        output = self.fabric.execute(*command[:-1], env={"UCX_TLS": transports}, timeout=120).output
        self.assertEqual(sorted(re.findall(r"rank (\d) of 4 is right", output)), list("0123"))
        self.assert_carried(HOSTS, 4 * MIB)

    def test_over_rc(self) -> None:
        self.run_ranks("rc_verbs,ud_verbs:aux,self")

    def test_over_ud(self) -> None:
        self.run_ranks("ud_verbs,self")

    def test_over_libfabric(self) -> None:
        """It posts receives until the queue is full, which `why` does not hold against it."""
        self.run_ranks("rc_verbs,ud_verbs:aux,self", "cm")

    def test_mpirun_launches_over_ib0(self) -> None:
        """It must where there is only loopback besides, which it passes over."""
        require("mpirun")
        only_ib0 = ["--mca", "oob_tcp_if_include", "ib0"]
        run = self.fabric.run_on("n1", "mpirun", *only_ib0, "-n", 1, "echo", "launched")
        self.assertEqual(run.stdout, "launched\n")


class Ucx(MiddlewareTest):
    def perftest(self, transports: str, *options: Word) -> None:
        require("ucx_perftest")
        port, env = free_port(), {"UCX_TLS": transports}
        server = self.fabric.start_on("n2", "ucx_perftest", "-p", port, env=env)
        server.wait_tcp(port)
        command: list[Word] = ["ucx_perftest", "n2", "-p", port, "-n", 100, "-w", 5, "-f", "-v"]
        client = self.fabric.run_on("n1", *command, *options, env=env)
        server.finish()
        self.assertRegex(client.stdout, r"(?m)^ *100,[\d.]+,")

    def test_over_rc(self) -> None:
        for test, size in (("tag_lat", 100_000), ("ucp_put_bw", 8), ("ucp_get", 9), ("ucp_fadd", 8)):
            with self.subTest(test):
                self.perftest("rc_verbs,ud_verbs:aux", "-t", test, "-s", size)
        self.assert_carried(HOSTS[:2], 100 * 100_000)

    def test_over_ud(self) -> None:
        self.perftest("ud_verbs", "-t", "tag_lat", "-s", 10_000)
        self.assert_carried(HOSTS[:2], 100 * 10_000)


class Libfabric(MiddlewareTest):
    def pingpong(self, endpoint: str, size: int) -> None:
        require("fi_pingpong")
        port = free_port()
        command: list[Word] = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-I", 50]
        server = self.fabric.start_on("n2", *command, "-S", size, "-B", port)
        server.wait_tcp(port)
        client = self.fabric.run_on("n1", *command, "-S", size, "-P", port, "n2")
        server.finish()
        self.assertRegex(client.stdout, r"(?m)^\S+ +50 +=50 ")
        self.assert_carried(HOSTS[:2], 50 * size)

    def test_connected_endpoints(self) -> None:
        self.pingpong("msg", 65536)

    def test_reliable_datagram_endpoints(self) -> None:
        self.pingpong("rdm", MIB // 2)

    def test_datagram_endpoints(self) -> None:
        self.pingpong("dgram", 1024)
