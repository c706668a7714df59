"""`softband explore`: the bugs that it finds, the programs that it lets pass, and how it runs them."""

import json
import re
import shlex
import signal
from typing import Any
from xml.etree import ElementTree

from harness import ROOT, FabricTest, Process, require
from rig import Word, staged_build

FOUND, OWN_FAILURE = 66, 125
PATIENCE = 400  # seconds, for a whole exploration on a crowded machine
SOURCE = ROOT / "tests/programs/error_paths.c"


def job(bug: str = "", client: str = "error_paths") -> str:
    server = f"softband run --host n2 -- error_paths server {bug}"
    return f"{server} & softband wait n2:7174 && {client} client {bug} || kill $!; wait $!"


def line_of(mark: str) -> int:
    (line,) = [n for n, text in enumerate(SOURCE.read_text().splitlines(), 1) if mark in text]
    return line


class ExploreTest(FabricTest):
    def start(self, script: str, *options: Word, launcher: tuple[str, ...] = ()) -> Process:
        command = ["softband", "explore", "--report", "r.json", *options, "--", "sh", "-c", script]
        return self.fabric.start(*launcher, *command)

    def explore(self, script: str, *options: Word, status: int = FOUND, **more: Any) -> Process:
        return self.start(script, *options, **more).finish(status, PATIENCE)

    @property
    def report(self) -> Any:
        return json.loads((self.fabric.folder / "r.json").read_text())

    def verdicts(self, pattern: str = "") -> dict[str, str]:
        runs = [run for run in self.report["runs"] if "point" in run]
        return {run["point"]: run["verdict"] for run in runs if re.match(pattern, run["point"])}

    def errors(self) -> list[Any]:
        return [found for found in self.report["findings"] if found["severity"] == "error"]

    def assert_nothing_is_left(self) -> None:
        self.assertEqual([*self.fabric.softband_dir.iterdir(), *self.fabric.pids()], [])


