"""What the first release made under Podman works after its programs are replaced by this build."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from conformance.support import images
from conformance.support import internet as net
from conformance.support.busybox import LOOP
from conformance.support.engines import BUSYBOX, MEMORY_LIMIT, Podman
from conformance.support.shell import run, wait_for

PROJECT = Path(__file__).resolve().parent.parent
SECRET = "the-real-token"
EVERY_ANNOTATION = {"landlock": "abi=2 rx:/bin ro:/etc ro:/proc ro:/dev rw:/tmp",
                    "jail": "hardened", "egress": "api.example.com secret=token", "snapshot": "on"}


class Install:
    """A folder of programs that Podman uses. It starts out with those of the release."""

    def __init__(self, folder: Path, release: Path, current: Path, layer: Path,
                 rootless: bool = False) -> None:
        self.folder, self.current = folder, current
        shutil.copytree(release / "bin", folder)
        self.podman = Podman(folder / "stockade", rootless)
        self.podman.load(layer, BUSYBOX)
        self.stockade = self.podman.runtime

    def upgrade(self) -> None:
        """As a package manager does: running programs keep their deleted files."""
        before = self.stockade("--version").stdout
        shutil.rmtree(self.folder)
        shutil.copytree(self.current.parent, self.folder, symlinks=True)
        assert self.stockade("--version").stdout != before

    def start(self, name: str, *flags: str, script: str = LOOP, **annotations: str) -> str:
        return self.podman("run", "--detach", f"--name={name}", *flags, *annotate(**annotations),
                           BUSYBOX, "sh", "-c", script).stdout.strip()

    def output(self, name: str, script: str) -> str:
        """Both streams of an exec, which may fail."""
        return self.podman("exec", name, "sh", "-c", f"exec 2>&1; {script}", check=False).stdout

    def from_snapshot(self, name: str, script: str) -> str:
        return self.podman.run(*annotate(snapshot=f"from={name} ephemeral"), BUSYBOX,
                               "sh", "-c", script).stdout

    def egress_log(self, container: str) -> set[tuple[str, str]]:
        lines = self.stockade("egress", "log", "--format=json", container).stdout.splitlines()
        return {(event["verdict"], event["name"]) for event in map(json.loads, lines)}


def annotate(**annotations: str) -> list[str]:
    return [f"--annotation=io.stockade.{key}={value}" for key, value in annotations.items()]


def fetch(host: str) -> str:
    return f"wget -qO- http://{host}/"


def fields(value: object, path: str = "") -> set[str]:
    """The path and type of each value in a document. An element with a name goes by that name."""
    if isinstance(value, dict):
        return {each for key in value for each in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {each for element in value for each in fields(
            element, f"{path}[{element.get('name', '') if isinstance(element, dict) else ''}]")}
    return {f"{path}: {type(value).__name__}"}


def flags_by_command(program: Path, *command: str) -> dict[str, set[str]]:
    """What `--help` lists, for a command and all below it."""
    before, _, flags = run(program, *command, "--help").stdout.partition("\nFlags:\n")
    listed = re.findall(r"^  (?:(-\w), | {4})(--[\w-]+)", flags, re.M)
    found = {" ".join(command): {each for pair in listed for each in pair if each}}
    for name in re.findall(r"^  (\S+)", before.partition("\nCommands:\n")[2], re.M):
        found |= flags_by_command(program, *command, name)
    return found


@pytest.fixture(scope="module")
def internet(scratch: Path) -> Iterator[net.Internet]:
    with net.Internet(scratch / "upgrade-internet") as world:
        yield world


@pytest.fixture
def install(internet: net.Internet, release: Path, runtime: Path, busybox_layer: Path,
            operator_config: Callable[..., Path], tmp_path: Path) -> Iterator[Install]:
    (tmp_path / "token").write_text(SECRET)
    operator_config({
        "logDir": str(tmp_path / "logs"),
        "snapshots": {"enabled": True, "byName": True, "store": str(tmp_path / "store")},
        "secrets": {"token": {"file": str(tmp_path / "token"), "header": "Authorization",
                              "hosts": ["api.example.com"]}}})
    made = Install(tmp_path / "bin", release, runtime, busybox_layer)
    yield made
    made.podman.remove_all()
    assert made.stockade("list", "--quiet").stdout == ""
    wait_for("the companions to exit",
             lambda: run("pgrep", "-f", made.folder, check=False).returncode == 1)


def test_every_flag_stays_and_the_manual_lists_the_new_ones(release: Path, runtime: Path) -> None:
    old, new = flags_by_command(release / "bin/stockade"), flags_by_command(runtime)
    assert {"-d", "--detach"} <= old["run"] and "--uidmap" in old["snapshot import"]
    for command, flags in old.items():
        assert flags <= new[command], command
    rows = (PROJECT / "docs/compatibility.md").read_text().partition("\n## New since")[2]
    for command, flags in new.items():
        added = {flag for flag in flags - old.get(command, set()) if flag.startswith("--")}
        said = "".join(row for row in rows.splitlines() if f"`{command or 'stockade'}`" in row)
        assert command in old or said, command
        assert [flag for flag in added if f"`{flag}`" not in said] == [], command


def test_every_field_of_the_output_stays(install: Install) -> None:
    container = install.start("c", **EVERY_ANNOTATION)
    install.output("c", f"{fetch('api.example.com')}; {fetch('other.example.net')}")
    wait_for("the log's lines", lambda: len(install.egress_log(container)) == 2)
    install.stockade("snapshot", "save", container, "s")

    def printed() -> set[str]:
        found: set[str] = set()
        for command in (f"state {container}", f"events --stats {container}", "features",
                        "list -f json", f"inspect -f json {container}", "doctor -f json",
                        "snapshot list -f json", "snapshot inspect -f json s",
                        "snapshot diff -f json s", "snapshot gc -f json"):
            output = install.stockade(*command.split(), check=False).stdout
            found |= fields(json.loads(output), command)
        return found

    log = install.stockade("egress", "log", "--format=json", container).stdout.splitlines()
    before = printed()
    install.upgrade()
    assert before - printed() == set()
    now = install.stockade("egress", "log", "--format=json", container).stdout.splitlines()
    assert all(json.loads(old).items() <= json.loads(new).items()
               for old, new in zip(log, now, strict=True))


def test_the_releases_user_of_the_library_still_compiles(release: Path) -> None:
    commit = re.findall(r"^commit=(\w+)", (images.SCRIPTS / "release.sh").read_text(), re.M)[0]
    source = run("git", "-C", PROJECT, "show", f"{commit}:tests/library/driver.cpp").stdout
    run("c++", "-std=c++20", "-fsyntax-only", f"-I{PROJECT}/runtime/library/include", "-xc++", "-",
        input=source)


def test_a_running_container_with_every_annotation(install: Install) -> None:
    podman, stockade = install.podman, install.stockade
    container = install.start("c", **EVERY_ANNOTATION)
    placeholder = install.output("c", "echo before >/tmp/file; echo $TOKEN")
    state = json.loads(stockade("state", container).stdout)
    layers = json.loads(stockade("inspect", "--format=json", container).stdout)["layers"]
    install.upgrade()

    assert state.items() <= json.loads(stockade("state", container).stdout).items()
    now = json.loads(stockade("inspect", "--format=json", container).stdout)["layers"]
    assert ({each["name"] for each in layers if each["inForce"]}
            <= {each["name"] for each in now if each["inForce"]})

    # A new process gets every protection that the first one has.
    status = install.output("c", "grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status")
    assert status.split()[1::2] == ["0" * 16, "1", "2"]
    assert "Permission denied" in install.output("c", "ls /root")
    assert install.output("c", "echo $TOKEN") == placeholder != "\n"
    assert "CERTIFICATE" in install.output("c", "cat $SSL_CERT_FILE")
    assert install.output("c", fetch("api.example.com")).startswith("api.example.com over")
    assert "bad address" in install.output("c", fetch("other.example.net"))

    # The release's proxy has no control socket.
    refusal = stockade("egress", "allow", container, "other.example.net", check=False)
    assert refusal.returncode == 1 and "started by an earlier release" in refusal.stderr
    assert any(line.startswith("stockade_egress_proxy_up{") and line.endswith(" 1")
               for line in stockade("metrics").stdout.splitlines())

    podman("pause", "c")
    assert json.loads(stockade("state", container).stdout)["status"] == "paused"
    podman("unpause", "c")
    assert state["pid"] in json.loads(stockade("ps", "--format=json", container).stdout)
    stockade("snapshot", "save", container, "saved")
    assert install.from_snapshot("saved", "cat /tmp/file") == "before\n"

    podman("stop", "c")
    assert podman("wait", "c").stdout == "42\n"
    assert install.egress_log(container) == {("allow", "api.example.com"),
                                             ("deny", "other.example.net")}
    podman("start", "c")
    assert install.output("c", "cat /tmp/file") == "before\n"


def test_a_created_container_is_started_updated_and_killed(install: Install) -> None:
    podman = install.podman
    for name, flags in ("plain", annotate()), ("annotated", annotate(**EVERY_ANNOTATION)):
        podman("create", f"--name={name}", *flags, BUSYBOX, "sh", "-c", LOOP)
        podman("init", name)
    install.upgrade()
    podman("start", "plain", "annotated")
    podman("update", "--memory=64m", "plain")
    assert podman("exec", "plain", "sh", "-c", MEMORY_LIMIT).stdout == f"{64 << 20}\n"
    assert install.output("annotated", fetch("api.example.com")).startswith("api.")
    podman("kill", "plain", "annotated")
    assert podman("wait", "plain", "annotated").stdout.split() == ["137", "137"]


def test_a_container_keeps_the_floor_that_the_release_saved(
        install: Install, operator_config: Callable[..., Path], tmp_path: Path) -> None:
    floor = {key: EVERY_ANNOTATION[key] for key in ("landlock", "jail")}
    operator_config({"logDir": str(tmp_path / "logs"),
                     "floor": {**floor, "egress": "api.example.com"}})
    install.start("c")
    install.upgrade()
    operator_config({})
    assert install.output("c", "grep NoNewPrivs /proc/self/status") == "NoNewPrivs:\t1\n"
    assert "Permission denied" in install.output("c", "ls /root")
    assert install.output("c", fetch("api.example.com")).startswith("api.")
    assert "bad address" in install.output("c", fetch("other.example.net"))


def test_a_rootless_container(release: Path, runtime: Path, busybox_layer: Path,
                              tmp_path: Path) -> None:
    install = Install(tmp_path / "bin", release, runtime, busybox_layer, rootless=True)
    try:
        install.start("c", jail="hardened", landlock=EVERY_ANNOTATION["landlock"])
        install.upgrade()
        assert install.output("c", "grep NoNewPrivs /proc/self/status") == "NoNewPrivs:\t1\n"
        assert "Permission denied" in install.output("c", "ls /root")
        install.podman("kill", "c")
        assert install.podman("wait", "c").stdout == "137\n"
    finally:
        install.podman.remove_all()
    assert install.stockade("list", "--quiet").stdout == ""


@pytest.mark.parametrize("annotations", [{}, {"egress": EVERY_ANNOTATION["egress"]}],
                         ids=["no policy", "the same policy"])
def test_a_new_container_joins_the_releases_proxy(install: Install,
                                                  annotations: dict[str, str]) -> None:
    install.start("old", egress=EVERY_ANNOTATION["egress"])
    install.upgrade()
    install.start("new", "--network=container:old", **annotations)
    assert install.output("new", "echo $TOKEN") == install.output("old", "echo $TOKEN") != "\n"
    assert install.output("new", fetch("api.example.com")).startswith("api.")
    assert "bad address" in install.output("new", fetch("other.example.net"))
    install.podman("rm", "--force", "--time=0", "new")
    assert install.output("old", fetch("api.example.com")).startswith("api.")


def test_a_store_and_its_exports(install: Install, tmp_path: Path) -> None:
    podman, stockade = install.podman, install.stockade
    podman.run(*annotate(snapshot="ephemeral save-on-exit=base"), BUSYBOX, "sh", "-c",
               "mkdir /d; echo 1 >/d/f; ln /d/f /d/link; chown -R 7:8 /d; rm /bin/vi")
    podman.run(*annotate(snapshot="from=base ephemeral save-on-exit=child"), BUSYBOX,
               "sh", "-c", "echo 2 >/g")
    exports = [tmp_path / f"child.{suffix}" for suffix in ("tar", "tar.gz", "tar.zst")]
    for export in exports:
        stockade("snapshot", "export", "child", export)
    podman("run", "--name=stopped", *annotate(snapshot="from=child"), BUSYBOX,
           "sh", "-c", "echo -n x >>/n; cat /n")
    podman("container", "cleanup", "stopped", check=False)
    install.start("job", script=f"echo 3 >/h; {LOOP}", snapshot="ephemeral save-on-exit=result")
    wait_for("the job's write", lambda: "up" in podman("logs", "job").stdout)
    listed = json.loads(stockade("snapshot", "list", "--format=json").stdout)
    changes = stockade("snapshot", "diff", "--format=json", "child").stdout
    install.upgrade()

    now = json.loads(stockade("snapshot", "list", "--format=json").stdout)
    assert all(old.items() <= new.items() for old, new in zip(listed, now, strict=True))
    assert stockade("snapshot", "diff", "--format=json", "child").stdout == changes
    for export in exports:
        stockade("snapshot", "import", export, export.name)
    stockade("snapshot", "rm", "base")
    stockade("snapshot", "gc")
    for name in "child", *(export.name for export in exports):
        look = "stat -c %u:%g:%h /d/f; cat /d/link /g; test ! -e /bin/vi"
        assert install.from_snapshot(name, look) == "7:8:2\n1\n2\n"
    assert podman("start", "--attach", "stopped").stdout.strip() == "xx"
    podman("stop", "job")
    podman("rm", "job")
    assert install.from_snapshot("result", "cat /h") == "3\n"


def test_logs_and_what_landlock_has_learned(install: Install) -> None:
    policies = {"egress": "mode=audit", "landlock": "mode=learn"}
    removed, running = (install.start(name, **policies) for name in ("removed", "running"))
    for name in "removed", "running":
        install.output(name, fetch("api.example.com"))
    wait_for("the log's line", lambda: install.egress_log(removed))
    install.podman("rm", "--force", "--time=0", "removed")
    drafts = {feature: install.stockade(feature, "suggest", removed).stdout for feature in policies}
    install.upgrade()

    assert "api.example.com" in drafts["egress"] and "/bin" in drafts["landlock"]
    for feature, draft in drafts.items():
        assert install.stockade(feature, "suggest", removed).stdout == draft
    install.output("running", f"ls /root; {fetch('other.example.net')}")
    assert "/root" in install.stockade("landlock", "suggest", running).stdout
    wait_for("both lines", lambda: install.egress_log(running) == {
        ("audit", "api.example.com"), ("audit", "other.example.net")})


@pytest.mark.lane
@pytest.mark.parametrize("saved_by", ["the release", "this build"])
def test_a_checkpoint_of_the_releases_container(install: Install, saved_by: str) -> None:
    install.start("c", script=f"cat /proc/sys/kernel/random/uuid >/token; {LOOP}",
                  egress="api.example.com", snapshot="on")
    token = install.output("c", "until test -s /token; do sleep 1; done; cat /token")
    if saved_by == "this build":
        install.upgrade()
    install.podman("container", "checkpoint", "c")
    if saved_by == "the release":
        install.upgrade()
    install.podman("container", "restore", "c")
    assert install.output("c", "cat /token") == token
    assert install.output("c", fetch("api.example.com")).startswith("api.")
    assert "bad address" in install.output("c", fetch("other.example.net"))
