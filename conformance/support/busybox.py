"""A root filesystem and an OCI image made from the machine's static busybox."""

import shutil
from pathlib import Path

from conformance.support.shell import run

# Prints "up", waits, and ends with status 42 on SIGTERM.
LOOP = 'trap "exit 42" TERM; echo up; while :; do sleep 1 & wait; done'


def make_rootfs(root: Path) -> Path:
    """Has the users root and app (1000), and /bin/garbage, which is executable but no program."""
    for folder in "bin", "dev", "etc", "proc", "root", "sys", "tmp":
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    shutil.copy("/bin/busybox", root / "bin")
    for applet in set(run("/bin/busybox", "--list").stdout.split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\napp:x:1000:\n")
    (root / "bin/garbage").write_text("not a program\n")
    (root / "bin/garbage").chmod(0o755)
    return root


def make_layer(folder: Path) -> Path:
    layer = folder / "busybox.tar"
    run("tar", "-C", make_rootfs(folder / "busybox"), "-cf", layer, ".")
    return layer


def make_oci_archive(layer: Path, folder: Path) -> Path:
    """An image of that one layer, tagged 1, that runs LOOP."""
    image = f"{folder}:1"
    folder.parent.mkdir(exist_ok=True)
    run("umoci", "init", "--layout", folder)
    run("umoci", "new", "--image", image)
    run("umoci", "raw", "add-layer", "--image", image, layer)
    run("umoci", "config", "--image", image, "--config.env=PATH=/usr/sbin:/usr/bin:/bin",
        "--config.cmd=sh", "--config.cmd=-c", f"--config.cmd={LOOP}")
    archive = folder.with_suffix(".tar")
    run("tar", "-C", folder, "-cf", archive, ".")
    return archive
