"""Checks the layers, the format, clang-tidy's findings and the Python types. Run by `make lint`."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("SOFTBAND_BUILD", ROOT / "build"))
LAYERS = (ROOT / "src/layers.txt").read_text().split()
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def files(pattern: str, *folders: str) -> list[Path]:
    return sorted(path for folder in folders for path in (ROOT / folder).rglob(pattern))


def layer_problems(path: Path) -> list[str]:
    name = path.relative_to(ROOT)
    layer = name.parts[1]
    if layer not in LAYERS:
        return [f"{name}: {layer} is not in src/layers.txt"]
    above = LAYERS[LAYERS.index(layer) + 1 :]
    problems = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            parts = match[2].split("/")
            if parts[0] in above or ".." in parts:
                problems.append(f"{name}:{number}: {layer} may not include {match[2]}")
    return problems


def complaint(command: list[str | Path]) -> str:
    """Empty if the command is content."""
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return f"{run.stdout}{run.stderr}{command[0]} failed" if run.returncode else ""


def tidy_commands() -> list[list[str | Path]]:
    """Each file once, with the flags of the first build that has it."""
    builds: dict[str, Path] = {}
    for build in (BUILD, BUILD / "unit", BUILD / "fuzz"):
        for entry in json.loads((build / "compile_commands.json").read_text()):
            builds.setdefault(entry["file"], build)
    return [["clang-tidy", "--quiet", "-p", build, file] for file, build in builds.items()]


def main() -> int:
    c_files = files("*.[ch]", "src", "tests", "bench")
    commands: list[list[str | Path]] = [
        ["clang-format", "--dry-run", "--Werror", *c_files],
        ["mypy", "--cache-dir", BUILD / "mypy"],
        *tidy_commands(),
    ]
    problems = [problem for path in files("*.[ch]", "src") for problem in layer_problems(path)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems += filter(None, pool.map(complaint, commands))
    print("\n".join(problems) or f"lint: {len(c_files)} C files are clean")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
