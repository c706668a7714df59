"""What a project's own test job needs: launchers, containers, warnings, and to be left in peace."""

import os
import re
import subprocess

from harness import ROOT, FabricTest, Process, lacking, require
from rig import staged_build

WARNING = "so softband cannot reach it"
SOURCES = {
    "hello.c": '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }\n',
    "Hello.java": """
        import java.nio.file.*;
        class Hello {
            public static void main(String[] words) throws Exception {
                System.out.println(Files.list(Path.of("/etc")).count());
                System.out.println(java.net.InetAddress.getByName("localhost"));
                System.exit(new ProcessBuilder("cat", "hello.c").inheritIO().start().waitFor());
            }
        }""",
    "hello.py": """
import glob, os, socket, subprocess, threading
near, far = socket.socketpair()
near.sendmsg([b"a", b"b"])
print(far.recv(9), os.uname().release, threading.active_count(), near.fileno())
print(len(os.listdir("/proc/self/task")), sorted(glob.glob("/dev/nul*")), os.getcwd())
print(subprocess.run(["true"], env={}), sum(len(files) for _, _, files in os.walk("/etc")))
""",
    "hello.sh": """
        mkdir -p tree/infiniband/softband/ib0/counters/deep/er; cd tree/infiniband
        echo mine >softband/rdma_cm; cat softband/rdma_cm ../infiniband/./softband/rdma_cm
        find .. | sort; realpath softband/ib0/..; cd ../..; rm -r tree
        exec 3>&1 9</dev/null; echo $((6 * 7)) >&3; cat missing; ls / /sys/class/net/lo/""",
}


