"""Runs a shell command in the CPU time that the tests leave over."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

LOWEST = 19


class Meanwhile:
    def __init__(self, command: str) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")
        # It waits for the end of its input, so that it starts nothing before it has been lowered.
        self._shell = subprocess.Popen(
            ["sh", "-c", f"read -r _; {command}"],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._set_niceness(LOWEST)
        assert self._shell.stdin
        self._shell.stdin.close()

    def _set_niceness(self, niceness: int) -> None:
        """Linux may share the CPU among sessions first, and each test program has its own."""
        with contextlib.suppress(OSError):
            Path(f"/proc/{self._shell.pid}/autogroup").write_text(str(niceness))
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PGRP, self._shell.pid, niceness)

    def finish(self) -> str:
        """Its output. Its priority comes back, where that is allowed."""
        if self._shell.poll() is None:
            self._set_niceness(0)
        self._shell.wait()
        self._log.seek(0)
        return self._log.read()

    def close(self) -> None:
        """The terminal's Ctrl-C does not reach another session."""
        if self._shell.poll() is None:
            os.killpg(self._shell.pid, signal.SIGTERM)
            self._shell.wait()
        self._log.close()
