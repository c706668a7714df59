"""mpirun as people type it, with Debian's Open MPI 4 and conda-forge's Open MPI 5 and MPICH."""

import functools
import re
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any

from conda import conda_prefix
from harness import ROOT, FabricTest, Process, lacking, require
from network import Network
from rig import Word, staged_build
from test_middleware import LATE_MESSAGE

HOSTS = ["n1", "n2", "n3", "n4"]
MIB = 1 << 20
OTHER_MACHINE = "127.0.0.99"  # only a stand-in for ssh is given it
RANK = 'echo "${OMPI_COMM_WORLD_RANK-$PMI_RANK} $(hostname) $(cat /sys/class/infiniband/*/node_desc)"'
RECORD = '#!/bin/sh\necho "$@" >"$0.new"; mv "$0.new" "$0.called"\n'


@functools.cache
def build_with(prefix: Path) -> Path:
    """Its own compiler wrapper wants conda-forge's compiler."""
    program = prefix / "mpi_check"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    source = ROOT / "tests" / "mpi" / "mpi_check.c"
    subprocess.run(["cc", "-O1", source, *flags, "-Wl,--allow-shlib-undefined", "-o", program], check=True)
    return program


class Shared:
    """Hides the bases from unittest."""

    class Mpi(FabricTest):
        package = ""  # conda-forge's, or none for Debian's
        hostfile = "n3 slots=2\nn4 slots=1\n"
        between_machines: list[str] = []

        def setUp(self) -> None:
            require("mpirun", "cc")
            self.program = staged_build() / "mpi_check"
            self.fabric.env["TMPDIR"] = str(self.fabric.folder)
            if self.package:
                prefix = conda_prefix(self.package)
                self.fabric.env["PATH"] = f"{prefix}/bin:{self.fabric.env['PATH']}"
                self.program = build_with(prefix)
            elif not self.program.exists():
                lacking("Open MPI's headers when the tests are built")
            self.fabric.env["PATH"] = f"{self.fabric.folder}:{self.fabric.env['PATH']}"
            self.stand_in("ssh")

        def stand_in(self, name: str, ending: str = "exit 255") -> Path:
            """A launcher's agent that only notes how it was called."""
            agent = self.fabric.write(name, RECORD + ending)
            agent.chmod(0o755)
            return agent

        def assert_called(self, name: str, host: str) -> list[str]:
            record = self.fabric.folder / f"{name}.called"
            words = record.read_text().split()
            record.unlink()
            self.assertIn(host, words)
            return words

        def run_job(self, *words: Word, **options: Any) -> Process:
            return self.fabric.softband("run", "--", *words, timeout=120, **options)

        def assert_right(self, run: Process, size: int) -> None:
            ranks = re.findall(rf"rank (\d) of {size} is right", run.stdout)
            self.assertEqual(sorted(map(int, ranks)), list(range(size)), run.output)

        def assert_carried(self, hosts: list[str], least: int) -> None:
            for host in HOSTS:
                counters = self.fabric.status(host)["devices"][0]["ports"][0]["counters"]
                moved = sorted([counters["xmit_bytes"], counters["rcv_bytes"]])
                self.assertTrue(moved[0] > least if host in hosts else moved[1] == 0, (host, moved))
            failures = self.fabric.why()["failures"]
            self.assertEqual([item for item in failures if not LATE_MESSAGE.search(item["text"])], [])

        def assert_placed(self, command: list[Word], *hosts: str) -> None:
            lines = self.run_job(*command, "sh", "-c", RANK).stdout.splitlines()
            expected = [f"{rank} {host} {host} softband0" for rank, host in enumerate(hosts)]
            self.assertEqual(sorted(lines), expected)

        def test_four_hosts_with_no_other_flag(self) -> None:
            self.fabric.up()
            run = self.run_job("mpirun", "--host", ",".join(HOSTS), self.program)
            self.assert_right(run, 4)
            self.assertNotRegex(run.output, "-----|UCX")
            self.assert_carried(HOSTS, 4 * MIB)

        def test_each_way_to_name_hosts(self) -> None:
            self.fabric.write("hosts", self.hostfile)
            self.assert_placed(["mpirun", "-np", 3, "--hostfile", "hosts"], "n3", "n3", "n4")
            self.assert_placed(["mpiexec", "-n", 3, "--host", "n1:2,n2"], "n1", "n1", "n2")
            self.assert_placed(["mpirun", "-np", 1], "n1")

        def test_two_ranks_a_host_on_ethernet(self) -> None:
            self.fabric.up("--link", "ethernet")
            self.assert_right(self.run_job("mpirun", "--host", "n2:2,n3", self.program), 3)
            self.assert_carried(["n2", "n3"], MIB)

        def test_a_job_on_one_host_fails_where_traffic_is_expected(self) -> None:
            job: list[Word] = ["--expect-traffic", "--", "mpirun", "--host", "n1:2", self.program]
            run = self.fabric.softband("run", *job, timeout=120, status=125)
            self.assert_right(run, 2)
            self.assertIn("the MPI ranks were on one host", run.stderr)

        def test_hosts_whose_names_have_a_domain(self) -> None:
            topology = self.fabric.write("slurm.conf", "SwitchName=s Nodes=a[1-2].test,b.test,b.invalid\n")
            self.fabric.up(topology)
            run = self.run_job("mpirun", "--host", "a1.test,a2.test", "hostname")
            self.assertEqual(sorted(run.stdout.split()), ["a1.test", "a2.test"])
            self.fabric.softband("rsh", "b", "true", status=255)

        def test_a_script_under_check(self) -> None:
            script = f"PATH=$(dirname $(command -v mpirun)):/bin; mpirun --host n1,n2 {self.program}"
            check = ["check", "--expect-traffic", "--", "sh", "-c", script]
            self.assert_right(self.fabric.softband(*check, timeout=240), 2)

        def test_other_machines_are_reached_by_ssh(self) -> None:
            self.assertNotEqual(self.run_job("mpirun", "--host", OTHER_MACHINE, "true", status=None).returncode, 0)
            words = self.assert_called("ssh", OTHER_MACHINE)
            self.assertEqual([word for word in words if word.startswith("n1:")], [])

        def test_between_two_machines_on_roce(self) -> None:
            try:
                network = Network(self.fabric)
            except OSError:
                lacking("network namespaces")
            with closing(network):
                near, far = network.machines
                near.up()
                far.up()
                self.stand_in("ssh", "until [ -e over ]; do sleep 0.05; done")
                hosts = f"{near.address},{far.address}"
                job = near.start_on("mpirun", *self.between_machines, "--host", hosts, self.program)
                job.wait_for((self.fabric.folder / "ssh.called").exists, "the login")
                words = self.assert_called("ssh", far.address)
                command = " ".join(words[words.index(far.address) + 1 :])
                far.start("softband", "rsh", "n1", f"{command}; touch over")
                self.assert_right(job.finish(timeout=120), 2)
                for machine in network.machines:
                    self.assertGreater(4 * int(machine.sysfs("counters/port_rcv_data")), MIB)

    class OpenMpi(Mpi):
        def test_the_users_agent_wins(self) -> None:
            agent = self.stand_in("agent")
            job: list[Word] = ["--host", "n2", "true"]
            self.run_job("mpirun", "--mca", "plm_rsh_agent", agent, *job, status=None)
            self.assert_called("agent", "n2")
            self.run_job("mpirun", *job, env={"OMPI_MCA_plm_rsh_agent": str(agent)}, status=None)
            self.assert_called("agent", "n2")
            script = f"""mkdir .openmpi; printf ' plm_rsh_agent={agent}\\n' >.openmpi/mca-params.conf
                mpirun --host n2 true"""
            self.run_job("sh", "-c", script, status=None)
            self.assert_called("agent", "n2")

        def test_the_users_transport_wins(self) -> None:
            self.fabric.up()
            job: list[Word] = ["--mca", "pml_base_verbose", 10, "--host", "n1:2", self.program]

            def chosen(*words: Word) -> list[str]:
                output = self.run_job("mpirun", *words, *job).output
                return re.findall(r"select: component (\w+) selected", output)

            self.assertEqual(chosen(), ["ucx", "ucx"])
            self.assertEqual(chosen("--mca", "btl", "self,vader,tcp"), ["ob1", "ob1"])
            self.fabric.execute("mkdir", ".openmpi")
            self.fabric.write(".openmpi/mca-params.conf", "# pml = ucx\npml = ob1\n")
            self.assertEqual(chosen(), ["ob1", "ob1"])

        def test_ranks_are_bound_only_on_request(self) -> None:
            ask = ["--host", "n1,n2", "nproc"]
            self.assertEqual(self.run_job("mpirun", *ask).stdout, 2 * self.run_job("nproc").stdout)
            self.assertEqual(self.run_job("mpirun", "--bind-to", "hwthread", *ask).stdout, "1\n1\n")


