"""`setup` prints each engine's configuration, and `doctor` notices one that falls short."""

import shutil
import tomllib
from pathlib import Path

import pytest

from harness import RUNTIME

CONTAINERD = Path("/etc/containerd/config.toml")
PODMAN = Path("/etc/containers/containers.conf.d/stockade.conf")
CRI_O = Path("/etc/crio/crio.conf.d/90-stockade.conf")
DOCKER = Path("/etc/docker/daemon.json")
BUILDKIT = Path("/etc/systemd/system/docker.service.d/stockade.conf")
OPERATOR = Path("/etc/stockade/config.json")
FILES = {"podman": PODMAN, "containerd": CONTAINERD, "cri-o": CRI_O, "docker": DOCKER,
         "buildkit": BUILDKIT}
OLD, NEW = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
CRI = 'plugins."io.containerd.grpc.v1.cri".containerd.runtimes'
HANDLER = f'version = 2\n[{CRI}.mine]\nruntime_type = "io.containerd.runc.v2"\n'
PROGRAM = 'options = { Root = "/run/a#b", BinaryName = "/opt/stockade.strict" }\n'


@pytest.fixture(autouse=True)
def no_engines(root):
    """The session's /etc is its own."""
    folders = [file.parent for file in (*FILES.values(), OPERATOR)]
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    yield
    for folder in folders:
        shutil.rmtree(folder)


@pytest.fixture
def doctor(runtime, tmp_path):
    """doctor(name) is that row as "STATE: DETAIL; CURE". Programs in `tmp_path` come first."""
    def row(name):
        result = runtime("doctor", "--format", "json", check=False, env={"PATH": str(tmp_path)})
        return "".join(f"{check['state']}: {check['detail']}; {check['cure']}"
                       for check in result.json()["checks"] if check["name"] == name)

    return row


def save_setup(runtime, engine):
    FILES[engine].write_text(runtime("setup", engine).stdout)


def handler(plugin, name="mine", program=RUNTIME):
    return (f"[plugins.'{plugin}'.containerd.runtimes.{name}]\npod_annotations = ['io.*']\n"
            f"options.BinaryName = '{program}'\n")


def put_program(path, output=""):
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("present, plugin, systemd", [
    ("", "io.containerd.grpc.v1.cri", None),
    ("version = 2\n", "io.containerd.grpc.v1.cri", None),
    ("version = 4\n", NEW, None),
    ("# It's a comment\r\nversion = 4\r\n", NEW, None),
    ("version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]\n"
     "runtime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n",
     "io.containerd.cri.v1.runtime", True),
    (f"version = 2\n[{CRI}.runc]\nruntime_type = 'io.containerd.runc.v2'\n# SystemdCgroup = true\n",
     "io.containerd.grpc.v1.cri", False),
])
def test_containerds_lines_fit_the_file_that_is_there(runtime, present, plugin, systemd):
    CONTAINERD.write_text(present)
    config = tomllib.loads(present + runtime("setup", "containerd").stdout)
    handlers = config["plugins"][plugin]["containerd"]["runtimes"]
    assert "version" in config and list(handlers) == [
        "runc", "stockade", "stockade-strict", "stockade-vm"]
    assert handlers["stockade"]["pod_annotations"] == ["io.stockade.*"]
    assert handlers["stockade"]["options"]["SystemdCgroup"] == (
        Path("/run/systemd/system").exists() if systemd is None else systemd)


def test_an_odd_install_path_stays_one_string(runtime, tmp_path):
    folder = tmp_path / 'a "b"\n[c] \\'
    folder.mkdir()
    runtime.program = shutil.copy(RUNTIME, folder / "stockade")
    path = str(runtime.program)
    assert runtime("setup", "docker").json()["runtimes"]["stockade"]["path"] == path
    podman, containerd, crio = (tomllib.loads(runtime("setup", engine).stdout)
                                for engine in ("podman", "containerd", "cri-o"))
    assert podman["engine"]["runtimes"]["stockade"] == [path]
    assert list(containerd) == ["version", "plugins"]
    strict = crio["crio"]["runtime"]["runtimes"]["stockade-strict"]
    assert strict["runtime_path"] == f"{path}.strict"


def test_an_unknown_engine_is_refused(runtime):
    runtime.refuses("setup", "crio", saying="did you mean 'cri-o'")


