"""Go, static and musl programs, which softband reaches through a seccomp filter."""

import os
import re
import signal
import subprocess
from pathlib import Path

from harness import FabricTest, Process, free_port, lacking, require, wait_until
from rig import Word, staged_build

LID = "/sys/class/infiniband/softband0/ports/1/lid"
READ_LID = ("busybox", "cat", LID)


def is_running(pid: int) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


class Filtered(FabricTest):
    def setUp(self) -> None:
        require("go", "musl-gcc", "busybox")

    def output(self, host: str, *argv: Word) -> str:
        run = self.fabric.run_on(host, *argv)
        self.assertEqual(run.stderr, "")
        return run.stdout

    def servers(self) -> list[int]:
        def is_ours(name: str) -> bool:
            try:
                words = Path(f"/proc/{name}/cmdline").read_bytes().split(b"\0")
            except OSError:
                return False
            return words[1:2] == [b"serve-filtered"] and bytes(self.fabric.softband_dir) in words[2]

        return [int(name) for name in os.listdir("/proc") if name.isdigit() and is_ours(name)]

    def tearDown(self) -> None:
        for process in self.fabric.processes:
            process.kill()
        self.fabric.softband("down", status=None)
        wait_until(lambda: not self.servers(), "the servers to end with their programs")


class WhatTheyFind(Filtered):
    def test_static_and_musl_programs_find_what_a_preloaded_one_does(self) -> None:
        self.fabric.up()
        expected = self.output("n2", "facts_glibc")
        for fact in ("lid: 0x2", "interface: ib0 127.11.0.2", "resolved: n3 127.11.0.3"):
            self.assertIn(fact, expected)
        self.assertEqual(self.output("n2", "facts_musl"), expected)
        self.assertEqual(self.output("n2", "facts_musl_static"), expected)
        self.assertEqual(self.output("n2", "facts_static"), re.sub("resolved:.*\n", "", expected))

    def test_a_go_program(self) -> None:
        expected = "name: n2\ninterface: ib0 4092 20 [127.11.0.2/16]\nn3: [127.11.0.3]\n"
        found = self.fabric.softband("rsh", "n2", "go_facts").stdout
        self.assertEqual(found, f"{expected}description: n2 softband0\n")

    def test_signals_disturb_no_answer(self) -> None:
        self.assertEqual(self.output("n2", "go_facts", "signalled"), "descriptors gained: 0\n")

    def test_nor_where_they_withdraw_calls_as_before_linux_5_19(self) -> None:
        signalled = ("start_by", "interruptible", staged_build() / "go_facts", "signalled")
        self.assertEqual(self.output("n2", *signalled), "descriptors gained: 0\n")

    def test_children_that_end_fail_no_call_of_a_shell(self) -> None:
        tests = "for j in 1 2 3 4; do test -e /usr && test -r /usr && cd /usr/b[i]n || echo $j; done"
        script = f"for i in $(seq 200); do true & {tests}; done; echo end"
        self.assertEqual(self.output("n1", "busybox", "sh", "-c", script), "end\n")
        self.assertEqual(self.output("n1", "go_facts", "exec", "dash", "-c", script), "end\n")

    def test_a_go_program_finds_the_device_by_sysfs_and_moves_data(self) -> None:
        self.fabric.up()
        port = free_port()
        server = self.fabric.start_on("n2", "go_transfer", "serve", port)
        server.wait_tcp(port)
        self.output("n1", "go_transfer", "n2", port)
        self.assertGreaterEqual(int(server.finish().stdout.split(":")[1]), 1 << 20)
        self.assertEqual(self.fabric.why()["failures"], [], "neither has crashed")

    def test_the_status_of_a_go_program_that_has_opened_a_device(self) -> None:
        run = self.fabric.run_on("n1", "go_transfer", "n2", free_port(), status=1)
        self.assertIn("connection refused", run.stderr)


