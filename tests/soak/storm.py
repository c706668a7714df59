"""The soak's faults. The seed fixes their order and their targets, but not what they interrupt."""

import contextlib
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable

from crew import MORTAL_HOSTS, STEADY_HOSTS, Crew, Failure, Worker
from rig import Word

HOSTS = STEADY_HOSTS + MORTAL_HOSTS
PACKET_KINDS = ("send", "write", "read", "atomic", "ack", "cm")
# A round's longest pause between faults, in seconds. Only the short one strikes programs as they
# start and reconnect; only the long one lets timers run out.
PACES = (0.01, 0.15)
HURRY_MAX = 0.03
RULES_THAT_MUST_STRIKE = 20

LEAVES, SPINES = ("leaf1", "leaf2"), ("spine1", "spine2")
# Each has the same port number on both leaves. The guest runs nothing, and comes and goes.
SEATS = {name: number for number, name in enumerate((*HOSTS, "guest", *SPINES), 1)}
TRUNKS = [f"{leaf}/{SEATS[spine]}" for leaf in LEAVES for spine in SPINES]
RATES = ("1xSDR", "4xQDR")
REMOVABLE_HOST = "n3"  # no worker looks its name up


def net_file() -> str:
    """Each client has one server on its own leaf, and one across a spine."""
    lines = [f'Hca 1 "{host}"' for host in HOSTS] + [f'Switch 2 "{spine}"' for spine in SPINES]
    for number, (leaf, hosts) in enumerate(zip(LEAVES, (("n1", "n4"), ("n2", "n3"))), 1):
        lines.append(f'Switch {len(SEATS)} "{leaf}"')
        lines += [f'[{SEATS[host]}] "{host}"[1]' for host in hosts]
        lines += [f'[{SEATS[spine]}] "{spine}"[{number}]' for spine in SPINES]
    return "\n".join(lines) + "\n"


