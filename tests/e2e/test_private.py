"""`run --private`: a fabric that nothing else shares, and that leaves nothing behind."""

import json
import os
import signal

from harness import FabricTest, Process, require, wait_until
from rig import Word

PING = """softband run --host n2 -- rping -s -C 3 & softband wait n2:7174
rping -c -a n2 -C 3 -V; wait $!"""
REFUSED = "rping -c -a n2 -p 7001 || true"
NET_FILE = 'Switch 8 "leaf"\n[1] "a"[1]\n[2] "b"[1]\nHca 1 "a"\nHca 1 "b"\n'


class PrivateTest(FabricTest):
    def setUp(self) -> None:
        require("rping")

    def start(self, script: str, *options: Word) -> Process:
        return self.fabric.start("softband", "run", "--private", *options, "sh", "-ec", script)

    def leftovers(self) -> list[object]:
        return [*self.fabric.softband_dir.iterdir(), *self.fabric.pids()]

    def listed(self) -> list[str]:
        report = json.loads(self.fabric.softband("status", "--all", "--json").stdout)
        return [entry["fabric"] for entry in report["fabrics"]]


class Isolation(PrivateTest):
    def test_ctest_runs_eight_tests_on_one_port(self) -> None:
        """Each listens until all do, and has a fault rule that would fail any other."""
        require("ctest")
        self.fabric.write(
            "test.sh",
            """softband run --host n2 -- rping -s -C 3 & softband wait n2:7174
            test -z "$(softband fault list | grep reg_mr)"
            softband fault verb=reg_mr --host n3; touch ready$1
            until [ $(ls ready* | wc -l) = 8 ]; do sleep 0.01; done
            test $(softband fault list | grep -c reg_mr) = 1
            rping -c -a n2 -C 3 -V; wait $!""",
        )
        tests = [f"add_test(t{i} softband run --private -- sh -e test.sh {i})\n" for i in range(8)]
        self.fabric.write("CTestTestfile.cmake", "".join(tests))
        run = self.fabric.execute("ctest", "-j8", "--output-on-failure")
        self.assertIn("0 tests failed out of 8", run.stdout)
        self.assertEqual(self.leftovers(), [])

    def test_the_shared_fabric_is_left_alone_whatever_the_job_calls_its_own(self) -> None:
        self.fabric.up()
        self.fabric.softband("fault", "port-down", "n2")
        self.start(f"{PING}; export SOFTBAND_FABRIC=default; softband up; {PING}").finish()
        self.assertEqual(self.listed(), ["default"])
        self.assertRegex(self.fabric.softband("status").stdout, r"n2 .* DOWN")

    def test_another_terminal_finds_it_by_name(self) -> None:
        job = self.start('softband set n2 cm.mtu=512; echo "in $SOFTBAND_FABRIC"; exec sleep 60')
        name = job.wait_output(r"in (\S+)\n")[1]
        self.assertEqual(self.listed(), [name])
        self.assertRegex(self.fabric.softband("status", "--all").stdout, rf"{name} +4 +0 +with its")
        run = self.fabric.softband("status", "n2", env={"SOFTBAND_FABRIC": name})
        self.assertRegex(run.stdout, r"cm.mtu +512")

    def test_jobs_nest(self) -> None:
        script = f"softband fault port-down n2; softband run --private sh -ec '{PING}'; softband status"
        self.assertRegex(self.start(script).finish().stdout, r"n2 .* DOWN")
        self.assertEqual(self.leftovers(), [])


