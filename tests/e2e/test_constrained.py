"""Each kind of traffic on small, strict or watched machines."""

import re
import signal
from collections.abc import Sequence

from harness import FabricTest, Process, free_port, require
from rig import Word

# A server on n2, and then its client. $LIMIT goes before each; any failure ends the script.
PRELUDE = """
on() { host=$1; shift; $LIMIT softband run --host $host "$@"; }
await() { until softband wait n2:$1 --timeout 20ms 2>/dev/null; do kill -0 $! || wait $!; done; }
"""
JOBS = {
    "cm": """softband capture start cm.pcap; ping="$TOOL rping -V -C 20 -S 50000"
        on n2 $ping -s & await 7174; on n1 $ping -c -a n2; wait $!; softband capture stop""",
    "sdp": """on n2 sdp_stream receive $PORT 1 & await $PORT
        on n1 sdp_stream send n2 $PORT 8 1; wait $!""",
    "ipoib": """on n2 --ipoib ip_traffic serve $PORT & await $PORT
        on n1 --ipoib ip_traffic stream n2 $PORT 1000000""",
    "srp": """truncate -s 8M disk; $LIMIT softband srp serve --host n2 disk & await 5555
        $LIMIT srp_library n2""",
}
SUCCESS = {
    "cm": r"\d{3} packets captured",
    "sdp": "8388608 bytes, ended by EOF",
    "ipoib": "1000000 bytes arrived",
    "srp": "1 login",
}
FILL = 'cat /dev/zero >"$SOFTBAND_DIR/fill" 2>/dev/null || truncate -s -{}K "$SOFTBAND_DIR/fill"'


def with_small_shm(size: str) -> list[Word]:
    mount = f'mount -t tmpfs -o size={size} none "$SOFTBAND_DIR" && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"]


class ConstrainedTest(FabricTest):
    def run_job(
        self, job: str, launcher: Sequence[Word] = (), first: str = ":", **env: str
    ) -> Process:
        """On a fabric of its own. Its standard error ends with what `why` says."""
        require("rping")
        script = f"{PRELUDE} softband up; trap 'softband why >&2' EXIT; {first}; {JOBS[job]}"
        env |= {"PORT": str(free_port()), "SOFTBAND_FABRIC": f"job{len(self.fabric.processes)}"}
        return self.fabric.start("sh", "-ec", script, launcher=launcher, env=env).finish(None, 90)

    def assert_works(self, job: str, launcher: Sequence[Word] = (), **env: str) -> None:
        run = self.run_job(job, launcher, **env)
        self.assertEqual(run.returncode, 0, run.describe())
        self.assertRegex(run.stdout, SUCCESS[job])


class Small(ConstrainedTest):
    def assert_all_work(self, *launcher: Word) -> None:
        for job in JOBS:
            with self.subTest(job):
                self.assert_works(job, launcher)

    def test_on_one_cpu(self) -> None:
        self.assert_all_work("taskset", "-c", 0)

    def test_with_few_descriptors_and_no_locked_memory(self) -> None:
        self.assert_all_work("prlimit", "--nofile=32", "--memlock=0")

    def test_with_a_containers_shared_memory_and_no_cross_memory_calls(self) -> None:
        self.assert_all_work(*with_small_shm("64m"), "no_cross_memory")


class TooSmall(ConstrainedTest):
    def assert_explained(self, run: Process, cure: str) -> None:
        crashes = (128 + signal.SIGBUS, 128 + signal.SIGSEGV)
        self.assertNotIn(run.returncode, (0, *crashes), run.describe())
        self.assertRegex(" ".join(run.stderr.split()), re.compile(cure, re.IGNORECASE))

    def test_no_room_for_a_fabric(self) -> None:
        for size in ("4k", "64k", "1m"):
            run = self.fabric.run_on("n1", "true", launcher=with_small_shm(size), status=125)
            self.assert_explained(run, "softband: .*enlarge /dev/shm")

    def test_shared_memory_runs_out_at_any_step(self) -> None:
        for job in JOBS:
            for kilobytes in (0, 300, 1500):
                with self.subTest(job, kilobytes=kilobytes):
                    run = self.run_job(job, with_small_shm("16m"), FILL.format(kilobytes))
                    self.assert_explained(run, "enlarge /dev/shm")

    def test_descriptors_run_out_at_any_step(self) -> None:
        for job in JOBS:
            for count in (5, 6, 7):
                with self.subTest(job, count=count):
                    run = self.run_job(job, LIMIT=f"prlimit --nofile={count}")
                    self.assert_explained(run, "Too many open files; raise ulimit -n")

    def test_a_program_that_has_used_up_its_descriptors_still_wakes_its_peer(self) -> None:
        self.fabric.up()
        self.fabric.capture_start()
        self.fabric.run_pair("survivor", "out-of-descriptors", launcher=["prlimit", "--nofile=32"])
        self.assertRegex(self.fabric.why_text(), "capture lacks packets that survivor .*ulimit -n")
        self.assertIn("incomplete", self.fabric.softband("capture", "stop", status=1).stderr)

    def test_processes_run_out(self) -> None:
        require("ibv_devinfo")
        limit = ["prlimit", "--nproc=1"]
        run = self.fabric.run_on("n1", "true", launcher=limit, status=125)
        self.assert_explained(run, "supervisor: .*raise ulimit -u")
        self.fabric.up()
        run = self.fabric.run_on("n1", "ibv_devinfo", launcher=limit, status=None)
        self.assert_explained(run, "thread: .*raise ulimit -u")


class Watched(ConstrainedTest):
    def watch(self, tool: str) -> None:
        require(tool.split()[0])
        self.assert_works("cm", TOOL=tool)

    def test_under_valgrind(self) -> None:
        self.watch("valgrind -q --error-exitcode=9")

    def test_starting_a_fabric_under_valgrind(self) -> None:
        require("valgrind")
        for children in ("no", "yes"):
            tool = ["valgrind", "-q", "--tool=none", f"--trace-children={children}"]
            self.fabric.run_on("n1", "true", launcher=tool)
            self.fabric.softband("down")

    def test_under_strace(self) -> None:
        self.watch("strace -f -o /dev/null")

    def test_under_gdb(self) -> None:
        self.watch("gdb -q -batch -return-child-result -ex run --args")
