"""Policies learned from real jobs, through real engines, replay those jobs and allow no more."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest

from conformance.support.engines import BUSYBOX, SEARCH_PATH, Ctr, Podman
from conformance.support.shell import IN_LANE, Result, run

KEY = "io.stockade.landlock"
UNUSED = ["/etc/shadow", "/job/unused", "/var/lib/dpkg/status"]

FILES = {
    "unused": "a secret\n",
    "main.c": """
#include <math.h>
#include <stdio.h>
int main(int argc, char** argv) { printf("%.0f\\n", sqrt(argc * 1764.0)); }
""",
    "report.py": """
import hashlib, json, socket, sqlite3, subprocess, tempfile
with tempfile.TemporaryDirectory() as folder:
    rows = sqlite3.connect(folder + "/db").execute("select 6 * 7").fetchall()
with socket.create_server(("127.0.0.1", 8000)), socket.create_connection(("127.0.0.1", 8000)):
    hashlib.sha256(open("/job/index.html", "rb").read())
subprocess.run(["echo", json.dumps(rows[0][0])], check=True)
""",
    "index.html": "42\n",
    "nginx.conf": """
user www-data;
pid /run/nginx.pid;
events {}
http { include /etc/nginx/mime.types; server { listen 8080; root /job; } }
""",
}
JOBS = {
    "gcc": "cd /tmp; gcc -O2 -o main /job/main.c -lm; ./main",
    "python": "python3 /job/report.py",
    "nginx": "nginx -c /job/nginx.conf; curl -sS http://127.0.0.1:8080/",
}
# The shell itself tries the files, so that the policy needs no program that the job did not run.
TRY_UNUSED = 'for file; do if (true <"$file") 2>&-; then echo "read $file"; fi; done'

Launch = Callable[[str, str], Result]


@pytest.fixture
def job_files(tmp_path: Path) -> Path:
    folder = tmp_path / "job"
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def check_replay(launch: Launch, suggest: Callable[[], Result], job: str) -> None:
    assert launch("mode=learn", JOBS[job]).stdout == "42\n"
    policy = suggest().stdout.strip()
    print(f"{len(policy.split())} words: {policy}")
    assert len(policy.split()) < 25
    trying = f"set -- {' '.join(UNUSED)}; {TRY_UNUSED}"
    replay = launch(policy, f"{JOBS[job]}; {trying}")
    assert (replay.stdout, replay.stderr) == ("42\n", "")
    assert launch("mode=learn", trying).stdout.count("read") == len(UNUSED)


@pytest.mark.parametrize("job", JOBS)
def test_podman_replays_a_learned_job(podman: Podman, debian_image: str, job_files: Path,
                                      job: str) -> None:
    ids = []

    def launch(policy: str, script: str) -> Result:
        result = podman("run", "--name=job", f"--annotation={KEY}={policy}",
                        f"--volume={job_files}:/job:ro", debian_image, "sh", "-ec", script)
        ids.append(podman.container_id("job"))
        podman("rm", "job")
        return result

    check_replay(launch, lambda: podman.runtime("landlock", "suggest", ids[0][:12]), job)


@pytest.mark.parametrize("job", JOBS)
def test_ctr_replays_a_learned_job(ctr: Ctr, debian: Path, job_files: Path, tmp_path: Path,
                                   job: str) -> None:
    def launch(policy: str, script: str) -> Result:
        root, upper, work = (tmp_path / os.urandom(4).hex() for _ in range(3))
        for folder in root, upper, work:
            folder.mkdir()
        run("mount", "-t", "overlay", "overlay", root, "-o",
            f"lowerdir={debian}/rootfs,upperdir={upper},workdir={work}")
        try:
            return ctr.run(f"--annotation={KEY}={policy}", f"--env=PATH={SEARCH_PATH}", "--mount",
                           f"type=bind,src={job_files},dst=/job,options=rbind:ro", "--rootfs", root,
                           job, "sh", "-ec", script)
        finally:
            run("umount", "--lazy", root)

    check_replay(launch, lambda: ctr.runtime("landlock", "suggest", job), job)


def test_podman_learns_from_an_exec_and_confines_one(any_podman: Podman) -> None:
    def start(name: str, policy: str) -> None:
        any_podman("run", "--detach", f"--name={name}", f"--annotation={KEY}={policy}", BUSYBOX,
                   "sleep", "3600")

    start("learning", "mode=learn")
    hosts = any_podman("exec", "learning", "head", "-c9", "/etc/hosts").stdout
    policy = any_podman.runtime("landlock", "suggest", any_podman.container_id("learning")).stdout
    start("confined", policy.strip())
    assert any_podman("exec", "confined", "head", "-c9", "/etc/hosts").stdout == hosts
    refused = any_podman("exec", "confined", "cat", "/etc/hostname", check=False)
    assert "Permission denied" in refused.stderr


def test_podmans_init_needs_no_rule_and_the_log_names_what_is_denied(any_podman: Podman) -> None:
    policy = f"--annotation={KEY}=rx:/bin rw:/etc/group mode=best-effort log"
    # Writing to /etc/group copies it up, which can change its inode number.
    script = "echo added:x:99: >>/etc/group; tail -n1 /etc/group; cat /etc/passwd"
    result = any_podman("run", "--name=job", "--init", policy, BUSYBOX, "sh", "-c", script,
                        check=False)
    assert result.stdout == "added:x:99:\n"
    assert result.stderr == "cat: can't open '/etc/passwd': Permission denied\n"
    log = any_podman.runtime("landlock", "log", any_podman.container_id("job")[:12]).stdout
    assert [row.split()[1:] for row in log.splitlines()[1:]] == [
        ["cat", "read_file", "/etc/passwd", "ro:/etc/passwd"]]


def test_a_policy_learned_with_podmans_init_replays_with_or_without_it(podman: Podman) -> None:
    podman("run", "--name=job", "--init", f"--annotation={KEY}=mode=learn", BUSYBOX, "true")
    policy = podman.runtime("landlock", "suggest", podman.container_id("job")).stdout.strip()
    assert [word for word in policy.split() if ":/" in word] == ["rx:/bin/busybox"]
    for flags in ["--init"], []:
        assert podman.run(*flags, f"--annotation={KEY}={policy}", BUSYBOX, "true").stderr == ""


def test_podman_shows_a_mistake_as_the_runtime_put_it(podman: Podman) -> None:
    result = podman.run(f"--annotation={KEY}=rx:/bin ro:/ect mode=best-effort", BUSYBOX, "true",
                        check=False)
    assert "did you mean 'ro:/etc'?" in result.stderr
    assert result.returncode == 126


def test_a_rule_on_a_file_of_the_image_survives_its_copy_up(any_podman: Podman) -> None:
    policy = f"--annotation={KEY}=rx:/bin rw:/etc/group mode=best-effort"
    any_podman("run", "--detach", "--name=box", policy, BUSYBOX, "sleep", "3600")
    any_podman("exec", "box", "sh", "-c", "echo added:x:99: >>/etc/group")
    assert any_podman("exec", "box", "tail", "-n1", "/etc/group").stdout == "added:x:99:\n"


def test_the_manuals_first_example(podman: Podman, debian_image: str) -> None:
    policy = "rx:/usr ro:/etc rw:/tmp connect:443" + (" mode=best-effort" if IN_LANE else "")
    result = podman.run("--annotation", f"{KEY}={policy}", debian_image, "sh", "-c",
                        "echo fine >/tmp/a && cat /tmp/a; ls /root", check=False)
    assert result.stdout == "fine\n"
    assert "cannot open directory '/root': Permission denied" in result.stderr
