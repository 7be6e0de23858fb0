#!/usr/bin/python3
"""Runs the project's tests in an emulated Debian guest, for what this machine may lack:
cgroup v2, systemd, AppArmor, SELinux, CRIU, and Debian's kernels 6.1 and 6.12.

  conformance/lane.py                                 everything, on both kernels
  conformance/lane.py --kernel 6.12 --part 1/2        every second test, to share among cores
  conformance/lane.py -- tests/integration -k cgroup  pytest with these arguments
  conformance/lane.py --shell 'uname -a'              a shell command

The guest has no network, sees the project read-only, and forgets every change.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(PROJECT))

from conformance.support import images, parts  # noqa: E402

KERNELS = ["6.12", "6.1"]
# A plain CPU is the quickest to emulate. With svm and npt the guest can load kvm_amd.
CPU = "qemu64,+svm,+npt,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand"
# QEMU translates a program anew for each address that it is loaded at, and `rep movs` by the byte.
QUICK_BOOT = ("norandmaps clearcpuid=rep_good init_on_alloc=0 preempt=none mitigations=off"
              " cryptomgr.notests")
PYTEST = ("python3 -m pytest -p no:cacheprovider -p conformance.support.early_failures"
          " -p conformance.support.parts -q -rfEs --tb=short --durations=10")
# systemd enables only the cgroup v2 controllers that it uses, and tests leave the root alone.
ENABLE_CONTROLLERS = ("(cd /sys/fs/cgroup; test ! -e cgroup.controllers ||"
                      " sed 's/[^ ]\\+/+&/g' cgroup.controllers > cgroup.subtree_control)\n")
# Each is the arguments of one pytest session.
EVERYTHING = ["tests/integration", "tests/integration --shared-host -m systemd", "conformance"]
SHORT = ["tests/integration/test_lifecycle.py",
         "conformance/test_podman.py -k 'our_runtime or systemd or update'"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernel", action="append", choices=KERNELS,
                        help="may be repeated (default: 6.12, or both for everything)")
    parser.add_argument("--selinux", action="store_true",
                        help="boot with SELinux, permissive, in place of AppArmor")
    parser.add_argument("--hybrid", action="store_true",
                        help="boot with cgroup v1 controllers in place of cgroup v2")
    parser.add_argument("--short", action="store_true", help="only the part that CI runs")
    parser.add_argument("--part", type=parts.parse, default=(1, 1), metavar="K/N",
                        help="only the Kth of N parts of the tests")
    parser.add_argument("--shell", metavar="COMMAND", help="run this in place of pytest")
    parser.add_argument("--show", action="append", default=[], type=Path, metavar="DIR",
                        help="a further folder for the guest to see, read-only")
    parser.add_argument("--timeout", type=int, default=7200, metavar="SECONDS", help="per boot")
    parser.add_argument("pytest", nargs="*", help="pytest's arguments, after --")
    return parser.parse_args()


def qemu_command(image: Path, kernel: str, selinux: bool, hybrid: bool, share: Path,
                 shown: list[Path]) -> list[str]:
    def escaped(path: Path) -> str:
        return str(path).replace(",", ",,")

    virtfs = "local,security_model=none,multidevs=remap"
    options = f"console=ttyS0 quiet panic=-1 {QUICK_BOOT}"
    if hybrid:
        options += " systemd.unified_cgroup_hierarchy=0"
    command = [
        "qemu-system-x86_64", "-accel", "tcg", "-cpu", CPU, "-m", "3072",
        "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
        "-serial", f"file:{share}/.job/console", "-device", "virtio-rng-pci",
        "-kernel", f"{image}/vmlinuz-{kernel}", "-initrd", f"{image}/initrd-{kernel}",
        "-append", options + (" security=selinux" if selinux else ""),
        "-drive", f"file={escaped(image)}/root.img,format=raw,if=virtio,snapshot=on",
        "-virtfs", f"{virtfs},mount_tag=share,path={escaped(share)}"]
    for index, folder in enumerate(shown):
        command += ["-virtfs", f"{virtfs},mount_tag=ro{index},readonly=on,path={escaped(folder)}"]
    return command


def boot(options: argparse.Namespace, kernel: str, selinux: bool, command: str) -> int:
    """Runs `command` as root in the project's folder, and returns its status."""
    image = images.build("guest")
    runtime = Path(os.environ.get("STOCKADE") or PROJECT / "build/bin/stockade").absolute()
    shown = [PROJECT, images.cache_dir(), *(folder.resolve() for folder in options.show)]
    if not runtime.is_relative_to(PROJECT) and not runtime.is_relative_to("/usr"):
        shown.append(runtime.parent.parent)
    environment = {"STOCKADE": runtime, "STOCKADE_LANE": kernel, "PYTHONDONTWRITEBYTECODE": 1,
                   "STOCKADE_TEST_PATIENCE": 300, "XDG_CACHE_HOME": images.cache_dir().parent,
                   parts.VARIABLE: "{}/{}".format(*options.part),
                   "STOCKADE_EXPECTED_SKIPS": os.environ.get("STOCKADE_EXPECTED_SKIPS", "")}
    print(f"== Linux {kernel} with {'SELinux' if selinux else 'AppArmor'}", flush=True)
    with tempfile.TemporaryDirectory(prefix="stockade-lane-") as share:
        job = Path(share) / ".job"
        job.mkdir()
        (job / "out").touch()
        (job / "console").touch()
        (job / "ro").write_text("".join(f"ro{i} {folder}\n" for i, folder in enumerate(shown)))
        (job / "script").write_text(
            "".join(f"export {k}={shlex.quote(str(v))}\n" for k, v in environment.items())
            + ENABLE_CONTROLLERS
            # The project may lie in /root, and the rootless tests must reach it.
            + f"chmod o+x /root; cd {shlex.quote(str(PROJECT))} || exit\n{command}\n")
        # TMPDIR is where QEMU keeps the disk's changes.
        qemu = subprocess.Popen(["timeout", "--foreground", str(options.timeout),
                                 *qemu_command(image, kernel, selinux, options.hybrid,
                                               Path(share), shown)],
                                stdin=subprocess.DEVNULL, env={**os.environ, "TMPDIR": str(job)})
        with subprocess.Popen(["tail", "-n+1", "-f", f"--pid={qemu.pid}", job / "out"]):
            try:
                qemu.wait()
            finally:
                qemu.terminate()
                qemu.wait()
        if (job / "rc").exists():
            return int((job / "rc").read_text())
        console = (job / "console").read_text(errors="replace")
        print(f"the guest did not finish; its console ends:\n{console[-4000:]}", file=sys.stderr)
        return 125


def sessions(arguments: list[str]) -> str:
    return "".join(["status=0\n", *(f"{PYTEST} {each} || status=1\n" for each in arguments),
                    "exit $status"])


def main() -> int:
    options = parse_arguments()
    if os.geteuid() != 0 and not images.is_built("guest"):
        sys.exit("building the guest's image needs root")
    if options.shell or options.pytest or options.short:
        command = options.shell or sessions(SHORT if options.short
                                            else [shlex.join(options.pytest)])
        boots = [(kernel, options.selinux, command) for kernel in options.kernel or KERNELS[:1]]
    else:
        for name in "debian", "release", "systemd":
            images.build(name)
        kernels = options.kernel or KERNELS
        boots = [(kernel, options.selinux, sessions(EVERYTHING)) for kernel in kernels]
        if not options.selinux:
            boots.append((kernels[0], True, sessions(["tests/integration -k selinux"])))
    return max([boot(options, *each) for each in boots])


if __name__ == "__main__":
    sys.exit(main())
