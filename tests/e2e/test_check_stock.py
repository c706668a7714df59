"""`softband check` raises no false alarm on Debian's programs, nor on our own protocols.

Programs with races of their own are left out: docs/check.md names them.
"""

import json
import os
import re
import shlex

import test_rdma_core as rdma_core
from harness import BUILD, FabricTest, free_port, lacking, require
from rig import Word

RUNS = 3  # these try every choice at each line of a program
LIMIT = 120  # seconds for each, which only a failing one takes
MIB = 1 << 20
PRELUDE = """
set -e
on() { host=$1; shift; softband run --host $host $how -- "$@"; }
tcp_listener() { until grep -q ":$(printf %04X $1) 0*:0000 0A" /proc/net/tcp*; do sleep 0.01; done; }
cm_listener() { softband wait n2:$1 --timeout 100; }
"""


class CleanTest(FabricTest):
    def assert_clean(self, script: str, success: str, count: int, *freedoms: str) -> None:
        """Each run must print `success` `count` times, and some run must use each freedom."""
        options: list[Word] = ["--runs", RUNS, "--timeout", LIMIT, "--expect-traffic"]
        job = ["--report", "report.json", "--", "sh", "-c", PRELUDE + script]
        run = self.fabric.softband("check", *options, *job, timeout=RUNS * LIMIT + 30)
        report = json.loads((self.fabric.folder / "report.json").read_text())
        self.assertEqual(report["errors"], 0)
        self.assertEqual(len(re.findall(success, run.output, re.MULTILINE)), RUNS * count)
        used = [set(trial["freedoms"]) for trial in report["runs"]]
        self.assertEqual([bool(names) for names in used], [True] * RUNS)
        self.assertLessEqual(set(freedoms), set().union(*used))


def over_tcp(command: str) -> str:
    """Both ends of a program that exchanges its addresses by TCP."""
    require(command.split()[0])
    port = free_port()
    both = f"{command} -p {port}"
    return f"on n2 {both} & tcp_listener {port}; on n1 {both} n2; wait $!\n"


def over_cm(command: str, serve: str, call: str) -> str:
    require(command.split()[0])
    both = f"{command} -p 7174"
    return f"on n2 {both} {serve} & cm_listener 7174; on n1 {both} {call}; wait $!\n"


class Perftest(CleanTest):
    def perftest(self, commands: list[str], *freedoms: str) -> None:
        script = 'export LD_PRELOAD="$(dirname $(command -v softband))/quick_clock.so $LD_PRELOAD"\n'
        script += "".join(over_tcp(f"{command} -F -n 20") for command in commands)
        self.assert_clean(script, r"^ *\d+ +[1-9]0\s+\d", 2 * len(commands), *freedoms)

    def test_sends(self) -> None:
        commands = ["ib_send_lat", "ib_send_bw -b", "ib_send_bw --use-srq -q 2", "ib_send_lat -c UD"]
        self.perftest(commands, "late_request", "late_completion", "scatter_to_cqe")

    def test_writes(self) -> None:
        commands = ["ib_write_lat", "ib_write_bw -q 4", "ib_write_bw -c UC -l 5 -Q 5"]
        self.perftest(commands, "late_request", "late_completion")

    def test_reads_and_atomics(self) -> None:
        self.perftest(["ib_read_bw", "ib_atomic_bw"], "late_result")


class RdmaCore(CleanTest):
    def test_pingpongs(self) -> None:
        commands = ["rc_pingpong -c", "rc_pingpong -e", "uc_pingpong", "ud_pingpong -e", "srq_pingpong"]
        script = "".join(over_tcp(f"ibv_{command} -n 50") for command in commands)
        self.assert_clean(script, "^50 iters in", 2 * len(commands), "late_request", "late_completion")

    def test_rping(self) -> None:
        script = over_cm("rping -V -v -C 10", "-s", "-c -a n2")
        self.assert_clean(script, "rdma-ping-9:", 2, "late_result", "late_established")

    def test_ucmatose(self) -> None:
        script = over_cm("ucmatose -c 4 -S 5000", "", "-s n2")
        self.assert_clean(script, "data transfers complete", 2, "late_request", "late_established")

    def test_part_of_its_suite(self) -> None:
        rdma_core.unpack_suite(self.fabric)
        modules = [f"tests.test_{name}" for name in ("atomic", "cq")]
        command = shlex.join([rdma_core.PYTHON, "-c", rdma_core.RUNNER, *modules])
        self.assert_clean(f"on n1 {command}", r"^\[[1-9]\d, \[\]\]$", 1, "late_request", "late_result")


class Middleware(CleanTest):
    def test_open_mpi_over_ucx(self) -> None:
        require("mpirun")
        if not (BUILD / "programs" / "mpi_check").exists():
            lacking("Open MPI's headers when the tests are built")
        script = """
            export UCX_TLS=rc_verbs,ud_verbs:aux,self
            mpirun --oversubscribe --bind-to none --mca pml ucx --mca osc ucx --mca btl self \\
                --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any \\
                -n 1 softband run --host n1 -- mpi_check : -n 1 softband run --host n2 -- mpi_check
        """
        self.assert_clean(script, r"rank \d of 2 is right", 2, "late_request", "late_completion")


class OurProtocols(CleanTest):
    def stream(self, how: str) -> None:
        port = free_port()
        script = f"""
            how={how}
            on n2 ip_traffic serve {port} & cm_listener {port}
            on n1 ip_traffic stream n2 {port} {4 * MIB}
            echo the bytes were right
        """
        self.assert_clean(script, "^the bytes were right", 1, "late_request", "late_completion")

    def test_sdp(self) -> None:
        self.stream("--sdp")

    def test_ipoib(self) -> None:
        self.stream("--ipoib")

    def test_srp(self) -> None:
        require("nbdcopy")
        for name in ("old", "new"):
            self.fabric.write(name, os.urandom(4 * MIB))
        script = """
            rm -f nbd copy; cp old disk
            softband srp serve --host n2 disk & cm_listener 5555
            softband srp nbd --host n1 --socket nbd n2 &
            until [ -S nbd ]; do sleep 0.01; done
            nbdcopy 'nbd+unix:///?socket=nbd' copy
            nbdcopy --flush new 'nbd+unix:///?socket=nbd'
            cmp old copy && cmp new disk && echo the bytes were right
        """
        self.assert_clean(script, "^the bytes were right", 1, "late_request", "late_result")
