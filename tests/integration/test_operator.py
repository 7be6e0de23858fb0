"""The operator config: where it is read from, when it is believed, and what it enforces."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness.landlock import BASE, KEY, assert_outcomes, needs_abi, probing, put

pytestmark = needs_abi(1)

FLOOR = {"floor": {"landlock": BASE}}
READ_PASSWD = ["probe", "access", "read_file:/etc/passwd"]
CONTAINERD = ("io.kubernetes.cri.container-type", "io.kubernetes.cri.container-name")
CRI_O = ("io.kubernetes.cri-o.ContainerType", "io.kubernetes.container.name")


@pytest.fixture
def etc(root):
    """/etc/stockade, in the session's private /etc."""
    folder = Path("/etc/stockade")
    folder.mkdir(exist_ok=True)
    yield folder
    shutil.rmtree(folder)


def test_the_default_config_is_read_if_it_is_there(bundle, etc):
    assert bundle.output(READ_PASSWD) == "ok"
    (etc / "config.json").write_text(json.dumps(FLOOR))
    assert bundle.output(READ_PASSWD) == "EACCES"


def test_a_user_has_a_config_of_their_own(rootless_bundle):
    runtime = rootless_bundle.runtime
    (runtime.folder / ".config/stockade").mkdir(parents=True)
    (runtime.folder / ".config/stockade/config.json").write_text(json.dumps(FLOOR))
    assert rootless_bundle.output(READ_PASSWD) == "EACCES"
    runtime.env["XDG_CONFIG_HOME"] = str(runtime.folder / "elsewhere")
    assert rootless_bundle.output(READ_PASSWD) == "EACCES"


def test_a_config_that_podman_4_would_miss_is_refused_until_it_is_linked(rootless_bundle):
    runtime = rootless_bundle.runtime
    misplaced, proper = runtime.folder / "xdg/stockade", runtime.folder / ".config/stockade"
    misplaced.mkdir(parents=True)
    (misplaced / "config.json").write_text(json.dumps(FLOOR))
    runtime.env["XDG_CONFIG_HOME"] = str(misplaced.parent)
    rootless_bundle.refused(f"{misplaced}/config.json", f"{proper}/config.json")
    assert "move or link it" in runtime("doctor", check=False).stdout
    proper.parent.mkdir()
    proper.symlink_to(misplaced)
    assert rootless_bundle.output(READ_PASSWD) == "EACCES"


def test_a_users_store_and_logs_are_where_podman_4_would_put_them(rootless_runtime):
    home = rootless_runtime.folder
    rootless_runtime.env.update(XDG_DATA_HOME=str(home / "data"), XDG_STATE_HOME=str(home / "logs"))
    rootless_runtime.set_operator_config({"snapshots": {"enabled": True}})
    rootless_runtime("snapshot", "list")
    assert (home / ".local/share/stockade/snapshots").is_dir()
    rootless_runtime.refuses("egress", "log", "absent", saying=f"{home}/.local/state/stockade")


def test_doctor_tries_each_secret(runtime, tmp_path):
    token = tmp_path / "token"
    secret = {"file": str(token), "hosts": ["api.example.com"], "header": "Authorization"}
    runtime.set_operator_config({"secrets": {"api": secret}})
    assert "secrets.api: " in runtime("doctor", check=False).stdout
    token.write_text("\n")
    assert "must hold one line" in runtime("doctor", check=False).stdout
    token.write_text("the-real-value\n")
    said = runtime("doctor", check=False).stdout
    assert "operator.json" in said and "secrets.api" not in said and "the-real-value" not in said


def test_a_link_names_its_own_config_which_must_exist(bundle, etc, tmp_path):
    (tmp_path / "stockade.strict").symlink_to(bundle.runtime.program)
    bundle.runtime.program = tmp_path / "stockade.strict"
    (etc / "config.json").write_text("{}")
    bundle.refused("/etc/stockade/strict.json")
    (etc / "strict.json").write_text(json.dumps(FLOOR))
    assert bundle.output(READ_PASSWD) == "EACCES"


@pytest.mark.parametrize("spoil, phrase", [
    (lambda path: path.chmod(0o664), "writable by others"),
    (lambda path: path.chmod(0o646), "writable by others"),
    (lambda path: os.chown(path, 1234, 0), "belongs to user 1234"),
    (lambda path: path.parent.chmod(0o777), "is writable by others"),
    (lambda path: os.chown(path.parent, 1234, 0), "belongs to user 1234"),
    (lambda path: path.write_text(""), "empty"),
    (lambda path: path.write_text('{"flor": {}}'), "did you mean 'floor'?"),
    (lambda path: path.write_text('{"floor": {"landlock": "mode=learn"}}'), "enforces nothing"),
    (lambda path: path.unlink(), "open the operator config"),
    (lambda path: (path.unlink(), os.mkfifo(path)), "not a regular file")])
def test_a_config_that_cannot_be_believed_fails_create(bundle, spoil, phrase):
    path = bundle.runtime.set_operator_config({})
    bundle.run(["true"])
    spoil(path)
    bundle.refused(str(path), phrase)


