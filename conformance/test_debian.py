"""Real programs of a Debian image, under Podman's default seccomp profile."""

from pathlib import Path

from conformance.support.engines import Podman
from conformance.support.shell import Terminal, run, wait_for

PROGRAM = r"""
#include <pthread.h>
#include <stdio.h>
static void* greet(void* name) { printf("hello, %s\n", (char*)name); return 0; }
int main(void) { pthread_t t; return pthread_create(&t, 0, greet, "thread") || pthread_join(t, 0); }
"""

NGINX = """
pid /tmp/nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path /tmp/a; proxy_temp_path /tmp/b; fastcgi_temp_path /tmp/c;
  uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
  server { listen 8080; root /site; }
}
"""


def test_gcc_builds_a_program_that_runs(podman: Podman, debian_image: str) -> None:
    result = podman.run("-i", debian_image, "sh", "-ec",
                        "gcc -xc -o /tmp/a -; /tmp/a; grep Seccomp: /proc/self/status",
                        input=PROGRAM)
    assert result.stdout == "hello, thread\nSeccomp:\t2\n"


def test_nginx_serves_as_an_ordinary_user(podman: Podman, debian_image: str,
                                          tmp_path: Path) -> None:
    (tmp_path / "nginx.conf").write_text(NGINX)
    (tmp_path / "index.html").write_text("served\n")
    podman("run", "--detach", "--name=web", "--user=www-data", f"--volume={tmp_path}:/site:ro",
           debian_image, "nginx", "-e", "/dev/stderr", "-c", "/site/nginx.conf", "-g",
           "daemon off;")
    address = podman("inspect", "-f", "{{.NetworkSettings.IPAddress}}", "web").stdout.strip()
    fetch = ["curl", "-s", "--noproxy", "*", f"http://{address}:8080/"]
    assert wait_for("the page", lambda: run(*fetch, check=False).stdout) == "served\n"
    assert set(podman("exec", "web", "ps", "-eo", "user=").stdout.split()) == {"www-data"}
    podman("stop", "web")
    assert podman("wait", "web").stdout == "0\n"


def test_bash_has_job_control(podman: Podman, debian_image: str) -> None:
    terminal = Terminal(*podman.prefix, "run", "--rm", "-it", "--env=PS1=ready> ", debian_image,
                        "bash", "--norc")
    terminal.expect("ready> ")
    terminal.type("sed -u s/ping/pong/\n")
    terminal.expect("pong/")
    terminal.type("ping\n")
    terminal.expect("pong")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.expect("ready> ")
    terminal.type("fg\n")
    terminal.expect("pong/")
    terminal.type("ping\n")
    terminal.expect("pong")
    terminal.type("\x03")
    terminal.expect("ready> ")
    terminal.type("exit $?\n")
    assert terminal.finish() == 130
