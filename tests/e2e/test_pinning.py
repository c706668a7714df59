"""Registered memory is pinned. Each step of pinned_memory checks that its pages did go."""

import re
from itertools import product
from pathlib import Path
from typing import Any

from harness import ROOT, FabricTest, lacking, require
from linux import lab

PROGRAMS = ROOT / "tests/programs"
ALLOCATOR = ["free", "shrink"]
GLIBC = [*ALLOCATOR, "trim", "malloc-trim", "arena", "stack"]
CALLS = ["calls", "sbrk", "shmdt", "still-shared"]


def library(name: str) -> str:
    for path in Path("/usr/lib").glob(f"*/{name}"):
        return str(path)
    lacking(f"the library {name}")


class Pinning(FabricTest):
    def steps(self, *steps: str, **options: Any) -> str:
        return self.fabric.run_on("n1", "pinned_memory", 3, *steps, timeout=90, **options).stdout

    def test_regions_keep_their_pages_as_on_linux(self) -> None:
        steps = [*GLIBC, *CALLS, "unharmed", "truncate", "random"]
        lab().reset()
        linux = lab().guests[0].start(f"pinned_memory 1 {' '.join(steps)} 2>/run/steps")
        self.fabric.up()
        ours = {"whole": self.steps(*steps)}
        ours["by inbox"] = self.steps(*steps, launcher=["no_cross_memory"])
        self.fabric.softband("capture", "start", "/dev/null")
        ours["cut"] = self.steps(*steps)
        theirs = linux.finish().splitlines()
        self.assertGreater(len(theirs), 2000)
        for way, transcript in ours.items():
            self.assertEqual(transcript.splitlines(), theirs, way)

    def test_on_roce(self) -> None:
        self.fabric.up("--link", "ethernet")
        self.steps(*ALLOCATOR, *CALLS)

    def test_while_requests_are_in_flight(self) -> None:
        self.steps("under-fire")
        self.steps("under-fire", launcher=["no_cross_memory"])

    def test_while_another_thread_maps_memory(self) -> None:
        self.steps("moved-among-threads")

    def test_protected_memory_needs_no_proc(self) -> None:
        self.steps("forbid-proc", "still-shared")

    def test_an_on_demand_region_follows_its_address(self) -> None:
        self.steps("on-demand")
        self.assertEqual(self.fabric.why()["failures"], [])

    def test_why_tells_only_of_pages_that_are_gone(self) -> None:
        self.fabric.up()
        self.steps("free", "shmdt")
        failures = self.fabric.why()["failures"]
        self.assertEqual([failure["kind"] for failure in failures], ["stale_region"] * 2)
        self.assertRegex(failures[0]["text"], r"pinned_memory on n1 \(4194304 bytes.* by free,")
        self.assertIn("by shmdt", failures[1]["text"])

    def test_with_jemalloc(self) -> None:
        env = {"LD_PRELOAD": library("libjemalloc.so.2"), "MALLOC_CONF": "dirty_decay_ms:0"}
        self.steps(*ALLOCATOR, env=env)

    def test_with_the_allocators_of_sanitizers(self) -> None:
        for source in ("common.h", "seconds.h", "pinned_memory.h", "pinned_memory.c"):
            self.fabric.copy(PROGRAMS / source)
        no_quarantine = "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"
        env = {"ASAN_OPTIONS": no_quarantine, "TSAN_OPTIONS": "atexit_sleep_ms=0"}
        for compiler, sanitizer in product(("gcc", "clang"), ("address", "thread")):
            with self.subTest(compiler=compiler, sanitizer=sanitizer):
                require(compiler)
                flags = [f"-fsanitize={sanitizer}", "-D_GNU_SOURCE", "-no-pie", "-O1"]
                self.fabric.execute(compiler, *flags, "pinned_memory.c", "-libverbs")
                steps = [*ALLOCATOR, "aligned" if sanitizer == "address" else "reused", "stack"]
                self.fabric.run_on("n1", "./a.out", 3, *steps, env=env, timeout=90)

    def test_under_the_hooks_of_ucx_which_still_hear_of_it(self) -> None:
        library("libucs.so.0")
        # In reloc mode UCX has an allocator of its own, which keeps what is freed.
        modes = {"bistro": [*GLIBC[:-1], *CALLS[:-1]], "reloc": ["calls", "shmdt"]}
        for mode, steps in modes.items():
            with self.subTest(mode):
                words = [word for step in steps for word in (step, "ucx-has-heard")]
                self.steps("ucx", *words, env={"UCX_MEM_MMAP_HOOK_MODE": mode})
                self.steps("hooked-early", *words, env={"UCX_MEM_MMAP_HOOK_MODE": mode})

    def test_only_calls_that_a_disassembler_finds_are_changed_in_libc(self) -> None:
        require("objdump")
        process = self.fabric.start_on("n1", "pinned_memory", 3, "wait")
        process.wait_output("waiting")
        maps = Path(f"/proc/{process.pid}/maps").read_text()
        changed = set()
        for text in re.finditer(r"^(\w+)-(\w+) r-xp (\w+) .* (/\S*/libc\.so\.6)$", maps, re.M):
            start, end, offset = (int(number, 16) for number in text.groups()[:3])
            libc = text[4]
            with open(f"/proc/{process.pid}/mem", "rb") as memory:
                memory.seek(start)
                pairs = zip(memory.read(end - start), Path(libc).read_bytes()[offset:])
            changed |= {offset + i for i, (now, was) in enumerate(pairs) if now != was}
        listing = self.fabric.execute("objdump", "-d", "--no-show-raw-insn", libc, timeout=90)
        names = "munmap|mmap|mmap64|mremap|madvise|mprotect|brk|sbrk|Fork"
        branch = rf"^ *(\w+):\t(?:call|jmp) +\w+ <_*(?:{names})@@[\w.]+>"
        sites = [int(address, 16) for address in re.findall(branch, listing.stdout, re.M)]
        targets = [set(range(site + 1, site + 5)) for site in sites]
        self.assertGreater(len(sites), 20)
        self.assertTrue(all(target & changed for target in targets))
        self.assertLessEqual(changed, set().union(*targets))