class OpenMpi4(Shared.OpenMpi):
    def test_other_programs_read_the_systems_file_as_it_is(self) -> None:
        path = Path("/etc/openmpi/openmpi-mca-params.conf")
        self.assertEqual(self.run_job("sed", "", path).stdout, path.read_text())


class OpenMpi5(Shared.OpenMpi):
    package = "openmpi=5"

    def test_the_users_ucx_settings_win(self) -> None:
        show = ["sh", "-c", "ucx_info -c | grep UCX_FENCE_MODE"]
        self.assertEqual(self.run_job(*show).stdout, "UCX_FENCE_MODE=weak\n")
        self.fabric.write("ucx.conf", "UCX_FENCE_MODE=strong\n")
        self.assertEqual(self.run_job(*show).stdout, "UCX_FENCE_MODE=strong\n")


class Mpich(Shared.Mpi):
    package = "mpich"
    hostfile = "n3:2\nn4\n"
    # The two machines' fabrics have different names, which must not be forwarded.
    between_machines = ["-iface", "eth0", "-genvnone"]

    def test_a_job_that_goes_by_tcp_fails_where_traffic_is_expected(self) -> None:
        job: list[Word] = ["--expect-traffic", "--", "mpirun", "--host", "n3,n4", self.program]
        self.assert_right(self.fabric.softband("run", *job, timeout=120), 2)
        run = self.fabric.softband("run", *job, env={"UCX_TLS": "tcp,self"}, timeout=120, status=125)
        self.assert_right(run, 2)
        self.assertIn("no byte crossed the fabric", run.stderr)

    def test_the_users_launcher_wins(self) -> None:
        agent = self.stand_in("agent")
        job: list[Word] = ["--host", "n2", "true"]
        self.run_job("mpirun", "-launcher-exec", agent, *job, status=None)
        self.assert_called("agent", "n2")
        for name in ("HYDRA_LAUNCHER_EXEC", "HYDRA_BOOTSTRAP_EXEC"):
            self.run_job("mpirun", *job, env={name: str(agent)}, status=None)
            self.assert_called("agent", "n2")
        self.stand_in("srun")
        slurm = self.fabric.start_on("n1", "mpirun", "-launcher", "slurm", *job)
        slurm.wait_for((self.fabric.folder / "srun.called").exists, "srun")
        self.assert_called("srun", "n2")


