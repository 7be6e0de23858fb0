"""`snapshot push` and `pull` of 1 GiB, beside skopeo copying the same blobs."""

import json
import os
import shutil
import tarfile
from pathlib import Path

from conformance.support import registry as registries
from conformance.support.shell import Word, run
from contrib.bench.harness import Bench, spawn, unique

ROUNDS = 3  # At most.


def measure(bench: Bench) -> None:
    folder = bench.scratch / "registry"
    folder.mkdir()
    with registries.start(folder / "server", 5001) as registry:
        _transfers(bench, registry, folder)
    shutil.rmtree(folder)


def _with_store(bench: Bench, registry: registries.Registry, store: Path) -> list[Word]:
    config = store.with_suffix(".json")
    config.write_text(json.dumps({"snapshots": {"enabled": True, "store": str(store)},
                                  "registries": {"authFile": str(registry.auth_file)}}))
    return [*bench.ours.prefix, "--operator-config", config, "snapshot"]


def _transfers(bench: Bench, registry: registries.Registry, folder: Path) -> None:
    sender = _with_store(bench, registry, folder / "sender")
    receiver = _with_store(bench, registry, folder / "receiver")
    skopeo: list[Word] = ["skopeo", "--insecure-policy", "copy", "-q", "--preserve-digests",
                          "--authfile", registry.auth_file]
    with open("/dev/urandom", "rb") as noise, tarfile.open(folder / "big.tar", "w") as tar:
        for number in range(1024):
            member = tarfile.TarInfo(f"data/{number}")
            member.size = 1 << 20
            tar.addfile(member, noise)
    spawn(*sender, "import", folder / "big.tar", "big")
    (folder / "big.tar").unlink()
    reference = f"{registry.host}/bench/big"
    spawn(*sender, "push", "big", reference)
    spawn(*skopeo, f"docker://{reference}", f"oci:{folder}/layout:big")

    def clear(*paths: Path) -> None:
        for path in paths:
            shutil.rmtree(path, ignore_errors=True)
        os.sync()

    def peak_mib(*words: Word) -> float:
        return int(run("/usr/bin/time", "-f", "%M", *words).stderr.split()[-1]) / 1024

    # skopeo leaves its copy in the page cache, while a pull also waits for the disk.
    def copy_and_flush() -> None:
        spawn(*skopeo, f"docker://{reference}", f"oci:{folder}/copy:big")
        os.sync()

    bench.compare("pull of 1 GiB", {
        "skopeo": lambda: spawn(*skopeo, f"docker://{reference}", f"oci:{folder}/copy:big"),
        "skopeo, then sync": copy_and_flush,
        "stockade": lambda: spawn(*receiver, "pull", reference, "big")},
        min(bench.rounds, ROUNDS), lambda _: clear(folder / "copy", folder / "receiver"))
    clear(folder / "copy", folder / "receiver")
    bench.record("peak memory of the pull", "MiB",
                 {"stockade": peak_mib(*receiver, "pull", reference, "big")})
    clear(folder / "receiver")
    bench.compare("push of 1 GiB", {
        "skopeo": lambda: spawn(*skopeo, f"oci:{folder}/layout:big",
                                f"docker://{registry.host}/{unique('r')}"),
        "stockade": lambda: spawn(*sender, "push", "big", f"{registry.host}/{unique('r')}")},
        min(bench.rounds, ROUNDS), lambda _: clear(registry.folder / "data"))
    bench.record("peak memory of the push", "MiB",
                 {"stockade": peak_mib(*sender, "push", "big", f"{registry.host}/{unique('r')}")})