@pytest.mark.parametrize("file, content, complaint", [
    (PODMAN, '[engine.runtimes]\nmine = [\n "/opt/stockade",\n]\n', "lacks 'mine'"),
    (PODMAN, '[engine]\nruntime = "stockade"\n# runtime_supports_json = ["stockade"]\n',
     "lacks 'stockade'"),
    (PODMAN, '[engine]\nruntime = "stockade"\nruntime_supports_json = [\n"crun", "stockade"]',
     None),
    (PODMAN, '[engine]\nruntime = "crun"\n', None),
    (CONTAINERD, HANDLER + PROGRAM, "'mine' drops our annotations"),
    (CONTAINERD, HANDLER + PROGRAM + 'pod_annotations = ["org.*"]', "'mine' drops our annotations"),
    (CONTAINERD, HANDLER + PROGRAM + 'pod_annotations = ["org.*", "io.*"]', None),
    (CONTAINERD, HANDLER + '= ]} "unfinished', None),
])
def test_doctor_reads_the_engines_files(runtime, file, content, complaint):
    file.write_text(content)
    said = runtime("doctor", check=False).stdout
    assert "seccomp" in said
    assert complaint in said if complaint else "lacks '" not in said and "drops our" not in said


def test_doctor_accepts_what_setup_prints(runtime):
    for engine, file in ("podman", PODMAN), ("containerd", CONTAINERD):
        file.write_text(runtime("setup", engine).stdout)
    assert runtime("doctor", check=False).stdout.count("set up") == 2


def test_doctor_says_when_podman_would_not_run_us(runtime, tmp_path):
    def podman():
        result = runtime("doctor", "--format", "json", check=False, env={"PATH": str(tmp_path)})
        return [(check["state"], check["detail"]) for check in result.json()["checks"]
                if check["name"] == "podman"]

    (tmp_path / "podman").touch(0o755)
    assert podman() == [("missing", "it uses another runtime, which ignores our annotations")]
    setup = runtime("setup", "podman").stdout
    PODMAN.write_text(setup)
    assert podman() == [("ok", "set up")]
    PODMAN.write_text(setup.replace('runtime = "stockade"', 'runtime = "crun"'))
    assert podman() == [("ok", "set up, but annotations are ignored without --runtime stockade")]
    PODMAN.write_text(setup.replace(str(RUNTIME.resolve()), "/moved/stockade"))
    assert podman() == [("broken", "it runs '/moved/stockade', which is not there")]


@pytest.mark.parametrize("imports", ["conf.d/*.toml", "/etc/containerd/*/a.toml", "./first.toml"])
def test_containerds_imports_are_followed(runtime, doctor, imports):
    CONTAINERD.write_text(f"version = 4\nimports = ['{imports}']\n")
    (CONTAINERD.parent / "first.toml").write_text("imports = ['config.toml', 'conf.d/a.toml']")
    imported = CONTAINERD.parent / "conf.d/a.toml"
    imported.parent.mkdir()
    # Each file has a version of its own.
    imported.write_text(f"version = 2\n[{CRI}.runc.options]\nSystemdCgroup = true\n")
    setup = tomllib.loads(runtime("setup", "containerd").stdout)
    handlers = setup["plugins"][NEW]["containerd"]["runtimes"]
    assert list(handlers) == ["stockade", "stockade-strict", "stockade-vm"]
    assert handlers["stockade"]["options"]["SystemdCgroup"] is True
    assert doctor("containerd") == ""
    imported.write_text("version = 3\n" + handler(NEW))
    assert doctor("containerd") == "ok: set up; "
    imported.write_text("version = 3\n" + handler(NEW).replace("io.*", "org.*"))
    assert "drops our annotations" in doctor("containerd")


@pytest.mark.parametrize("content, complaint", [
    ("version = 4\n" + handler(OLD), f"'mine' belongs under the plugin {NEW}"),
    (f"version = 2\ndisabled_plugins = ['{OLD}']\n" + handler(OLD), "CRI plugin is disabled"),
    ("version = 4\n" + handler(NEW, program="/moved/stockade"), "which is not there"),
])
def test_doctor_finds_a_handler_that_containerd_would_not_run(doctor, content, complaint):
    CONTAINERD.write_text(content)
    assert doctor("containerd").startswith("broken: ") and complaint in doctor("containerd")


@pytest.mark.parametrize("before", ["\ufeff", 'a = "\\"["\n', 'a = """\n[b]\n"c\n"""\n',
                                    "a = 'C:\\'\r\n"])
def test_no_string_hides_the_keys_after_it(doctor, before):
    CONTAINERD.write_text(before + "version = 4\n" + handler(NEW))
    assert doctor("containerd") == "ok: set up; "


@pytest.mark.parametrize("version, state", [("1.6.20~ds1", "broken"), ("v2.3.4", "ok")])
def test_under_containerd_1_an_import_replaces_the_handlers(doctor, tmp_path, version, state):
    put_program(tmp_path / "containerd", f"containerd package {version} commit")
    CONTAINERD.write_text("version = 2\nimports = ['gpu.toml']\n" + handler(OLD))
    (CONTAINERD.parent / "gpu.toml").write_text("version = 2\n" + handler(OLD, "gpu", "/bin/gpu"))
    assert doctor("containerd").startswith(state)