class StockPrograms(Filtered):
    def setUp(self) -> None:
        require("busybox")

    def test_node_exporter_follows_the_fabric_and_outlives_it(self) -> None:
        require("prometheus-node-exporter", "curl", "rping")
        self.fabric.up()
        port = free_port()
        options = ["--collector.disable-defaults", "--collector.infiniband", "--collector.netclass"]
        exporter = self.fabric.start_on(
            "n2", "prometheus-node-exporter", f"--web.listen-address=127.0.0.1:{port}", *options
        )
        exporter.wait_tcp(port)

        def metric(name: str) -> list[float]:
            page = self.fabric.execute("curl", "-sf", f"127.0.0.1:{port}/metrics").stdout
            return [float(value) for value in re.findall(f"^node_{name}.* (.*)$", page, re.MULTILINE)]

        self.assertEqual(metric("infiniband_port_data_received_bytes_total"), [0])
        self.assertEqual(metric('network_mtu_bytes{device="ib0"'), [4092])
        server = self.fabric.start_on("n2", "rping", "-s", "-C", 10, "-S", 10000)
        self.fabric.wait_listener("n2", 7174)
        self.fabric.run_on("n1", "rping", "-c", "-a", "n2", "-C", 10, "-S", 10000)
        server.finish()
        self.assertGreaterEqual(metric("infiniband_port_data_received_bytes_total")[0], 100_000)
        self.fabric.softband("fault", "port-down", "n2")
        self.assertEqual(metric("infiniband_state_id"), [1])
        self.fabric.softband("down")
        self.assertEqual(metric("infiniband_state_id"), [])
        self.assertIn("finds no device, because fabric 'default' is not up", exporter.stderr)
        self.fabric.up()
        self.assertEqual(metric("infiniband_state_id"), [4])

    def test_a_static_shell_in_the_tree_sees_live_values(self) -> None:
        script = """cd /sys/class/infiniband/*/ports/1 && cat state && /bin/pwd -P &&
            softband fault port-down n2 >/dev/null && read -r state <state && echo "$state" """
        lines = self.output("n2", "busybox", "sh", "-c", script).splitlines()
        self.assertEqual((lines[0], lines[2]), ("4: ACTIVE", "1: DOWN"))
        self.assertRegex(lines[1], "^/sys/devices/.*/softband0/ports/1$")

    def test_a_relative_path_from_far_away(self) -> None:
        self.assertEqual(self.output("n2", "env", "-C", "/usr/lib", "busybox", "cat", f"../..{LID}"), "0x2\n")

    def test_the_machines_files_and_names_stay(self) -> None:
        script = "ls /usr /sys/kernel; stat -c %i /usr/bin/env; cat none; nslookup 2>&1 | head -1"
        bare = self.fabric.execute("busybox", "sh", "-c", script)
        attached = self.fabric.run_on("n1", "busybox", "sh", "-c", script)
        self.assertEqual((attached.stdout, attached.stderr), (bare.stdout, bare.stderr))
        hosts = self.output("n1", "busybox", "cat", "/etc/hosts")
        self.assertTrue(hosts.endswith(f"n4\n{Path('/etc/hosts').read_text()}"), hosts)


