"""Programs from conda-forge, for releases that Debian does not have."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import lacking


@functools.cache
def conda_prefix(*packages: str) -> Path:
    """Installs them where every user can read them, until the tests end."""
    micromamba = shutil.which("micromamba") or lacking(f"micromamba, to fetch {packages[0]}")
    folder = Path(tempfile.mkdtemp(prefix="softband-conda-"))
    atexit.register(shutil.rmtree, folder)
    folder.chmod(0o755)
    command = ["create", "-qy", "-p", str(folder / "env"), "-c", "conda-forge", *packages]
    run = subprocess.run([micromamba, *command], capture_output=True, text=True, check=False)
    if run.returncode:
        lacking(f"conda-forge's {packages[0]}: {run.stderr}")
    return folder / "env"
