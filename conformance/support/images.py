"""Images that take minutes to build, kept between runs. Removing the cache is always safe."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent / "images"


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stockade"


def location(name: str) -> Path:
    """Where images/NAME.sh puts its result. A changed script gets a new place."""
    recipe = (SCRIPTS / f"{name}.sh").read_bytes() + (SCRIPTS / "common.sh").read_bytes()
    return cache_dir() / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"


def is_built(name: str) -> bool:
    folder = location(name)
    return folder.is_dir() and not folder.with_suffix(".unfinished").exists()


def build(name: str) -> Path:
    """The folder of that image, built first if need be. That takes root and the network."""
    folder = location(name)
    if is_built(name):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_built(name):
            print(f"building the {name} image in {folder}", file=sys.stderr, flush=True)
            # It is built in place, since conda writes its prefix into the files.
            folder.with_suffix(".unfinished").touch()
            shutil.rmtree(folder, ignore_errors=True)
            subprocess.run([SCRIPTS / f"{name}.sh", folder], check=True, stdout=sys.stderr)
            folder.with_suffix(".unfinished").unlink()
    return folder


if __name__ == "__main__":
    for image in sys.argv[1:]:
        print(build(image))
