"""Linux guests with Soft-RoCE, on a bridge in a network namespace of their own.

A boot takes ten seconds, so all tests share two guests, which start when first asked for:

    a, b = lab().guests                         # 192.0.2.2 and 192.0.2.3, MTU 1500
    server = b.start("rping -s -C 1")
    b.wait_listener(7174)
    a.run(f"rping -c -a {b.address} -C 1")
    server.finish()

The bridge `br0` has Lab.ADDRESS; `lab().enter` are the words that put a program beside it.
A guest sees this machine's files, and has the build first on its PATH. Call `lab().reset()` in
setUp: it ends the guests' jobs and restores every MTU.
"""

from __future__ import annotations

import atexit
import functools
import os
import shlex
import subprocess

from harness import ROOT, lacking, require
from rig import SYSTEM_PATH, staged_build

PEER = ROOT / "tests" / "linux" / "linux-peer"
LIFETIME = 3600  # seconds, should the tests die without ending the guests
JOB_TIMEOUT = 60  # seconds for one command: the guest is emulated
END = "@@status "
AGENT = f'echo "{END}0"; while read -r line; do eval "$line" </dev/null; echo "{END}$?"; done'


class Job:
    """A command that runs in a guest's background."""

    def __init__(self, guest: Guest, command: str) -> None:
        self.guest, self.command = guest, command
        limited = f"timeout {JOB_TIMEOUT} bash -c {shlex.quote(command)}"
        self.pid = int(guest.ask(f"(exec {limited} &>/run/job.$BASHPID) & echo $!")[1])

    @property
    def output(self) -> str:
        return self.guest.ask(f"cat /run/job.{self.pid}")[1]

    def finish(self, status: int | None = 0) -> str:
        """Returns the output. The end must come with `status`, unless that is None."""
        found = self.guest.ask(f"wait {self.pid}")[0]
        if status not in (found, None):
            raise AssertionError(f"status {found} from `{self.command}`:\n{self.output}")
        return self.output


class Guest:
    def __init__(self, enter: list[str], tap: str, address: str, cpus: int = 1) -> None:
        self.address = address
        options = ["-i", "-t", str(LIFETIME), "-c", str(cpus)]
        agent = f"PATH={shlex.quote(str(staged_build()))}:$PATH; {AGENT}"
        self._qemu = subprocess.Popen(
            [*enter, str(PEER), *options, tap, f"{address}/24", agent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def hear(self) -> tuple[int, str]:
        assert self._qemu.stdout
        text = ""
        for line in self._qemu.stdout:
            before, end, status = line.partition(END)
            text += before
            if end:
                return int(status), text
        raise AssertionError(f"the guest has stopped:\n{text}")

    def ask(self, line: str) -> tuple[int, str]:
        """The status and output of one line in the guest's own shell. It must not hang."""
        print(line, file=self._qemu.stdin, flush=True)
        return self.hear()

    def start(self, command: str) -> Job:
        return Job(self, command)

    def run(self, command: str, status: int | None = 0) -> str:
        return self.start(command).finish(status)

    def wait_listener(self, port: int) -> None:
        """For an RDMA CM listener."""
        self.run(f"until rdma resource show cm_id | grep -q 'LISTEN.*:{port}'; do sleep 0.1; done")

    def wait_tcp(self, port: int) -> None:
        self.run(f"until grep -q ':{port:04X} 0*:0000 0A' /proc/net/tcp*; do sleep 0.1; done")

    def set_mtu(self, mtu: int) -> None:
        self.ask(f"ip link set eth0 mtu {mtu}")

    def close(self) -> None:
        self._qemu.terminate()
        self._qemu.communicate()


class Lab:
    ADDRESS = "192.0.2.1"

    def __init__(self) -> None:
        require("qemu-system-x86_64", "busybox", "cpio", "rdma", "unshare", "nsenter")
        if subprocess.run([PEER, "-f"], capture_output=True, check=False).returncode:
            lacking("Debian's kernel package, for tests/linux/linux-peer")
        is_root = os.geteuid() == 0
        script = f"""set -e; ip link set lo up; ip link add br0 up type bridge
            for tap in tap0 tap1; do
                ip tuntap add $tap mode tap; ip link set $tap mtu 9000 master br0 up
            done
            ip link set br0 mtu 1500; ip addr add {self.ADDRESS}/24 dev br0; echo ready; exec cat"""
        self._holder = subprocess.Popen(
            ["unshare", "--net", *([] if is_root else ["--map-root-user"]), "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
        )
        atexit.register(self._holder.communicate)
        if not (self._holder.stdout and self._holder.stdout.readline()):
            lacking("a network namespace with a bridge and tap devices")
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--net"]
        self.enter += [] if is_root else ["--user", "--preserve-credentials"]
        self.guests = [Guest(self.enter, f"tap{i}", f"192.0.2.{i + 2}") for i in range(2)]
        for guest in self.guests:
            atexit.register(guest.close)
        for guest in self.guests:
            guest.hear()

    def run(self, *argv: str) -> None:
        """Runs a command beside the bridge, with the right to change the network."""
        subprocess.run([*self.enter, *argv], env={"PATH": SYSTEM_PATH}, check=True)

    def set_mtu(self, mtu: int) -> None:
        self.run("ip", "link", "set", "br0", "mtu", str(mtu))

    def reset(self) -> None:
        self.set_mtu(1500)
        for guest in self.guests:
            guest.ask("kill $(jobs -p) 2>/dev/null; wait; ip link set eth0 mtu 1500")


@functools.cache
def lab() -> Lab:
    return Lab()
