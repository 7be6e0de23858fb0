"""Everyday tools that a hardened container breaks, and the exceptions that the manual gives."""

import shutil

import pytest

from conformance.support.engines import Podman
from conformance.support.shell import run

KEY = "io.stockade.jail"

APT = """
mkdir -p /repo /tmp/hello/DEBIAN /tmp/hello/usr/share; cd /repo
echo done >/tmp/hello/usr/share/hello
printf 'Package: hello\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: none\\n' |
    tee Packages >/tmp/hello/DEBIAN/control
dpkg-deb --build /tmp/hello hello.deb >&2
printf 'Filename: ./hello.deb\\nSize: %s\\nSHA256: %.64s\\n' \\
    "$(wc -c <hello.deb)" "$(sha256sum hello.deb)" >>Packages
rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] copy:/repo ./' >/etc/apt/sources.list
apt-get update >&2; apt-get install -y hello >&2; cat /usr/share/hello
"""
TAR = """
cd /tmp; mkdir tree; echo done >tree/file; tar --owner=7 --group=7 -cf tree.tar tree; rm -r tree
tar -xf tree.tar; test "$(stat -c %u tree/file)" = 7; cat tree/file
"""
STRACE = """
/host/ld-linux* --library-path /host /host/strace -f -e trace=write -o /tmp/calls echo done
grep -q 'write(1, "done' /tmp/calls
"""
ASAN = """
cd /tmp; echo 'int main(void) { return 0; }' >main.c; gcc -fsanitize=address main.c; ./a.out
echo done
"""
JOBS = {
    "apt-get": (APT, "keep=chown keep=dac_override keep=fowner keep=setgid keep=setuid"),
    "tar": (TAR, "keep=chown keep=fowner"),
    "setpriv": ("setpriv --reuid 7 --regid 7 --clear-groups echo done", "keep=setgid keep=setuid"),
    "strace": (STRACE, "allow=ptrace"),
    "asan": (ASAN, "allow=ptrace"),
}


def strace_volumes() -> list[str]:
    """The host's strace and its libraries, at /host."""
    program = shutil.which("strace") or "strace"
    files = [program, *(word for word in run("ldd", program).stdout.split() if word[0] == "/")]
    return [f"--volume={file}:/host/{file.rsplit('/')[-1]}:ro" for file in files]


@pytest.mark.parametrize("job", JOBS)
def test_a_tool_works_only_with_its_exceptions(podman: Podman, debian_image: str, job: str) -> None:
    script, exceptions = JOBS[job]
    words = [*(strace_volumes() if job == "strace" else []), debian_image, "sh", "-ec", script]
    assert podman.run(f"--annotation={KEY}=hardened", *words, check=False).returncode != 0
    assert podman.run(f"--annotation={KEY}=hardened {exceptions}", *words).stdout == "done\n"