class Options(PrivateTest):
    def test_they_describe_the_fabric(self) -> None:
        net = self.fabric.write("net", NET_FILE)
        script = "echo $SOFTBAND_HOST; cat /sys/class/infiniband/*/ports/1/link_layer"
        job = self.start(script, "--topology", net, "--link", "ethernet", "--host", "b")
        self.assertEqual(job.finish().stdout.split(), ["b", "Ethernet"])

    def test_mistakes_leave_nothing(self) -> None:
        for words, status, hint in (
            ("--link ethernet true", 125, "add --private"),
            ("--private --sm some true", 125, "builtin or none"),
            ("--private --topology missing true", 125, "missing"),
            ("--private --partitions missing true", 125, "missing"),
            ("--private --host n9 true", 125, "n9"),
            ("--private no-such-program", 127, "cannot run"),
        ):
            with self.subTest(words):
                self.assertIn(hint, self.fabric.softband("run", *words.split(), status=status).stderr)
                self.assertEqual(self.leftovers(), [])


class OwnFabrics(PrivateTest):
    def test_up_and_down(self) -> None:
        self.fabric.write("net", NET_FILE)
        script = f"""softband up net; softband run --host b true; softband rsh localhost true
            if softband up; then exit 1; fi
            softband down; softband up; {PING}; softband down; softband run --host n4 true"""
        self.assertIn("already up", self.start(script).finish().stderr)
        self.assertEqual(self.leftovers(), [])

    def test_all_are_explained_and_ended(self) -> None:
        script = f"""{REFUSED}; softband down
            export SOFTBAND_DIR=$PWD/gone; softband up; softband fault port-down n3; rm -r gone
            export SOFTBAND_DIR=$PWD/own SOFTBAND_FABRIC=mine; softband up
            softband status --json | grep supervisor_pid; {REFUSED.replace("7001", "7002")}; exit 3"""
        job = self.start(script).finish(3)
        self.assertRegex(job.stderr, r"(?s)'private-\w+':.*7001.*'private-\w+':.*n3.*'mine':.*7002")
        self.assertEqual(list((self.fabric.folder / "own").iterdir()), [])
        self.assertEqual(self.leftovers(), [])


class Ending(PrivateTest):
    def test_why_is_printed_only_after_a_failure(self) -> None:
        self.assertNotIn("7001", self.start(REFUSED).finish().output)
        job = self.start(f"{REFUSED}; exit 7").finish(7)
        self.assertRegex(job.stderr, "what failed on fabric.*\n.*7001")
        self.assertNotIn("7001", job.stdout)
        self.assertEqual(self.leftovers(), [])

    def test_a_failed_job_takes_its_programs_with_it(self) -> None:
        script = "trap '' TERM; softband run --host n2 rping -s & softband wait n2:7174; kill -9 $$"
        self.start(script).finish(-signal.SIGKILL)
        self.assertEqual(self.leftovers(), [])

    def test_children_of_a_successful_command_keep_the_fabric(self) -> None:
        job = self.start(f"mkfifo go; (cat go; {PING}; echo pinged) &").finish()
        self.assertIn("stays up", job.stderr)
        (self.fabric.folder / "go").write_text("")
        wait_until(lambda: not self.leftovers(), "the job's end")
        self.assertIn("pinged", job.stdout)

    def test_signals_reach_the_command(self) -> None:
        job = self.start("trap 'exit 5' TERM; echo in; sleep 60 & wait")
        job.wait_output("in")
        job.signal(signal.SIGTERM)
        job.finish(5)
        self.assertEqual(self.leftovers(), [])

    def start_busy(self) -> Process:
        job = self.start(f"{REFUSED}; setsid rping -s & softband wait n1:7174; echo in; sleep 60")
        job.wait_output("^in")
        return job

    def test_it_leaves_nothing_when_killed(self) -> None:
        for kill in (os.kill, os.killpg):
            kill(self.start_busy().pid, signal.SIGKILL)
            wait_until(lambda: not self.leftovers(), "the clean-up")

    def test_the_next_start_cleans_up_after_its_daemons_were_killed_too(self) -> None:
        self.start_busy()
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in self.fabric.pids():
                os.kill(pid, number)
        wait_until(lambda: not self.fabric.pids(), "the job's processes to end")
        self.assertNotEqual(self.leftovers(), [])
        self.start("true").finish()
        self.assertEqual(self.leftovers(), [])