class WhoStartsThem(Filtered):
    def test_each_of_libcs_ways(self) -> None:
        self.fabric.up()
        expected = self.output("n2", "facts_glibc")
        for way in "execv execvp fexecve execveat posix_spawn posix_spawnp vfork system".split():
            for name in ("facts_musl", "facts_musl_static"):
                with self.subTest(way=way, program=name):
                    program = name if way.endswith("p") else str(staged_build() / name)
                    self.assertEqual(self.output("n2", "start_by", way, program), expected)

    def test_a_script_for_a_static_interpreter(self) -> None:
        self.fabric.write("script", f"#!/bin/busybox sh\nread -r lid <{LID}; echo $lid\n").chmod(0o755)
        self.assertEqual(self.output("n2", "sh", "-c", "./script; ./script"), "0x2\n0x2\n")

    def test_their_children_of_every_kind(self) -> None:
        self.fabric.up()
        expected = self.output("n2", "facts_glibc")
        for parent in ("go_facts", "facts_musl"):
            for child in ("facts_glibc", "facts_musl", "facts_musl_static"):
                with self.subTest(parent=parent, child=child):
                    self.assertEqual(self.output("n2", parent, "exec", child), expected)

    def test_a_preloaded_child_lists_each_interface_once(self) -> None:
        require("ip")
        self.assertEqual(self.output("n1", "go_facts", "exec", "ip", "link").count(": ib0:"), 1)

    def test_a_child_in_a_directory_of_sysfs_or_without_an_environment(self) -> None:
        inside = f"GO_FACTS_DIR={os.path.dirname(LID)}"
        self.assertEqual(self.output("n2", "env", inside, "go_facts", "exec", "cat", "lid"), "0x2\n")
        self.assertEqual(self.output("n2", "busybox", "env", "-i", "/bin/busybox", "cat", LID), "0x2\n")

    def test_a_nested_run_on_another_host_and_another_fabric(self) -> None:
        read = " ".join(READ_LID)
        script = f"""softband run --host n3 -- {read}; {read}
            softband run --private --link ethernet -- {read}; softband rsh n4 busybox hostname"""
        self.assertEqual(self.output("n2", "busybox", "sh", "-c", script), "0x3\n0x2\n0x0\nn4\n")

    def test_other_programs_get_no_filter(self) -> None:
        def filters(status: str) -> str:
            return re.findall("Seccomp_filters:.*", status)[0]

        bare = filters(self.fabric.execute("cat", "/proc/self/status").stdout)
        after = self.output("n1", "sh", "-c", "busybox true; cat /proc/self/status")
        self.assertEqual(filters(after), bare)
        self.assertNotEqual(filters(self.output("n1", "busybox", "cat", "/proc/self/status")), bare)

    def test_gdb_stops_in_a_static_program(self) -> None:
        require("gdb")
        steps = ["-ex", "break main", "-ex", "run", "-ex", "continue"]
        run = self.fabric.run_on("n2", "gdb", "-batch", *steps, "facts_musl_static")
        self.assertRegex(run.stdout, r"(?s)Breakpoint 1, .*/lid: 0x2")

    def test_check_and_explore(self) -> None:
        port = free_port()
        script = f"""softband run --host n2 -- go_transfer serve {port} &
            until grep -q ':{port:04X} 0*:0000 0A' /proc/net/tcp; do sleep 0.02; done
            go_transfer n2 {port} || kill $!; wait $!"""
        run = self.fabric.softband("check", "--expect-traffic", "--", "sh", "-c", script)
        self.assertIn("bytes received", run.stdout)
        self.fabric.softband("explore", "--faults", "port-flap", "--", "sh", "-c", script)


class Lifetime(Filtered):
    def test_a_daemon_is_served_after_its_launcher_and_holds_no_pipe(self) -> None:
        self.fabric.up()
        daemon = f"until [ -e go ]; do sleep 0.02; done; cat {LID} >draft; mv draft lid"
        start = f"busybox setsid busybox sh -c '{daemon}' >/dev/null 2>&1 &"
        self.fabric.write("start", start)
        self.fabric.execute("sh", "-c", "softband run --host n2 -- busybox sh start | cat")
        self.fabric.write("go", "")
        wait_until((self.fabric.folder / "lid").exists, "the daemon's answer")
        self.assertEqual((self.fabric.folder / "lid").read_text(), "0x2\n")

    def test_a_go_program_can_end_after_its_server_was_killed(self) -> None:
        script = "echo ready; read -r _ <go"
        os.mkfifo(self.fabric.folder / "go", 0o644)
        program = self.fabric.start_on("n1", "go_facts", "exec", "sh", "-c", script)
        program.wait_output("ready")
        with open(self.fabric.folder / "go", "w", encoding="ascii"):
            (server,) = self.servers()
            os.kill(server, signal.SIGKILL)
            wait_until(lambda: not is_running(server), "the server to end")
        self.assertNotEqual(program.finish(None).returncode, 0)

    def test_the_jobs_signals_spare_the_server(self) -> None:
        script = f"trap '' TERM INT HUP; kill -TERM 0; kill -INT 0; kill -HUP 0; cat {LID}"
        self.assertEqual(self.output("n2", "setsid", "-w", "busybox", "sh", "-c", script), "0x2\n")


