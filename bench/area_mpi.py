"""Open MPI over UCX on the fabric, beside the same job on UCX's shared memory."""

import time

from rig import Fabric, Process, Word
from rows import Probe, Row, at_least, at_most, number_in

MPIRUN = (
    "mpirun --oversubscribe --bind-to none --mca pml ucx --mca osc ucx --mca btl self"
    " --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"
).split()
# Otherwise UCX spends most of a job clearing huge pages for its pools, as it would on hardware.
SMALL_PAGES = {"UCX_IB_ALLOC": "mmap", "UCX_ALLOC_PRIO": "mmap"}
FABRIC = {"UCX_TLS": "rc_verbs,ud_verbs:aux,self"}
UNMAPPED = FABRIC | {"SOFTBAND_MAPPED_REGIONS": "off"}
SHARED_MEMORY = {"UCX_TLS": "sm,self"}


def job(fabric: Fabric, way: dict[str, str], ranks: int, *command: Word) -> Process:
    launcher = [] if way is SHARED_MEMORY else ["softband", "run", "--"]
    return fabric.execute(
        *launcher, *MPIRUN, "-n", ranks, *command, env=SMALL_PAGES | way, timeout=120
    )


def load(name: str, way: dict[str, str], ranks: int, kind: str) -> Probe:
    return Probe(name, lambda f: number_in(job(f, way, ranks, "mpi_load", kind), r"figure (\S+)"))


def whole_job(name: str, way: dict[str, str]) -> Probe:
    def seconds(fabric: Fabric) -> float:
        start = time.monotonic()
        job(fabric, way, 4, "mpi_load", "allreduce")
        return time.monotonic() - start

    return Probe(name, seconds)


PEER = "UCX shared memory"
EXCHANGE = load("MPI ping-pong, 1 MiB", FABRIC, 2, "exchange")

ROWS = [
    Row(
        load("MPI allreduce, 32 ranks", FABRIC, 32, "allreduce"),
        "us",
        load(PEER, SHARED_MEMORY, 32, "allreduce"),
        at_most(1.3),
    ),
    Row(EXCHANGE, "MiB/s", load(PEER, SHARED_MEMORY, 2, "exchange"), at_least(1)),
    Row(EXCHANGE, "MiB/s", load("no mapped regions", UNMAPPED, 2, "exchange"), at_least(1.2)),
    Row(whole_job("MPI whole job, 4 ranks", FABRIC), "s", whole_job(PEER, SHARED_MEMORY)),
]