class Hosts(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()

    def test_each_has_its_name(self) -> None:
        self.assertEqual(self.fabric.run_on("n2", "hostname").stdout, "n2\n")
        self.assertEqual(self.fabric.softband("run", "uname", "-n").stdout, "n1\n")

    def test_the_machines_name_means_the_callers_host(self) -> None:
        machine = self.fabric.execute("hostname").stdout.strip()
        self.assertEqual(self.fabric.run_on("n3", "softband-ssh", machine, "hostname").stdout, "n3\n")

    def test_each_has_its_boot_id(self) -> None:
        path = "/proc/sys/kernel/random/boot_id"
        ids = [self.fabric.run_on(host, "cat", path).stdout for host in HOSTS]
        self.assertEqual(len({*ids, Path(path).read_text()}), 5)
        self.assertRegex(ids[1], r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\n\Z")
        require("busybox")
        for reader in (["sed", ""], ["busybox", "cat"]):
            self.assertEqual(self.fabric.run_on("n2", *reader, path).stdout, ids[1])

    def test_ib0_has_a_route(self) -> None:
        require("ip")

        def route(words: str, status: int = 0) -> str:
            return self.fabric.run_on("n1", "ip", "route", *words.split(), status=status).output

        self.assertIn("127.11.0.0/16 dev ib0 proto kernel scope link src 127.11.0.1", route(""))
        for words in ("", "oif ib0", "from 127.11.0.1"):
            self.assertIn("127.11.0.2 dev ib0 src 127.11.0.1", route(f"get 127.11.0.2 {words}"))
        for address in ("127.11.0.1", "127.0.0.1"):
            self.assertIn(f"local {address} dev lo", route(f"get {address}"))
        self.assertIn("Network is unreachable", route("get 127.0.0.1 oif ib0", status=2))
