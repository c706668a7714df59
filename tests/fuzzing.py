"""Runs the fuzz targets. `make fuzz` runs each for a time; tests/run.py makes the short runs."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "fuzz"
BUILD = Path(os.environ.get("SOFTBAND_BUILD", SOURCES.parents[1] / "build")) / "fuzz"
HANG_SECONDS = 60
# Compared values include addresses, and reloading goes by the clock: both differ between runs.
REPEATABLE = ["-seed=1", "-use_cmp=0", "-reload=0"]


@dataclass(frozen=True)
class Outcome:
    passed: bool
    text: str


def names(words: list[str]) -> list[str]:
    found = sorted(path.stem for path in SOURCES.glob("fuzz_*.c"))
    return [name for name in found if any(word in f"fuzz/{name}" for word in words)]


def launch(name: str, arguments: list[str]) -> subprocess.CompletedProcess[str]:
    """A target never takes its fabric down, so that gets a folder which we remove."""
    with tempfile.TemporaryDirectory(prefix="softband-fuzz-", dir="/dev/shm") as scratch:
        return subprocess.run(
            [BUILD / name, *arguments],
            env={**os.environ, "SIM_FOLDER": scratch, "UBSAN_OPTIONS": "print_stacktrace=1"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            check=False,
        )


def execute(name: str, arguments: list[str]) -> Outcome:
    findings = BUILD / "findings"
    findings.mkdir(exist_ok=True)
    dictionary = SOURCES / f"{name}.dict"
    flags = [f"-timeout={HANG_SECONDS}", f"-artifact_prefix={findings}/{name}-"]
    flags += [f"-dict={dictionary}"] if dictionary.exists() else []
    run = launch(name, [*flags, *arguments])
    done = re.search(r"^#(\d+)\s+DONE +cov: (\d+)", run.stderr, re.MULTILINE)
    if run.returncode or not done:
        report = re.sub(r"^(#\d+\t|\tNEW_FUNC).*\n", "", run.stderr, flags=re.MULTILINE)
        return Outcome(False, f"{report[-20000:]}{name}: failed")
    return Outcome(True, f"{name}: {done[1]} inputs reached {done[2]} edges")


def seeds_flag(name: str, folder: Path) -> str:
    """Has the target write its seeds. Listing them fixes their order, as a folder would not."""
    launch(name, [f"--seeds={folder}", "-help=1"])
    kept = SOURCES / "seeds" / name.removeprefix("fuzz_")
    seeds = sorted(folder.iterdir()) + sorted(kept.glob("*"))
    listing = folder / "list"
    listing.write_text(",".join(map(str, seeds)))
    return f"-seed_inputs=@{listing}" if seeds else "-seed_inputs="


def run_from_seeds(name: str, arguments: list[str]) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        return execute(name, [seeds_flag(name, Path(folder)), "-print_funcs=0", *arguments])


def run_short(name: str) -> Outcome:
    """The same inputs every time."""
    return run_from_seeds(name, ["--short", *REPEATABLE])


def run_long(name: str, seconds: int, corpora: Path) -> Outcome:
    """Goes on from what earlier runs have found."""
    corpus = corpora / name
    corpus.mkdir(parents=True, exist_ok=True)
    outcome = run_from_seeds(name, [f"-max_total_time={seconds}", str(corpus)])
    print(outcome.text, flush=True)
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--corpora", type=Path, default=BUILD / "corpus")
    parser.add_argument("words", nargs="*", default=[""], help="parts of the targets' names")
    options = parser.parse_args()
    chosen = names(options.words)
    if not chosen:
        parser.error("no target has such a name")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = pool.map(lambda name: run_long(name, options.seconds, options.corpora), chosen)
        return 0 if all([outcome.passed for outcome in outcomes]) else 1


if __name__ == "__main__":
    sys.exit(main())