class Rsh(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()

    def test_it_behaves_as_ssh(self) -> None:
        options = ["-x", "-o", "BatchMode=yes", "-p22", "me@n3", "-q"]
        with self.fabric.write("input", "typed\n").open() as typed:
            words = ["hostname;", "cat", "|", "tr a-z A-Z; exit 9"]
            run = self.fabric.softband("rsh", *options, *words, stdin=typed, status=9)
        self.assertEqual(run.output, "n3\nTYPED\n")

    def test_n_leaves_the_input_alone(self) -> None:
        script = "printf 'n1\\nn2\\n' | while read h; do softband rsh -n $h 'cat; uname -n'; done"
        self.assertEqual(self.fabric.execute("sh", "-c", script).stdout, "n1\nn2\n")

    def test_a_link_named_ssh_and_the_one_word_form(self) -> None:
        (self.fabric.folder / "ssh").symlink_to(staged_build() / "softband")
        run = self.fabric.execute("./ssh", "127.11.0.4", "softband-rsh localhost hostname")
        self.assertEqual(run.stdout, "n4\n")

    def test_a_host_can_look_itself_up_both_ways(self) -> None:
        require("python3")
        ask = "s.getfqdn(), s.gethostbyname(s.gethostname()), *s.getnameinfo(('127.11.0.4', 9999), 0)"
        run = self.fabric.softband("rsh", "n3", f'python3 -c "import socket as s; print({ask})"')
        self.assertEqual(run.stdout, "n3 127.11.0.3 n4 9999\n")

    def test_its_own_failures_are_255(self) -> None:
        self.assertIn("n9", self.fabric.softband("rsh", "n9", "true", status=255).stderr)
        self.fabric.softband("rsh", "-L", "1:n2:1", "n1", "true", status=255)
        self.fabric.softband("rsh", status=255)

    def test_mpirun_starts_ranks_on_four_hosts(self) -> None:
        require("mpirun.openmpi")
        launch = ["--mca", "plm_rsh_agent", "softband rsh", "--host", "n1,n2,n3,n4"]
        rank = "echo $OMPI_COMM_WORLD_RANK $(cat /sys/class/infiniband/*/node_desc)"
        run = self.fabric.run_on("n1", "mpirun.openmpi", *launch, "sh", "-c", rank)
        expected = [f"{rank} n{rank + 1} softband0" for rank in range(4)]
        self.assertEqual(sorted(run.stdout.splitlines()), expected)


class Containers(FabricTest):
    ordinary_user = False

    def contain(self, place: str, script: str) -> Process:
        """Each has its own /dev/shm, and the fabric's directory under a path of its own."""
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        unshare = ["unshare", *user, "--pid", "--net", "--mount", "--ipc", "--fork", "--mount-proc"]
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode:
            lacking("PID, network and mount namespaces")
        prelude = f"""mkdir {place}; mount --bind $SOFTBAND_DIR {place}
            mount -t tmpfs shm /dev/shm; export SOFTBAND_DIR=$PWD/{place}"""
        return self.fabric.start(*unshare, "--kill-child", "sh", "-ec", f"{prelude}; {script}")

    def test_rping_between_two_that_share_only_the_directory(self) -> None:
        require("unshare", "rping")
        ping = "rping -C 5 -S 60000 -V"
        serve = f"softband up; softband run --host n2 -- {ping} -s; until [ -e over ]; do sleep 0.05; done"
        connect = f"softband wait n2:7174; softband run -- {ping} -c -a n2 -v >pings; softband down"
        server, client = self.contain("a", serve), self.contain("b", f"{connect}; touch over")
        client.finish()
        server.finish()
        self.assertIn("rdma-ping-4", (self.fabric.folder / "pings").read_text())


class OutOfReach(FabricTest):
    def warnings(self, *argv: str) -> list[str]:
        stderr = self.fabric.run_on("n1", *argv, status=None).stderr
        return re.findall(f"softband: warning: (.*), {WARNING}", stderr)

    def test_a_static_loader_of_other_programs_is_no_obstacle(self) -> None:
        require("valgrind")
        self.assertEqual(self.warnings("valgrind", "--tool=none", "true"), [])

    def test_a_set_user_id_program(self) -> None:
        require("su", "ibv_devices")
        if "NoNewPrivs:\t1" in self.fabric.execute("cat", "/proc/self/status").stdout:
            self.assertEqual(self.warnings("su", "--help"), [])
            return
        self.assertEqual(self.warnings("su", "--help"), ["su is set-user-ID"])
        self.assertIn("su is set-user-ID", self.warnings("sh", "-c", "su -h ibv_devices; true")[0])

    def test_a_cleared_environment(self) -> None:
        require("ibv_devices")
        for argv in (["env", "-i", "true"], ["sh", "-c", "env -u LD_PRELOAD ibv_devices; true"]):
            (warning,) = self.warnings(*argv)
            self.assertIn("is started without LD_PRELOAD", warning)

    def test_a_scripts_other_programs_draw_no_warning(self) -> None:
        self.assertEqual(self.warnings("sh", "-c", "env -i true; ldconfig -V; su -h; true"), [])

    def test_a_program_that_is_shut_out_is_told_once_it_seeks_a_device(self) -> None:
        require("ibv_devices", "ip")
        shut = 'mkdir -p -m 0 shut; SOFTBAND_DIR=shut "$@"'
        run = self.fabric.run_on("n1", "sh", "-c", shut, "-", "ibv_devices", status=1)
        self.assertIn("serves only the user who started it", run.stderr)
        self.assertEqual(self.fabric.run_on("n1", "sh", "-c", shut, "-", "ip", "link").stderr, "")


class Bystanders(FabricTest):
    def assert_undisturbed(self, *argv: str) -> None:
        require(argv[0])
        self.fabric.up()
        for name, text in SOURCES.items():
            self.fabric.write(name, text)
        bare, attached = self.fabric.execute(*argv), self.fabric.run_on("n1", *argv)
        self.assertTrue(bare.stdout)
        self.assertEqual((attached.stdout, attached.stderr), (bare.stdout, bare.stderr))

    def test_a_shell(self) -> None:
        self.assert_undisturbed("bash", "hello.sh")

    def test_python(self) -> None:
        self.assert_undisturbed("python3", "hello.py")

    def test_java(self) -> None:
        self.assert_undisturbed("java", "-XX:TieredStopAtLevel=1", "Hello.java")

    def test_a_compiler(self) -> None:
        self.assert_undisturbed("sh", "-ec", "gcc -O2 hello.c; ./a.out; sha256sum a.out")

    def test_odd_habits(self) -> None:
        self.fabric.execute("odd_habits")
        self.fabric.run_on("n1", "odd_habits")

    def test_a_fabric_outlives_a_script_that_takes_the_leases_number(self) -> None:
        script = "exec 900>mine; echo taken >&900; exec 900>&-; cat mine /sys/class/net/ib0/type"
        self.assertEqual(self.fabric.run_on("n1", "bash", "-ec", script).stdout, "taken\n32\n")


class FoundByOtherSuites(FabricTest):
    def test_a_search_for_the_inline_limit_is_no_failure(self) -> None:
        require("fi_info")
        self.fabric.run_on("n1", "fi_info", "-p", "verbs")
        self.assertIn("Nothing has failed", self.fabric.softband("why").stdout)
        self.fabric.run_on("n1", "too_much_inline")
        self.assertIn("has a limit on inline data of 1024", self.fabric.why_text())

    def test_a_poll_that_gave_up_the_cpu_reports_what_came_meanwhile(self) -> None:
        self.fabric.run_on("n1", "yielding_poll")


class Manual(FabricTest):
    def test_the_example_passes_but_not_without_traffic(self) -> None:
        require("rping")
        (example,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
        script = self.fabric.write("rdma.sh", example)
        self.assertIn("failed on purpose", self.fabric.softband("run", "--", "sh", script).stdout)
        idle = self.fabric.write("idle.sh", f"rping() {{ kill $!; }}; wait() {{ :; }}\n{example}")
        self.assertEqual(self.fabric.softband("run", "--", "sh", idle, status=1).stdout, "")