class PlantedBugs(ExploreTest):
    def test_the_corrected_program_passes_every_fault(self) -> None:
        self.explore(job(), status=0)
        offered = self.fabric.softband("complete", "--", "explore", "--faults", "").stdout
        faults = re.findall(r"^word (\S+)$", offered, re.MULTILINE)
        self.assertEqual(len(faults), 14)
        for fault in faults:
            self.assertIn(f"| `{fault}` |", (ROOT / "docs/explore.md").read_text())
            self.assertTrue({*self.verdicts(f"{fault}/").values()} - {"not reached"}, fault)
        expected = {
            "(request|receive|port-flap|stall)/n1/post_send": "survived",
            "(drop|veto)/n1/REQ": "survived",
            "(port-down|kill|power)/n1/post_send": "failed cleanly",
            "verb/n2/(alloc_pd|reg_mr|create_cq|create_qp|post_recv)": "failed cleanly",
        }
        for pattern, verdict in expected.items():
            self.assertEqual({*self.verdicts(pattern).values()}, {verdict}, pattern)
        occurrences = [point.rpartition("/")[2] for point in self.verdicts("request/")]
        self.assertEqual(sorted(occurrences), ["1", "3", "5"])
        self.assert_nothing_is_left()

    def test_an_unchecked_return(self) -> None:
        run = self.explore(job("unchecked") + "; true", "--faults", "verb", "--report", "r.xml")
        (error,) = self.errors()
        self.assertEqual((error["kind"], error["runs"]), ("crash", 4))
        self.assertRegex(
            run.stderr,
            rf"SIGSEGV(.*\n)+?  Crashed at: +register_numbers +error_paths.c:{line_of('->lkey')}\n"
            rf"(.*\n)+?  Fault at: +register_numbers ",
        )
        self.assertRegex(run.stderr, r"\nverb +\d+( +\d+){6} +4\n")
        cases = ElementTree.parse(self.fabric.folder / "r.xml").findall(".//testcase[failure]")
        self.assertEqual({case.get("name") for case in cases}, {*self.verdicts("verb/n./reg_mr/")})

        replay = shlex.split(error["repeat"])
        self.assertEqual(replay[:4], ["softband", "explore", "--replay", error["point"]])
        self.assertIn("error: crash", self.fabric.execute(*replay, status=FOUND).stderr)
        self.check_replay_under_gdb(min(self.verdicts("verb/n1/reg_mr")))

    def check_replay_under_gdb(self, point: str) -> None:
        """The debugger holds the client for longer than the timeout."""
        require("gdb")
        gdb = "gdb -nx -batch -ex run -ex bt -ex 'shell sleep 5' -ex continue --args error_paths"
        run = self.explore(job("unchecked", gdb), "--replay", point, "--timeout", 4)
        self.assertRegex(run.stdout, r"(?s)SIGSEGV.*#0 .*register_numbers")
        self.assertEqual(self.verdicts(), {point: "crashed"})

    def test_a_double_free_in_the_clean_up(self) -> None:
        self.explore(job("double-free"), "--faults", "verb", "--report", "r.sarif")
        (error,) = self.errors()
        self.assertEqual(error["stacks"][0]["frames"][0]["function"], "close_link")
        self.assertIn("SIGABRT", error["text"])
        self.assertIn("double free", error["details"])
        results = json.loads((self.fabric.folder / "r.sarif").read_text())["runs"][0]["results"]
        self.assertEqual([each["ruleId"] for each in results if each["level"] == "error"], ["crash"])

    def test_an_endless_retry(self) -> None:
        self.explore(job("endless-retry"), "--faults", "port-down", "--timeout", 8)
        self.assertEqual({*self.verdicts("port-down/n1/REQ").values()}, {"hung"})
        self.assertEqual({error["kind"] for error in self.errors()}, {"hang"})
        self.assertIn('"connect_link"', json.dumps([error["stacks"] for error in self.errors()]))

    def test_a_failover_that_loses_a_message(self) -> None:
        self.explore(job("lost-message"), "--faults", "request")
        self.assertEqual([*self.verdicts().values()], ["hung"] * 3)
        (error,) = self.errors()
        functions = {frame["function"] for stack in error["stacks"] for frame in stack["frames"]}
        self.assertLessEqual({"run_client", "receive_all", "send_number"}, functions)
        self.assertRegex(error["details"], r"(?s)Queues:.* ERR ")

        self.fabric.write("known.supp", "hang:receive_all\n")
        options = ["--replay", error["point"], "--suppress", "known.supp"]
        self.assertIn("1 suppressed", self.explore(job("lost-message"), *options, status=0).stderr)

    def test_a_loop_that_spins(self) -> None:
        self.explore(job(), "--faults", "request", status=0)
        point = min(self.verdicts())
        self.explore(job("endless-poll"), "--replay", point, "--timeout", 4)
        self.assertEqual(self.verdicts(), {point: "hung"})
        self.assertIn('"send_number"', json.dumps(self.errors()))


class Verdicts(ExploreTest):
    def test_a_slow_error_path_is_no_hang(self) -> None:
        script = f"{job()} || for i in 1 2 3 4 5 6; do sleep 0.5; done"
        self.explore(script, "--faults", "kill", status=0)
        self.assertEqual({*self.verdicts("kill/n1/post_send").values()}, {"failed cleanly"})

    def test_a_server_that_only_listens_is_a_warning(self) -> None:
        """Nor is its client taken to hang, for lingering where one did that left its server."""
        script = job("slow-retry").replace("|| kill $!", "")
        self.explore(script, "--faults", "port-down", status=0)
        self.assertIn("peer gone", self.verdicts("port-down/n1/REQ").values())
        self.assertEqual(self.errors(), [])

    def test_a_crash_of_a_process_without_a_device_counts(self) -> None:
        self.explore(f"{job()} || sh -c 'kill -SEGV $$' || true", "--faults", "power")
        self.assertEqual({*self.verdicts("power/n1/post_send").values()}, {"crashed"})

    def test_a_point_that_is_not_reached_says_so(self) -> None:
        run = self.explore(job(), "--replay", "verb/n1/reg_mr/0123456789/1", status=0)
        self.assertEqual([*self.verdicts().values()], ["not reached"])
        self.assertIn("0 of 1 point", run.stderr)
        self.fabric.softband("explore", "--replay", *self.verdicts(), "./missing", status=127)

    def test_nothing_is_explored_unless_the_first_run_passes(self) -> None:
        for script, reason in (f"{job()}; false", "must first pass"), ("true", "opened a device"):
            self.assertIn(reason, self.explore(script, status=OWN_FAILURE).stderr)
        for option, value in ("--faults", "verb,kil"), ("--replay", "verb/1"), ("--jobs", "0"):
            self.assertIn("usage", self.explore("true", option, value, status=OWN_FAILURE).stderr.lower())