class Storm:
    def __init__(self, crew: Crew, seed: int) -> None:
        self.crew, self.fabric = crew, crew.fabric
        self.random = random.Random(f"storm {seed}")
        self.counts: Counter[str] = Counter()
        self.strikes: Counter[str] = Counter()  # packets, by the action of the rule
        self.log: list[str] = []  # of the latest round
        self._pace = max(PACES)
        self._stopped: list[int] = []  # pidfds
        self._starting: set[str] = set()  # hosts that a `run` may be about to power on
        self._has_guest = False
        self._weights: dict[Callable[[], None], int] = {
            self._spoil_packets: 5,
            self._take_port_down: 1,
            self._move_host: 1,
            self._replace_trunk: 1,
            self._degrade_link: 1,
            self._spoil_cable: 1,
            self._crash_switch: 1,
            self._add_or_remove_guest: 1,
            self._replace_host: 1,
            self._cut_power: 1,
            self._kill_worker: 6,
            self._stop_worker: 4,
            self._signal_driver: 2,
            self._stop_supervisor: 1,
            self._restart_workers: 3,
            self._continue_all: 2,
            self._clear: 1,
        }

    def rage(self, faults: int) -> None:
        """Causes that many faults, and then undoes them all."""
        self.log.clear()
        self._starting.clear()
        self._pace = self.random.choice(PACES)
        for cause in self.random.choices([*self._weights], [*self._weights.values()], k=faults):
            cause()
            self._pause()
            self.crew.check()
        self._continue_all()
        self._clear()
        self._restart_workers()

    def check(self) -> None:
        """A narrow rule may meet no packet, but not all of an action's rules."""
        for action, packets in self.strikes.items():
            if not packets and self.counts[action] >= RULES_THAT_MUST_STRIKE:
                raise Failure(f"no fault: {self.counts[action]} rules to {action} struck no packet")
        if not self.strikes.total():
            raise Failure("no fault: no rule struck a packet")

    def _note(self, kind: str, *details: Word) -> None:
        self.counts[kind] += 1
        self.log.append(" ".join(map(str, [kind, *details])))

    def _fault(self, action: str, *words: Word) -> None:
        self._note(action.partition("=")[0], *action.split("=")[1:], *words)
        self.fabric.softband("fault", action, *words)

    def _spoil_packets(self) -> None:
        delay = f"delay={self.random.choice(('200us', '5ms', '80ms'))}"
        action = self.random.choice(("drop", "corrupt", "duplicate", "reorder", delay))
        words: list[Word] = ["--rate", self.random.choice(("1%", "5%", "30%"))]
        for option, values in (("--from", HOSTS), ("--to", HOSTS), ("--match", PACKET_KINDS)):
            if self.random.random() < 0.4:
                words += [option, self.random.choice(values)]
        self._fault(action, *words, "--seed", self.random.getrandbits(31))

    def _take_port_down(self) -> None:
        self._fault("port-down", self.random.choice(HOSTS))

    def _change(self, command: str, *words: Word) -> None:
        self._note(command, *words)
        self.fabric.softband(*command.split(), *words)

    def _seat_of(self, host: str) -> str:
        return f"{self.random.choice(LEAVES)}/{SEATS[host]}"

    def _take_cable_out(self, port: str) -> None:
        self._amid_traffic(self.crew.workers, lambda: self._change("cable remove", port))
        self._pause()

    def _move_host(self) -> None:
        self._take_cable_out(host := self.random.choice(HOSTS))
        self._change("cable add", host, self._seat_of(host))

    def _replace_trunk(self) -> None:
        self._take_cable_out(port := self.random.choice(TRUNKS))
        self._change("cable restore", port)

    def _degrade_link(self) -> None:
        self._fault("degrade", self.random.choice((*HOSTS, *TRUNKS)), self.random.choice(RATES))

    def _spoil_cable(self) -> None:
        port = self.random.choice((*HOSTS, *TRUNKS))
        self._fault("errors", port, "--seed", self.random.getrandbits(31))

    def _crash_switch(self) -> None:
        switch = self.random.choice(LEAVES + SPINES)
        self._note("switch crash", switch)
        crash = ("fault", "crash", switch)
        self._amid_traffic(self.crew.workers, lambda: self.fabric.softband(*crash))

    def _add_or_remove_guest(self) -> None:
        if self._has_guest:
            self._change("host remove", "guest")
        else:
            self._change("host add", "guest", self._seat_of("guest"))
        self._has_guest = not self._has_guest

    def _replace_host(self) -> None:
        host = REMOVABLE_HOST
        if host not in self._starting:
            self._end_host(host, lambda: self._change("host remove", host))
            self._pause()
            self._change("host add", host, self._seat_of(host))

    def _cut_power(self) -> None:
        host = self.random.choice(MORTAL_HOSTS)
        if host not in self._starting:
            self._end_host(host, lambda: self._fault("crash", host))

    def _end_host(self, host: str, strike: Callable[[], object]) -> None:
        workers = [worker for worker in self.crew.workers if worker.host == host]
        self._amid_traffic(workers, strike)
        for worker in workers:
            if worker.process and worker.process.finish(None).returncode != -signal.SIGKILL:
                self.crew.check()
            worker.process = None

    def _clear(self) -> None:
        self.log.append("clear")
        for fault in self.fabric.faults():
            if "struck" in fault:
                self.strikes[fault["action"]] += fault["struck"]
        self.fabric.softband("fault", "clear")

    def _pause(self) -> None:
        time.sleep(self.random.uniform(0, self._pace))

    def _amid_traffic(self, workers: list[Worker], strike: Callable[[], object]) -> None:
        self.crew.hurry(workers)
        time.sleep(min(self._pace, HURRY_MAX) * self.random.uniform(1, 2))
        self.crew.check()
        strike()
        self.crew.hurry([])

    def _kill_worker(self) -> None:
        worker = self.random.choice([w for w in self.crew.workers if w.host in MORTAL_HOSTS])
        if worker.process:
            self._note("kill", worker.name)
            self._amid_traffic([worker], worker.kill)

    def _stop_worker(self) -> None:
        worker = self.random.choice(self.crew.workers)
        if worker.process:
            pid = worker.process.pid
            self._note("stop", worker.name)
            self._amid_traffic([worker], lambda: self._signal(pid, signal.SIGSTOP))

    def _signal_driver(self) -> None:
        host = self.random.choice(HOSTS)
        kills = self.random.random() < 0.7 and host in MORTAL_HOSTS
        users = [w for w in self.crew.workers if (w.workload, w.host) == ("ipoib", host)]

        def strike() -> None:
            for program in self.fabric.status(host)["programs"]:
                if program["name"] == "ipoib":
                    self._note("kill" if kills else "stop", f"{host}-driver")
                    self._signal(program["pid"], signal.SIGKILL if kills else signal.SIGSTOP)

        self._amid_traffic(users, strike)

    def _stop_supervisor(self) -> None:
        """Only for a moment, since every command asks it."""
        pid = self.fabric.status()["supervisor_pid"]
        self._note("stop", "supervisor")
        os.kill(pid, signal.SIGSTOP)
        try:
            self._kill_worker()
            self._pause()
        finally:
            os.kill(pid, signal.SIGCONT)

    def _signal(self, pid: int, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._stopped.append(os.pidfd_open(pid))
            signal.pidfd_send_signal(self._stopped[-1], number)

    def _continue_all(self) -> None:
        self.log.append("continue")
        while self._stopped:
            pidfd = self._stopped.pop()
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, signal.SIGCONT)
            os.close(pidfd)

    def _restart_workers(self) -> None:
        self.log.append("restart")
        self._starting |= {worker.host for worker in self.crew.workers if not worker.process}
        self.crew.revive()
