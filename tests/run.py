"""Runs the unit tests, short fuzz runs and end-to-end tests, and counts them. See `make test`."""

import argparse
import contextlib
import os
import re
import shlex
import subprocess
import sys
import time
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path

import fuzzing
from meanwhile import Meanwhile

TESTS = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("SOFTBAND_BUILD", TESTS.parent / "build"))
UNIT_SECONDS = 600
SLOWEST_SHOWN = 10
CMOCKA_VERDICTS = {"OK": "passed", "SKIPPED": "skipped"}


def run_unit_program(name: str) -> Counter[str]:
    start = time.monotonic()
    run = subprocess.run(
        ["timeout", str(UNIT_SECONDS), str(BUILD / "unit" / name)],
        cwd=TESTS.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    verdicts = set(re.findall(r"^\[ +(OK|SKIPPED|FAILED) +\] (\D.*)", run.stdout, re.MULTILINE))
    counts = Counter(CMOCKA_VERDICTS.get(verdict, "failed") for verdict, _ in verdicts)
    # A crash, a sanitizer's report and a program that ran nothing all leave no verdict.
    if (run.returncode or not verdicts) and not counts["failed"]:
        counts["failed"] = 1
    details = run.stdout if counts["failed"] or counts["skipped"] else ""
    print(f"{details}{name}: {summary(counts)} in {time.monotonic() - start:.1f} s", flush=True)
    return counts


def run_unit(words: list[str]) -> Counter[str]:
    names = sorted(path.stem for path in TESTS.glob("unit/test_*.c"))
    chosen = [name for name in names if any(word in f"unit/{name}" for word in words)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return sum(pool.map(run_unit_program, chosen), Counter())


def run_fuzz_target(name: str) -> Counter[str]:
    start = time.monotonic()
    outcome = fuzzing.run_short(name)
    print(f"{outcome.text} in {time.monotonic() - start:.1f} s", flush=True)
    return Counter(["passed" if outcome.passed else "failed"])


def run_fuzz(words: list[str]) -> Counter[str]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return sum(pool.map(run_fuzz_target, fuzzing.names(words)), Counter())


class CountingResult(unittest.TextTestResult):
    passed = 0

    def startTestRun(self) -> None:
        self.seconds: dict[str, float] = {}

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self._started = time.monotonic()

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        self.seconds[test.id()] = time.monotonic() - self._started

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed += 1


def run_end_to_end(words: list[str]) -> Counter[str]:
    """One at a time, since most RDMA programs spin on a core."""
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{word}*" for word in words]
    runner = unittest.TextTestRunner(sys.stdout, verbosity=2, resultclass=CountingResult)
    result = runner.run(loader.discover(str(TESTS / "e2e")))
    assert isinstance(result, CountingResult)
    for name, seconds in sorted(result.seconds.items(), key=itemgetter(1))[-SLOWEST_SHOWN:]:
        print(f"among the slowest: {seconds:5.1f} s  {name}", flush=True)
    return Counter(
        passed=result.passed,
        failed=len(result.failures) + len(result.errors) + len(result.unexpectedSuccesses),
        skipped=len(result.skipped) + len(result.expectedFailures),
    )


def summary(counts: Counter[str]) -> str:
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def run_with_meanwhile(words: list[str], command: str) -> Counter[str]:
    """The unit tests and the fuzz targets follow the command, at its priority."""
    rest = shlex.join([sys.executable, __file__, "--no-end-to-end", *words])
    with contextlib.closing(Meanwhile(f"{command} && {rest}")) as meanwhile:
        counts = run_end_to_end(words)
        output = meanwhile.finish()
    totals = re.search(r"^(\d+) passed, (\d+) failed(?:, (\d+) skipped)?\n\Z", output, re.MULTILINE)
    if not totals:
        print(f"{output}`{command}` failed, so the unit tests and the fuzz targets were not run")
        return counts + Counter(failed=1)
    print(output[: totals.start()], end="", flush=True)
    return counts + Counter(dict(zip(("passed", "failed", "skipped"), map(int, totals.groups("0")))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only tests whose names contain one of these")
    parser.add_argument(
        "--meanwhile",
        metavar="COMMAND",
        help="runs at the lowest priority beside the end-to-end tests, and before the others",
    )
    parser.add_argument("--no-end-to-end", action="store_true")
    arguments = parser.parse_args()
    words = arguments.words or [""]
    if arguments.meanwhile:
        counts = run_with_meanwhile(words, arguments.meanwhile)
    else:
        counts = run_unit(words) + run_fuzz(words)
        if not arguments.no_end_to_end:
            counts += run_end_to_end(words)
    if os.environ.get("CI") == "true":
        counts["failed"] += counts.pop("skipped", 0)
    print(summary(counts))
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