@pytest.mark.parametrize("main, imported, under_1, under_2", [
    ("version = 2\n" + handler(NEW), "", f"belongs under the plugin {OLD}", "ok: "),
    ("version = 2\n" + handler(OLD) + handler(NEW, "gpu", "/bin/gpu"), "",
     "ok: ", f"belongs under the plugin {NEW}"),
    (handler(OLD), "", "version 1 of the format", "ok: "),
    ("version = 2\nimports = ['ours.toml']\n", handler(OLD), "ok: ", "ok: "),
], ids=["new name", "both names", "no version", "an import without a version"])
def test_an_older_file_is_read_as_the_installed_containerd_does(doctor, tmp_path, main, imported,
                                                                under_1, under_2):
    CONTAINERD.write_text(main)
    (CONTAINERD.parent / "ours.toml").write_text(imported)
    for version, said in ("1.6.20~ds1", under_1), ("v2.3.4", under_2):
        put_program(tmp_path / "containerd", f"containerd package {version} commit")
        assert said in doctor("containerd")


def test_setup_joins_the_handlers_that_containerd_2_reads(runtime, tmp_path):
    put_program(tmp_path / "containerd", "containerd package v2.3.4 commit")
    CONTAINERD.write_text("version = 2\n" + handler(NEW, "gpu", "/bin/gpu"))
    setup = runtime("setup", "containerd", env={"PATH": str(tmp_path)}).stdout
    assert list(tomllib.loads(setup)["plugins"]) == [NEW]


@pytest.mark.parametrize("content, warning", [
    ('disabled_plugins = ["cri"]\n', "CRI plugin is disabled"),
    ("version = 4\n" + handler(NEW, "stockade"), "already has a handler"),
])
def test_setup_warns_when_appending_would_not_work(runtime, content, warning):
    assert runtime("setup", "containerd").stderr == ""
    CONTAINERD.write_text(content)
    assert warning in runtime("setup", "containerd").stderr


def test_cri_os_handlers_get_the_monitor_of_its_default_runtime(runtime, doctor, tmp_path):
    conmon = put_program(tmp_path / "packaged-conmon")
    (CRI_O.parent / "10-crio.conf").write_text(
        f'[crio.runtime]\ndefault_runtime = "x"\n[crio.runtime.runtimes.x]\n'
        f'monitor_path = "{conmon}"\n')
    assert doctor("cri-o") == ""
    save_setup(runtime, "cri-o")
    handlers = tomllib.loads(CRI_O.read_text())["crio"]["runtime"]["runtimes"]
    assert [each["monitor_path"] for each in handlers.values()] == [str(conmon)] * 3
    assert doctor("cri-o") == "ok: set up; "
    conmon.unlink()
    assert doctor("cri-o").startswith("broken: the handler 'stockade' has no monitor")


@pytest.mark.parametrize("engine, other", [("cri-o", "containerd"), ("containerd", "cri-o")])
def test_doctor_finds_an_operator_config_for_the_other_engine(runtime, doctor, tmp_path, engine,
                                                              other):
    runtime.env["PATH"] = str(put_program(tmp_path / "conmon").parent)
    save_setup(runtime, engine)
    OPERATOR.write_text(f'{{"engine": "{engine}"}}')
    assert doctor(engine) == "ok: set up; "
    OPERATOR.write_text(f'{{"engine": "{other}"}}')
    assert doctor(engine).endswith(f'set "engine": "{engine}" in {OPERATOR}')


@pytest.mark.parametrize("engine, row", [("podman", "podman-build"), ("buildkit", "buildkit")])
def test_doctor_says_whether_a_build_is_confined(runtime, doctor, engine, row):
    assert doctor(row) == ""
    save_setup(runtime, engine)
    assert doctor(row).startswith("missing: ") and doctor(row).endswith(f"a floor in {OPERATOR}")
    OPERATOR.write_text('{"floor": {"jail": "hardened"}}')
    assert doctor(row).startswith(f"ok: its steps get the floor in {OPERATOR}")


def test_docker_builds_with_runc_until_its_daemon_has_the_variable(runtime, doctor, background):
    assert "stockade setup buildkit" in runtime("setup", "docker").stderr
    save_setup(runtime, "docker")
    OPERATOR.write_text('{"floor": {"jail": "hardened"}}')
    assert doctor("docker") == "ok: set up; "
    assert doctor("buildkit").startswith("missing: 'docker build' runs runc")
    save_setup(runtime, "buildkit")
    assert doctor("buildkit").startswith("ok")
    # A daemon that was not restarted still lacks it.
    pid_file = Path("/run/docker.pid")
    for variable, state in ("OTHER", "missing"), ("DOCKER_BUILDKIT_RUNC_COMMAND", "ok"):
        pid_file.write_text(str(background(["/bin/sleep", "999"], env={variable: RUNTIME}).pid))
        assert doctor("buildkit").startswith(state)
    pid_file.unlink()


def test_a_malformed_daemon_json_is_named_and_the_rest_is_checked(doctor):
    DOCKER.write_text('{"runtimes": ')
    assert doctor("docker").startswith(f"missing: {DOCKER}")
    assert doctor("seccomp").startswith("ok")