class Runs(ExploreTest):
    TCP = "softband run --host n2 -- ibv_rc_pingpong -n 3 -e & softband wait n2:18515"
    TCP += " && ibv_rc_pingpong -n 3 -e n2 && wait $!"

    def test_tcp_ports_are_kept_apart_or_it_says_why_not(self) -> None:
        require("ibv_rc_pingpong", "unshare", "ip")
        options = ["--faults", "port-flap", "--jobs", "4"]
        self.assertIn("4 at a time", self.explore(self.TCP, *options, status=0, launcher=self.alone()).stderr)
        self.assertNotIn("not reached", self.verdicts().values())
        launcher = self.alone("echo 0 >/proc/sys/user/max_net_namespaces;")
        run = self.explore(self.TCP, *options, status=0, launcher=launcher)
        self.assertIn("one at a time, because the job's TCP or UDP ports would clash", run.stderr)
        self.assertNotIn("not reached", self.verdicts().values())

    @staticmethod
    def alone(prelude: str = "") -> tuple[str, ...]:
        return "unshare", "-Urn", "sh", "-c", f'ip link set lo up; {prelude} exec "$@"', "sh"

    def test_a_job_that_shares_a_file_runs_alone(self) -> None:
        script = f"mkdir lock || {{ touch clashed; exit 1; }}; {job()}; "
        script += "[ -e first ] && until [ -e clashed ]; do sleep 0.1; done; touch first; rmdir lock"
        run = self.explore(script, "--faults", "reject", "--jobs", 2, status=0)
        self.assertIn("write the same files", run.stderr)
        self.assertEqual({*self.verdicts().values()}, {"survived"})

    def test_an_interruption_prints_the_table(self) -> None:
        run = self.start(f"{job()} || sleep 600", "--faults", "kill", "--timeout", 600)
        run.wait_output("exploring", PATIENCE)
        run.signal(signal.SIGTERM)
        run.finish(-signal.SIGTERM)
        self.assertRegex(run.stderr, r"(?s)not run.*\nkill .*interrupted")
        self.assertIn("not run", self.verdicts().values())
        self.assert_nothing_is_left()


class OwnProtocols(ExploreTest):
    def test_ipoib_outlasts_a_port_that_flaps(self) -> None:
        require("ping")
        peer = "softband run --ipoib --host n2 -- sleep 600"
        script = f"{peer} & softband run --ipoib -- ping -c 2 -i 0.05 -w 30 n2; s=$?; kill $!; exit $s"
        self.explore(script, "--faults", "port-flap", status=0)
        self.assertIn("survived", self.verdicts().values())

    def test_srp_logs_in_again_after_nbdkit_has_forked(self) -> None:
        require("nbdkit", "nbdinfo")
        self.fabric.write("disk", bytes(4096))
        plugin = staged_build() / "nbdkit-softband-srp-plugin.so"
        script = "softband srp serve --host n2 disk & softband wait n2:5555; "
        script += f"nbdkit -U - {plugin} n2 --run 'nbdinfo --size \"$uri\"'; s=$?; kill $!; exit $s"
        self.explore(script, "--faults", "reject", status=0)
        self.assertEqual(sorted(self.verdicts().values()), ["failed cleanly", "survived"])


class Manual(ExploreTest):
    def test_the_three_steps_pass(self) -> None:
        require("rdma_server", "rdma_client")
        (example,) = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
        run = self.fabric.execute("bash", self.fabric.write("ci.sh", example), timeout=PATIENCE)
        self.assertRegex(run.stderr, r"(?s)0 errors.* in 3 runs.*0 errors.* points, .* suppressed")
        self.assertGreater(len(ElementTree.parse(self.fabric.folder / "explore.xml").findall(".//testcase")), 50)
