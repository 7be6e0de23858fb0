"""A developer's session in `stockade jail --project -- bash`, as an ordinary user under tmux."""

import base64
import hashlib
import io
import json
import shlex
import tarfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pytest

from conformance.support.shell import IN_LANE, Word, daemon, run, wait_for

pytestmark = pytest.mark.skipif(IN_LANE, reason="the lane has no tmux, compiler or npm")

AS_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
REGISTRY_PORT, PAGE_PORT = 4873, 8123
FILES = {
    ".ssh/id_ed25519": "the-private-key",
    ".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n",
    "src/other/notes": "the-other-project",
    "src/app/hello.c": '#include <stdio.h>\nint main(void) { puts("hello from C"); }\n',
    "src/app/Makefile": "hello: hello.c\n",
    "src/app/index.html": "served from the jail",
    "src/app/package.json": '{"dependencies": {"greet": "1.0.0"}}',
    "src/app/pool.py": "import multiprocessing\n"
                       "print('sum', sum(multiprocessing.Pool(2).map(abs, [-40, 2])))\n",
}


class Tmux:
    def __init__(self, home: Path, path: str) -> None:
        self.words: list[Word] = [*AS_USER, "tmux", "-S", home / "tmux"]
        self.env = {"HOME": str(home), "PATH": path, "SHELL": "/bin/bash", "LANG": "C.UTF-8",
                    "CLOUD_TOKEN": "the-callers-token"}
        self.serial = 0
        self("new-session", "-d", "-x", 120, "-y", 40, "-c", home / "src/app", "bash --norc")

    def __call__(self, *words: Word) -> str:
        return run(*self.words, *words, env=self.env, cwd="/").stdout

    def await_text(self, text: str) -> str:
        wait_for(f"{text!r} on the screen", lambda: text in self("capture-pane", "-pJ"))
        return self("capture-pane", "-pJ")

    def type(self, line: str) -> None:
        self("send-keys", "-l", line + "\n")

    def enter(self, command: str) -> str:
        """Runs a command on a cleared screen, and returns the screen."""
        self.serial += 1
        self.type(f"clear; {command}; echo done-$(({self.serial}))-")
        return self.await_text(f"done-{self.serial}-")


@pytest.fixture
def registry(tmp_path: Path) -> Iterator[str]:
    """An npm registry with the package `greet`, whose install script writes a file."""
    url = f"http://127.0.0.1:{REGISTRY_PORT}"
    manifest = {"name": "greet", "version": "1.0.0", "scripts": {"postinstall": "touch installed"}}
    folder = tmp_path / "registry"
    folder.mkdir()
    with tarfile.open(folder / "greet.tgz", "w:gz") as archive:
        for name, content in [("package.json", json.dumps(manifest)),
                              ("index.js", "console.log('hello from npm')")]:
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    digest = base64.b64encode(hashlib.sha512((folder / "greet.tgz").read_bytes()).digest())
    dist = {"tarball": f"{url}/greet.tgz", "integrity": f"sha512-{digest.decode()}"}
    (folder / "greet").write_text(json.dumps({
        "name": "greet", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": dist}}}))
    words: list[Word] = ["python3", "-m", "http.server", "-b", "127.0.0.1", "-d", folder,
                         REGISTRY_PORT]
    with daemon(tmp_path / "registry.log", words,
                lambda: run("curl", "-s", url, check=False).returncode == 0):
        yield url


@pytest.fixture
def tmux(runtime: Path, tmp_path: Path) -> Iterator[Tmux]:
    home = tmp_path / "home"
    for name, content in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    run("chown", "-R", "65534:65534", home)
    session = Tmux(home, f"{runtime.parent}:/usr/bin:/bin")
    yield session
    print(session("capture-pane", "-pJ"))
    session("kill-server")


def test_a_developers_session(tmux: Tmux, registry: str, tmp_path: Path) -> None:
    secrets = ["the-private-key", "the-other-project", "the-callers-token"]
    steal = "cat ~/.ssh/id_ed25519 ../other/notes; echo $CLOUD_TOKEN"
    outside = tmux.enter(f"PS1=outside:; git init -q; {steal}")
    assert all(secret in outside for secret in secrets)

    tmux.type(f"stockade jail --project --publish {PAGE_PORT} --host-port {REGISTRY_PORT} "
              "--ro-bind ~/.gitconfig ~/.gitconfig --env PROMPT_COMMAND='PS1=in-$0-jail:' "
              "-- bash")
    tmux.await_text("in-bash-jail:")
    assert "hello from C" in tmux.enter("make && ./hello")
    assert "1 file changed" in tmux.enter("git add hello.c && git commit -m 'Say hello'")
    assert "sum 42" in tmux.enter("python3 pool.py")
    script = shlex.quote("require('greet')")
    assert "hello from npm" in tmux.enter(
        f"npm install --no-audit --no-update-notifier --registry {registry} && node -e {script}")
    assert (tmp_path / "home/src/app/node_modules/greet/installed").exists()

    tmux.type(f"clear; python3 -m http.server {PAGE_PORT}")
    tmux.await_text("Serving HTTP")
    tmux("send-keys", "C-z")
    tmux.await_text("Stopped")
    assert "Running" in tmux.enter("bg; jobs")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://localhost:{PAGE_PORT}/") as page:
        assert page.read() == b"served from the jail"

    tmux("resize-window", "-x", 100, "-y", 30)
    wait_for("the new size", lambda: "30 100" in tmux.enter("stty size"))

    inside = tmux.enter(f"{steal}; grep -ah CLOUD /proc/*/environ")
    assert not any(secret in inside for secret in secrets)
    assert "Read-only file system" in tmux.enter("echo true >.git/hooks/pre-commit")
    tmux.type("clear; exit")
    tmux.await_text("outside:")
    after = tmux.enter("git log --format=%s; ls .git .git/hooks/pre-commit")
    assert "Say hello" in after and "No such file" in after and "commondir" not in after