class UnderYama(Filtered):
    """Its setting is shown to softband only, in a mount namespace."""

    ordinary_user = False

    def start(self, scope: int, *argv: Word) -> Process:
        unshare = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), "--mount"]
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode:
            lacking("mount namespaces")
        script = f"""mount -t tmpfs yama /proc/sys/kernel; mkdir /proc/sys/kernel/yama
            echo {scope} >/proc/sys/kernel/yama/ptrace_scope
            exec setpriv --bounding-set -sys_ptrace softband run --host n2 -- "$@" """
        return self.fabric.start(*unshare, "sh", "-ec", script, "-", *argv)

    def test_the_server_is_the_ancestor_and_the_status_comes_through(self) -> None:
        script = f"cat {LID}; cat /proc/$PPID/comm; exit 7"
        self.assertEqual(self.start(1, "busybox", "sh", "-c", script).finish(7).stdout, "0x2\nsoftband\n")
        self.start(1, "busybox", "sh", "-c", "kill -USR1 $$").finish(-signal.SIGUSR1)

    def test_signals_reach_the_program(self) -> None:
        script = "trap 'echo caught' TERM; echo $$; while :; do read -r -t 0.02 </dev/ptmx; done"
        stand_in = self.start(1, "busybox", "sh", "-c", script)
        program = int(stand_in.wait_output(r"(\d+)\n")[1])
        stand_in.signal(signal.SIGTERM)
        stand_in.wait_output("caught")
        stand_in.signal(signal.SIGKILL)
        wait_until(lambda: not is_running(program), "the program to end with its stand-in")

    def test_a_stricter_scope_is_explained(self) -> None:
        self.assertIn("ptrace_scope of 0 or 1", self.start(2, "busybox", "true").finish().stderr)


class OutOfReach(Filtered):
    def assert_told(self, words: str, *argv: Word, status: int = 0) -> None:
        (line,) = re.findall("softband: warning: (.*)", self.fabric.execute(*argv, status=status).stderr)
        self.assertIn(words, line)
        self.assertIn(words, " ".join(self.fabric.why_text().split()))

    def test_a_device_is_refused(self) -> None:
        for device in ("uverbs0", "rdma_cm", "umad0"):
            opening = ("softband", "run", "facts_static", "open", f"/dev/infiniband/{device}")
            self.assert_told(f"facts_static opens /dev/infiniband/{device}", *opening, status=3)

    def test_a_verbs_program_that_one_of_them_starts_without_an_environment(self) -> None:
        self.fabric.up()
        words = "ibv_devices is started without LD_PRELOAD"
        for env in (["env"], ["env", "/usr/bin/env"]):
            self.assert_told(words, "softband", "run", "busybox", *env, "-i", "/usr/bin/ibv_devices")
        self.assertEqual(self.output("n1", "busybox", "env", "/usr/bin/ibv_devices").count("softband0"), 1)

    def test_without_seccomp_a_musl_program_still_starts(self) -> None:
        self.fabric.up()
        musl = ("facts_musl", "open", "/dev/null")
        old = ("setarch", "--uname-2.6", "softband", "run")
        self.assert_told("facts_musl needs seccomp, as Linux has it from 5.9", *old, *musl)
        musl = (str(staged_build() / musl[0]), *musl[1:])
        self.assert_told("is refused here", "softband", "run", "start_by", "refused", *musl)
        self.assert_told("listener already", "softband", "run", "start_by", "listener", *musl)

    def test_a_pid_namespace_that_only_the_children_enter(self) -> None:
        unshare = ("unshare", "--map-current-user", "--pid")
        if self.fabric.execute(*unshare, "true", status=None).returncode:
            lacking("user and PID namespaces")
        self.fabric.up()
        self.assert_told("one PID namespace", "softband", "run", *unshare, "facts_musl", "exec", "true")

    def test_a_low_limit_on_descriptors(self) -> None:
        self.fabric.up()
        self.assert_told("`ulimit -n` below 1024", "softband", "run", "prlimit", "-n512", "facts_static")

    def test_a_script_hears_only_of_programs_that_use_rdma(self) -> None:
        require("prometheus-node-exporter")
        script = "busybox true; prometheus-node-exporter --version; true"
        old = ("setarch", "--uname-2.6", "softband", "run")
        self.assert_told("prometheus-node-exporter needs seccomp", *old, "sh", "-c", script)

    def test_negotiate_has_no_filter(self) -> None:
        run = self.fabric.softband("negotiate", "busybox", "true")
        self.assertIn("busybox does not use the shared glibc", run.stderr)

    def test_a_32_bit_program(self) -> None:
        header = b"\x7fELF\x01".ljust(64, b"\0")
        self.fabric.write("old", header + b"libibverbs.so.1").chmod(0o755)
        self.assert_told("./old is a 32-bit program", "softband", "run", "bash", "-c", "./old; true")