def test_a_link_to_the_config_must_be_as_safe_as_the_config(bundle, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/config.json").symlink_to(bundle.runtime.set_operator_config(FLOOR))
    bundle.runtime.flags = ["--operator-config", "links/config.json"]
    assert bundle.output(READ_PASSWD) == "EACCES"
    (tmp_path / "links").chmod(0o777)
    bundle.refused("links' is writable by others")


@pytest.mark.parametrize("settings", [{"floor": {"landlock": "xr:/usr"}},
                                      {"profiles": {"tools": {"landlock": "xr:/usr"}}}])
def test_doctor_finds_a_mistake_in_a_policy(runtime, settings):
    runtime.set_operator_config(settings)
    assert "did you mean 'rx:/usr'?" in runtime("doctor", check=False).stdout


def test_an_annotation_can_only_narrow_the_floor(bundle, launch):
    put(bundle, "/both", "/floor", "/asked")
    bundle.runtime.set_operator_config({"floor": {"landlock": f"{BASE} ro:/both ro:/floor"}})
    bundle.annotations[KEY] = f"{BASE} rw:/both ro:/asked mode=best-effort"
    expected = {"read_file:/both": "ok", "write_file:/both": "EACCES",
                "read_file:/floor": "EACCES", "read_file:/asked": "EACCES"}
    assert_outcomes(launch(probing(expected)), expected)


def test_an_image_cannot_widen_the_floor_with_a_link(bundle):
    (bundle.rootfs / "scratch").symlink_to("/")
    bundle.runtime.set_operator_config({"floor": {"landlock": f"{BASE} rw:/scratch"}})
    bundle.refused("floor.landlock", "'rw:/scratch'", "symbolic link")
    bundle.runtime.set_operator_config({"floor": {"landlock": f"{BASE} rw?:/scratch"}})
    assert bundle.output(READ_PASSWD) == "EACCES"


def test_a_container_keeps_the_settings_that_it_was_created_with(bundle):
    bundle.runtime.set_operator_config({})
    free = bundle.start()
    path = bundle.runtime.set_operator_config(FLOOR)
    held = bundle.start()
    assert free.exec(READ_PASSWD).stdout == "ok\n"
    path.unlink()
    assert held.exec(READ_PASSWD).stdout == "EACCES\n"


def test_a_profile_is_chosen_by_name_and_takes_more_words(bundle, launch):
    bundle.runtime.set_operator_config({"profiles": {"tools": {"landlock": BASE}}})
    bundle.annotations[KEY] = "profile=tools ro:/etc/group"
    expected = {"read_file:/etc/group": "ok", "read_file:/etc/passwd": "EACCES"}
    assert_outcomes(launch(probing(expected)), expected)


@pytest.mark.parametrize("key, phrase", [
    ("io.stockade.landlok", f"did you mean '{KEY}'?"), (f"{KEY}.rw", "holds the whole policy"),
    ("io.stockade.egress.web", "holds the whole policy"), ("io.stockade.", "the keys are")])
def test_an_unknown_key_fails_create(bundle, key, phrase):
    bundle.annotations[key] = "/"
    bundle.refused(key, phrase)


@pytest.mark.parametrize("engine, keys", [("containerd", CONTAINERD), ("cri-o", CRI_O)])
def test_a_pod_is_believed_only_for_the_engine_that_the_operator_named(bundle, engine, keys):
    kind, name = keys
    bundle.annotations[kind] = "sandbox"
    bundle.runtime.set_operator_config(FLOOR)
    assert bundle.output(READ_PASSWD) == "EACCES"
    bundle.runtime.set_operator_config({**FLOOR, "engine": engine})
    assert bundle.output(READ_PASSWD) == "ok"

    bundle.runtime.set_operator_config({"engine": engine})
    bundle.annotations.update({kind: "container", KEY: BASE, f"{KEY}.web": f"{BASE} ro:/etc"})
    for container, outcome in ("web", "ok"), ("db", "EACCES"):
        bundle.annotations[name] = container
        assert bundle.output(READ_PASSWD) == outcome
    bundle.runtime.set_operator_config({})
    bundle.refused(f"{KEY}.web", '"engine"')


@pytest.mark.parametrize("key, value", [("jail", "hardend"), ("egress", "example.com:99999")])
def test_a_sandbox_starts_closed_and_leaves_a_mistake_for_its_containers(bundle, key, value):
    bundle.runtime.set_operator_config({"engine": "containerd",
                                        "logDir": str(bundle.runtime.folder / "logs")})
    kind, name = CONTAINERD
    bundle.annotations.update({kind: "container", name: "web", f"io.stockade.{key}": value})
    bundle.refused(value)
    bundle.annotations[kind] = "sandbox"
    layers = bundle.runtime("inspect", bundle.start().id).stdout.splitlines()
    assert any(line.split()[:3] == ["egress", "yes", "none;"] for line in layers)


@pytest.mark.parametrize("key, meant", [
    ("stockade.egress", "egress"), ("io.stockad.egress", "egress"), ("IO.Stockade.Jail", "jail"),
    ("stockade.io/landlock.app", "landlock"), ("io.stockade/snapshots", "snapshot"),
    (" io.stockade.egres", "egress"), ("org.stockade.jail", "jail"),
    ("fr.stockage.taille", None), ("kubernetes.io/egress-bandwidth", None)])
def test_a_near_miss_of_our_prefix_gets_a_warning(bundle, runtime, key, meant):
    bundle.annotations[key] = "none"
    for result in bundle.run(["true"]), runtime("validate", bundle.path):
        if meant:
            assert f"{key} has no effect (did you mean 'io.stockade.{meant}'?)" in result.stderr
        else:
            assert result.stderr == ""
