"""A private fabric and the processes on it, for the tests and the benchmarks.

Programs run from a copy of the build in a temporary directory, which is first on their PATH: name
`softband`, or anything from tests/programs or bench, without a path. Under root they run as
`nobody`, who may be unable to read the checkout; Fabric.write and Fabric.copy give them files.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import pwd
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SOFTBAND_BUILD", ROOT / "build")).resolve()
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TIMEOUT = 30.0  # seconds; only a failing test ever waits this long

Word = str | int | Path
T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str, timeout: float = TIMEOUT) -> T:
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


def free_port() -> int:
    """A TCP port that nothing on this machine uses."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def tcp_listens(port: int) -> bool:
    """Looks without connecting, since most servers here accept only once."""
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    listener = re.compile(rf":{port:04X} 0+:0000 0A ")
    return any(listener.search(table.read_text()) for table in tables)


@functools.cache
def staged_build(build: Path = BUILD) -> Path:
    """A copy of the build that every user can read, and that a rebuild leaves alone."""
    stage = Path(tempfile.mkdtemp(prefix="softband-build-"))
    atexit.register(shutil.rmtree, stage)
    stage.chmod(0o755)
    patterns = ("softband", "softband-seccomp", "*.so", "*.so.0", "demo*", "programs/*")
    for file in [file for pattern in patterns for file in build.glob(pattern)]:
        shutil.copyfile(file, stage / file.name)
        (stage / file.name).chmod(0o755)
    return stage


def is_installed(program: str) -> bool:
    return shutil.which(program, path=SYSTEM_PATH) is not None


class Process:
    """A program in its own process group. Its output goes to files, so it never blocks."""

    def __init__(self, argv: Sequence[Word], log: Path, **options: Any) -> None:
        self.argv = [str(word) for word in argv]
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        options.setdefault("stdin", subprocess.DEVNULL)
        with self._stdout.open("wb") as out, self._stderr.open("wb") as err:
            self.popen = subprocess.Popen(
                self.argv, stdout=out, stderr=err, start_new_session=True, **options
            )
        self.pid = self.popen.pid

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def returncode(self) -> int | None:
        """None while it runs; minus the number of a signal that ended it."""
        return self.popen.poll()

    def describe(self) -> str:
        state = "still running" if self.returncode is None else f"status {self.returncode}"
        tail = [f"    {line[:300]}" for line in self.output.splitlines()[-30:]]
        return "\n".join([f"$ {shlex.join(self.argv)}  ({state})", *tail])

    def finish(self, status: int | None = 0, timeout: float = TIMEOUT) -> Process:
        """Waits for the end, which must come with `status` unless that is None."""
        if self.returncode is None:
            pidfd = os.pidfd_open(self.pid)
            ended = select.select([pidfd], [], [], timeout)[0]
            os.close(pidfd)
            if not ended:
                raise AssertionError(f"no end after {timeout:g} s:\n{self.describe()}")
        if status not in (self.popen.wait(), None) and not self._lost_rping_race():
            raise AssertionError(f"expected status {status}:\n{self.describe()}")
        return self

    def _lost_rping_race(self) -> bool:
        """Having done all its work, rping closes a channel that its other thread still reads."""
        return (
            "rping" in self.argv
            and self.returncode == 255
            and self.stderr.endswith("rdma_get_cm_event: Bad file descriptor\n")
        )

    def wait_for(self, condition: Callable[[], T], what: str, timeout: float = TIMEOUT) -> T:
        """Like wait_until, but gives up as soon as this process has ended."""

        def check() -> T:
            ended = self.returncode is not None
            if not (result := condition()) and ended:
                raise AssertionError(f"ended before {what}:\n{self.describe()}")
            return result

        return wait_until(check, what, timeout)

    def wait_output(self, pattern: str, timeout: float = TIMEOUT) -> re.Match[str]:
        """Waits for a regular expression. A program that buffers needs `stdbuf -oL`."""
        match = self.wait_for(
            lambda: re.search(pattern, self.output, re.MULTILINE), f"output {pattern!r}", timeout
        )
        assert match
        return match

    def wait_tcp(self, port: int) -> None:
        """Waits until it listens on a TCP port, as for the side channel of perftest."""
        self.wait_for(lambda: tcp_listens(port), f"a listener on TCP port {port}")

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def stop(self) -> None:
        """SIGSTOP. Returns when every thread has stopped, and fails if the program has ended."""

        def has_stopped() -> bool:
            threads = [_proc_words(self.pid, f"task/{tid}/stat")[0] for tid in _threads(self.pid)]
            return {stat.rpartition(b") ")[2][:1] for stat in threads} == {b"T"}

        self.signal(signal.SIGSTOP)
        self.wait_for(has_stopped, "every thread to stop")

    def kill(self) -> None:
        """kill -9 for the program and its children. Returns when it has gone."""
        if self.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()


