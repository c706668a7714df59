"""The soak's workers: for each workload a server on two hosts, and a client of each on two more."""

import mmap
import random
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from rig import Fabric, Process, Word, free_port

WORKLOADS = ("rc", "ud", "sdp", "ipoib", "srp")
CLIENT_HOSTS, SERVER_HOSTS = ("n1", "n3"), ("n2", "n4")
# What runs on the first two is never killed, so that whatever it leaks adds up.
STEADY_HOSTS, MORTAL_HOSTS = ("n1", "n2"), ("n3", "n4")

# These follow worker.h.
EXIT_WRONG_BYTE = 3
PATTERN_SIZE, TALLY_SIZE, DISK_PART_SIZE = 2 << 20, 128 << 10, 2 << 20
COUNTS = struct.Struct("3Q")
HURRY_AT = COUNTS.size
EXTRAS, EXTRAS_AT = struct.Struct("3Q"), HURRY_AT + 8


class Failure(AssertionError):
    """What the soak looks for. Its text starts with the kind."""


class Extras(NamedTuple):
    mapped: int  # bursts after which a region was mapped
    passed: int  # exchanges on a descriptor that was passed
    partner: int  # the process that makes those, or zero


@dataclass(eq=False)
class Worker:
    workload: str
    host: str
    server: "Worker | None"  # None for a server
    address: str  # the server's
    number: int
    tally: mmap.mmap = field(init=False)
    process: Process | None = None  # None from its killing to its restart

    @property
    def job(self) -> str:
        return f"{self.workload}-{'client' if self.server else 'server'}"

    @property
    def name(self) -> str:
        return f"{self.host}-{self.job}" + (f"-of-{self.server.host}" if self.server else "")

    def counts(self) -> tuple[int, ...]:
        """A client's exchanges, checked bytes, and failures that it rode out."""
        return COUNTS.unpack_from(self.tally)

    def extras(self) -> Extras:
        return Extras(*EXTRAS.unpack_from(self.tally, EXTRAS_AT))

    def kill(self) -> None:
        if self.process:
            self.process.kill()
        self.process = None


class Crew:
    def __init__(self, fabric: Fabric, workloads: tuple[str, ...], seed: int) -> None:
        self.fabric = fabric
        self.random = random.Random(seed)
        self.workers: list[Worker] = []
        pattern = self.random.randbytes(PATTERN_SIZE)
        for host in STEADY_HOSTS + MORTAL_HOSTS:
            fabric.write(f"{host}.pattern", pattern)
        for workload in workloads:
            for host in SERVER_HOSTS:
                self._hire_team(workload, host)
        self.clients = [worker for worker in self.workers if worker.server]

    def _hire_team(self, workload: str, host: str) -> None:
        server = self._hire(Worker(workload, host, None, host, free_port()))
        for part, client_host in enumerate(CLIENT_HOSTS):
            client = Worker(workload, client_host, server, host, server.number)
            if workload == "srp":
                # With one ID for good, each login ends what the last one left under way.
                assert server.process
                target = server.process.wait_output("^id_ext.*\n")[0].strip()
                client.address = f"{target},initiator_ext={SERVER_HOSTS.index(host) + 1:016x}"
                client.number = part
            self._hire(client)

    def _hire(self, worker: Worker) -> Worker:
        with self.fabric.write(f"{worker.name}.tally", bytes(TALLY_SIZE)).open("r+b") as file:
            worker.tally = mmap.mmap(file.fileno(), TALLY_SIZE)
        if worker.job == "srp-server":
            self.fabric.write(f"{worker.host}.disk", bytes(DISK_PART_SIZE * len(CLIENT_HOSTS)))
        self.workers.append(worker)
        self.start(worker)
        return worker

    def start(self, worker: Worker) -> None:
        host, seed = worker.host, self.random.getrandbits(63)
        words: list[Word] = ["srp", "serve", "--host", host, f"{host}.disk"]
        if worker.job != "srp-server":
            words = ["run", "--host", host, *(["--ipoib"] if worker.workload == "ipoib" else [])]
            words += ["--", "soak_worker", worker.job, worker.address, worker.number, seed]
            words += [f"{host}.pattern", f"{worker.name}.tally"]
        by_inbox = host in MORTAL_HOSTS and seed % 3 == 0
        launcher = ["no_cross_memory"] if by_inbox else []
        worker.process = self.fabric.start("softband", *words, launcher=launcher)

    def revive(self) -> None:
        for worker in self.workers:
            if not worker.process:
                self.start(worker)

    def hurry(self, workers: list[Worker]) -> None:
        """These workers' traffic goes without pauses, and the rest with them."""
        for client in self.clients:
            client.tally[HURRY_AT] = client in workers or client.server in workers

    def check(self) -> None:
        """No worker ends by itself."""
        for worker in self.workers:
            if worker.process and (status := worker.process.returncode) is not None:
                kind = "wrong byte" if status == EXIT_WRONG_BYTE else "death"
                raise Failure(f"{kind}: {worker.name}\n{worker.process.describe()}")
