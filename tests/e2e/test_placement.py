"""A process keeps its host, and the hosts' names, whatever happens to its environment or user."""

import signal

from harness import FabricTest, require
from rig import Word
from test_other_users import OTHER, TwoUsers

# As MPICH's launcher does: log in to a host, and there start the rank with the launcher's variables.
LAUNCHER = """
import json, os, shlex, sys
if sys.argv[1] == "launch":
    words = [sys.executable, sys.argv[0], "proxy", json.dumps(dict(os.environ)), *sys.argv[2:]]
    os.execvp("softband", ["softband", "rsh", "n2", "exec", shlex.join(words)])
forwarded, how, *rank = json.loads(sys.argv[2]), *sys.argv[3:]
if how == "replace":
    os.execvpe(rank[0], rank, forwarded)
os.environ.update(forwarded)
if how == "merge":
    os.execvp(rank[0], rank)
print(open(rank[0]).read(), end="")
"""
LID = "/sys/class/infiniband/softband0/ports/1/lid"


class ForwardedEnvironment(FabricTest):
    def setUp(self) -> None:
        self.fabric.up()
        self.launch: list[Word] = ["python3", self.fabric.write("launcher.py", LAUNCHER), "launch"]

    def lid(self, host: str) -> str:
        return self.fabric.run_on(host, "cat", LID).stdout.strip()

    def test_ranks_stay_on_their_host_and_scripts_are_told(self) -> None:
        script = f"cat {LID}; echo $SOFTBAND_HOST; hostname; softband run --host n3 cat {LID}"
        for how in ("merge", "replace"):
            for shell in ("sh", "bash"):
                run = self.fabric.run_on("n1", *self.launch, how, shell, "-c", script)
                self.assertEqual(run.stdout.split(), [self.lid("n2"), "n2", "n2", self.lid("n3")])

    def test_so_does_a_process_that_takes_on_the_variables_itself(self) -> None:
        run = self.fabric.run_on("n1", *self.launch, "itself", LID)
        self.assertEqual(run.stdout.strip(), self.lid("n2"))

    def test_a_power_cut_goes_by_the_true_host(self) -> None:
        rank = self.fabric.start_on("n1", *self.launch, "merge", "sh", "-c", "echo in; kill -STOP $$")
        rank.wait_output("in")
        self.fabric.softband("fault", "crash", "n1")
        self.assertIsNone(rank.returncode)
        self.fabric.softband("fault", "crash", "n2")
        rank.finish(-signal.SIGKILL)


LOOK_UP = """import socket as s
print(s.gethostbyname("N3"), s.gethostbyaddr("127.11.0.2")[0])
six = s.getaddrinfo("n4", 1, s.AF_INET6)[0][4]
print(six[0], s.getnameinfo(six, 0)[0])"""
FOUND = ["127.11.0.3", "n2", "fd73:6f66:7462::4", "n4"]


class ChangedUser(TwoUsers):
    def test_names_resolve_in_the_same_program(self) -> None:
        script = f"import os; os.setuid({OTHER})\n{LOOK_UP}"
        run = self.play(f"softband run env -u SOFTBAND_NAMES python3 -c '{script}'")
        self.assertEqual(run.stdout.split(), FOUND)

    def test_and_in_the_next(self) -> None:
        require("python3")
        run = self.play(f"softband run setpriv --reuid={OTHER} python3 -c '{LOOK_UP}'")
        self.assertEqual(run.stdout.split(), FOUND)