def strike_counts(listing: Process) -> list[int]:
    """How often each rule has struck, by the output of `softband fault list`."""
    return [int(count) for count in re.findall(r"# struck (\d+)", listing.stdout)]


class Fabric:
    """A fabric of its own, down until `up` or `run_on`. `close` ends all that was started.

    The options of every method that starts a program are `env` (added to the environment; None
    removes a variable), `launcher` (words before the command) and those of subprocess.Popen.
    Those that also wait take `status` (expected; None for any) and `timeout`.
    """

    def __init__(self, ordinary_user: bool = True) -> None:
        self.user = pwd.getpwnam("nobody") if ordinary_user and os.geteuid() == 0 else None
        self.processes: list[Process] = []
        # Words before every command, such as linux_4_18.
        self.system = os.environ.get("SOFTBAND_TEST_SYSTEM", "").split()
        self.folder = self._make_directory(None)  # the programs' working directory
        self.softband_dir = self._make_directory("/dev/shm")
        self._logs = Path(tempfile.mkdtemp(prefix="softband-logs-"))
        self.env = {
            "PATH": f"{staged_build()}:{SYSTEM_PATH}",
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "SOFTBAND_DIR": str(self.softband_dir),
        }

    def _make_directory(self, parent: str | None) -> Path:
        return self._give(Path(tempfile.mkdtemp(prefix="softband-test-", dir=parent)))

    def _give(self, path: Path) -> Path:
        if self.user:
            os.chown(path, self.user.pw_uid, self.user.pw_gid)
        return path

    def write(self, name: str | Path, content: str | bytes) -> Path:
        """Makes a file; in the working directory, unless the name is absolute."""
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self._give(path)

    def copy(self, source: Path) -> Path:
        return self.write(source.name, source.read_bytes())

    def start(
        self,
        *argv: Word,
        env: Mapping[str, str | None] | None = None,
        launcher: Sequence[Word] = (),
        **options: Any,
    ) -> Process:
        """Starts any program, outside the fabric but with its environment."""
        merged = [*self.env.items(), *(env or {}).items()]
        variables = {name: value for name, value in dict(merged).items() if value is not None}
        options = {"cwd": self.folder, "env": variables, **options}
        if self.user:
            identity = {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": []}
            options = {**identity, **options}
        log = self._logs / str(len(self.processes))
        self.processes.append(Process([*self.system, *launcher, *argv], log, **options))
        return self.processes[-1]

    def execute(
        self, *argv: Word, status: int | None = 0, timeout: float = TIMEOUT, **options: Any
    ) -> Process:
        """`start`, and wait for the end."""
        return self.start(*argv, **options).finish(status, timeout)

    def softband(self, *words: Word, **options: Any) -> Process:
        return self.execute("softband", *words, **options)

    def start_on(self, host: str, *argv: Word, **options: Any) -> Process:
        return self.start("softband", "run", "--host", host, "--", *argv, **options)

    def run_on(self, host: str, *argv: Word, **options: Any) -> Process:
        return self.softband("run", "--host", host, "--", *argv, **options)

    def start_pair(
        self, program: str, *words: Word, hosts: Sequence[str] = ("n1", "n2"), **options: Any
    ) -> tuple[Process, Process]:
        """Starts the client and the server of a program built on tests/programs/common.h."""
        near, far = socket.socketpair()
        with near, far:
            return (
                self.start_on(hosts[0], program, "client", *words, stdin=near, **options),
                self.start_on(hosts[1], program, "server", *words, stdin=far, **options),
            )

    def run_pair(
        self, program: str, *words: Word, timeout: float = TIMEOUT, **options: Any
    ) -> tuple[Process, Process]:
        client, server = self.start_pair(program, *words, **options)
        return client.finish(0, timeout), server.finish(0, timeout)

    def up(self, *words: Word) -> None:
        self.softband("up", *words)

    def set(self, host: str, *assignments: str) -> None:
        self.softband("set", host, *assignments)

    def wait_listener(self, host: str, port: int) -> None:
        """Waits for an RDMA CM listener. For a TCP one, see Process.wait_tcp."""
        self.softband("wait", f"{host}:{port}", "--timeout", int(TIMEOUT), timeout=TIMEOUT + 5)

    def status(self, *host: str) -> Any:
        return json.loads(self.softband("status", *host, "--json").stdout)

    def struck(self) -> list[int]:
        """How often each fault rule has struck."""
        return strike_counts(self.softband("fault", "list"))

    def faults(self) -> Any:
        return json.loads(self.softband("fault", "list", "--json").stdout)["faults"]

    def why(self) -> Any:
        return json.loads(self.softband("why", "--json").stdout)

    def why_text(self) -> str:
        """What `why` tells people, on one line."""
        return " ".join(self.softband("why").stdout.split())

    def capture_start(self, name: str = "capture.pcap") -> Path:
        self.softband("capture", "start", name)
        return self.folder / name

    def capture_stop(self) -> None:
        self.softband("capture", "stop")

    def tshark(self, capture: Path, *fields: str, where: str = "") -> list[tuple[str, ...]]:
        """A row for each packet that passes the display filter `where`; "" for a missing field."""
        columns = [word for field in fields for word in ("-e", field)]
        run = self.execute("tshark", "-n", "-r", capture, "-Y", where, "-T", "fields", *columns)
        return [tuple(line.split("\t")) for line in run.stdout.splitlines()]

    def pids(self) -> list[int]:
        """Every live process that was started here, daemons too: they inherit our SOFTBAND_DIR."""
        mark = f"SOFTBAND_DIR={self.softband_dir}".encode()
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return [pid for pid in pids if mark in _proc_words(pid, "environ")]

    def supervisor_pid(self) -> int:
        (pid,) = [pid for pid in self.pids() if b"supervise" in _proc_words(pid, "cmdline")]
        return pid

    def memory_used(self, pids: Sequence[int]) -> int:
        """Bytes: the fabric's files, and all else that these processes have resident."""
        files = sum(path.stat().st_blocks * 512 for path in self.softband_dir.glob("*/segment"))
        status = b"".join(_proc_words(pid, "status")[0] for pid in pids).decode()
        return files + 1024 * sum(map(int, re.findall(r"Rss(?:Anon|File):\s+(\d+)", status)))

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        wait_until(self._kill_daemons, "the fabric's processes to end")
        for directory in (self.folder, self.softband_dir, self._logs):
            shutil.rmtree(directory, ignore_errors=True)

    def _kill_daemons(self) -> bool:
        pids = self.pids()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids


def _threads(pid: int) -> list[str]:
    return [task.name for task in Path(f"/proc/{pid}/task").glob("*")]


def _proc_words(pid: int, name: str) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes().split(b"\0")
    except OSError:
        return [b""]
