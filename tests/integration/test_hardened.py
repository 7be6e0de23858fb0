"""The annotation io.stockade.jail and its floor, and what `inspect` shows of them."""

import json

import pytest

from harness import host
from harness.jail import need_landlock

KEY = "io.stockade.jail"


def layers_of(container):
    shown = container.runtime("inspect", "--format", "json", container.id).json()
    return {layer["name"]: layer for layer in shown["layers"]}


def both_ways(bundle, *program, **options):
    """Its output as a container's first program, which must also be its output through exec."""
    first = bundle.output(program, **options)
    container = bundle.start(["sleep", "3600"], **options)
    assert container.exec(program, **options).stdout.strip() == first
    return first


def test_hardened_goes_on_top_of_a_permissive_config(bundle):
    bundle.grant("SYS_ADMIN", "CHOWN")
    bundle.process["noNewPrivileges"] = False
    status = ["grep", "-E", "^(Cap|NoNewPrivs|Seccomp:)", "/proc/self/status"]
    assert both_ways(bundle, "probe", "attempt", "mount", "/tmp") == "ok"
    bundle.annotations[KEY] = "hardened"
    assert both_ways(bundle, "probe", "attempt", "memory", env={"STOCKADE_NO_JAIL": "1"}) == "EPERM"
    assert host.parse_status(both_ways(bundle, *status)) == {
        **{f"Cap{name}": "0" * 16 for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")},
        "NoNewPrivs": "1", "Seccomp": "2"}
    asking = bundle.start(["sleep", "3600"]).exec(status, "--cap", "CAP_SYS_ADMIN")
    assert host.parse_status(asking.stdout)["CapEff"] == "0" * 16


def test_the_engines_filter_still_applies(bundle):
    bundle.annotations[KEY] = "hardened"
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
        {"names": ["seccomp", "chmod", "fchmodat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 33}]}
    assert both_ways(bundle, "probe", "attempt", "chmod", "/etc/group") == "EDOM"
    assert both_ways(bundle, "probe", "attempt", "memory") == "EPERM"


@pytest.mark.parametrize("floor, annotation, execve", [
    (None, "hardened", "ok"), (None, "vmm", "EPERM"), ("hardened", None, "ok"),
    ("hardened", "vmm", "EPERM"), ("vmm", "hardened", "EPERM")])
def test_the_narrower_of_floor_and_annotation_counts(bundle, floor, annotation, execve):
    if floor:
        bundle.runtime.set_operator_config({"floor": {"jail": floor}})
    if annotation:
        bundle.annotations[KEY] = annotation
    assert both_ways(bundle, "probe", "attempt", "execute", "/bin/probe") == execve
    assert both_ways(bundle, "probe", "attempt", "memory") == "EPERM"


def effective(bundle):
    status = ["grep", "^CapEff", "/proc/self/status"]
    return int(host.parse_status(both_ways(bundle, *status))["CapEff"], 16)


def test_keep_leaves_only_named_capabilities_that_the_config_grants(bundle):
    chown, fowner = 1 << 0, 1 << 3
    bundle.grant("CHOWN", "FOWNER", "SYS_ADMIN")
    bundle.annotations[KEY] = "hardened keep=chown,CAP_FOWNER keep=kill"
    assert effective(bundle) == chown | fowner
    result = bundle.run("touch /tmp/file; chown 7 /tmp/file")
    assert "'keep=kill' has no effect: the engine's config does not grant it" in result.stderr
    layer = layers_of(bundle.start(["sleep", "3600"]))["jail"]
    assert layer["inForce"] and layer["exceptions"] == ["keep=chown", "keep=fowner", "keep=kill"]
    bundle.annotations[KEY] = "hardened keep=fowner"
    assert "not permitted" in bundle.run("chown 7 /etc/group", check=False).stderr


def test_allow_adds_a_call_unless_the_engines_filter_denies_it(bundle):
    bundle.grant("SYS_CHROOT")
    program = ["sh", "-c", "chroot / echo entered 2>&1 || true"]
    bundle.annotations[KEY] = "hardened keep=sys_chroot"
    assert "not permitted" in both_ways(bundle, *program)
    bundle.annotations[KEY] += " allow=chroot"
    assert both_ways(bundle, *program) == "entered"
    assert both_ways(bundle, "probe", "attempt", "memory") == "EPERM"
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
        {"names": ["chroot"], "action": "SCMP_ACT_ERRNO"}]}
    assert "not permitted" in both_ways(bundle, *program)


@pytest.mark.parametrize("floor, annotation, works", [
    ("hardened", "hardened keep=sys_chroot allow=chroot", False),
    ("hardened keep=sys_chroot", "hardened keep=sys_chroot allow=chroot", False),
    ("hardened allow=chroot", "hardened keep=sys_chroot allow=chroot", False),
    ("hardened keep=sys_chroot allow=chroot", "hardened", False),
    ("hardened keep=sys_chroot keep=chown allow=chroot", "keep=sys_chroot allow=chroot", True),
    ("hardened keep=sys_chroot allow=chroot", None, True)])
def test_an_exception_counts_only_if_the_floor_makes_it_too(bundle, floor, annotation, works):
    bundle.grant("SYS_CHROOT")
    bundle.runtime.set_operator_config({"floor": {"jail": floor}})
    if annotation:
        bundle.annotations[KEY] = annotation
    assert both_ways(bundle, "sh", "-c", "chroot / echo entered || true") == "entered" * works
    is_overruled = not works and annotation != "hardened"
    assert ("makes no such exception" in bundle.run(["true"]).stderr) == is_overruled


@pytest.mark.parametrize("words, phrase", [
    ("hardened keep=chwon", "did you mean 'chown'?"), ("hardened keep=", "not a capability"),
    ("hardened keep=ptrace", "'allow=ptrace'"), ("hardened allow=net_raw", "'keep=net_raw'"),
    ("hardened kep=chown", "keep=CAPABILITY"), ("hardened chown", "keep=CAPABILITY"),
    ("hardened vmm", "contradicts"), ("vmm allow=ptrace", "no exceptions")])
def test_a_bad_exception_is_refused_with_advice(bundle, words, phrase):
    bundle.annotations[KEY] = words
    bundle.refused(KEY, phrase)


def test_a_checkpoint_is_restored_only_with_its_own_exceptions(bundle, tmp_path):
    saved = ["the jail profile hardened keep=chown allow=ptrace"]
    (tmp_path / "stockade.json").write_text(json.dumps({"version": 1, "protections": saved}))
    (tmp_path / "descriptors.json").write_text("[]")
    # With the same exceptions, the refusal is for the next protection that the file lacks.
    for words, phrase in [("hardened", "jail profile"), ("hardened keep=chown", "jail profile"),
                          ("hardened allow=ptrace keep=CAP_CHOWN", "asks for user 0:0")]:
        bundle.annotations[KEY] = words
        bundle.runtime.refuses("restore", "--bundle", bundle.write(), "--image-path", tmp_path,
                               "restored", saying=phrase)


def test_inspect_tells_a_plain_container_from_a_hardened_one(bundle):
    bundle.grant("CHOWN")
    bundle.process["noNewPrivileges"] = False
    bundle.drop_namespace("ipc")
    plain = layers_of(bundle.start())
    assert not any(plain[name]["inForce"] for name in ("jail", "seccomp", "no-new-privs", "user"))
    assert plain["capabilities"]["effective"] == ["CAP_CHOWN"]
    assert plain["namespaces"]["own"] == ["mnt", "pid", "net", "uts"]
    assert plain["root"]["inForce"] and not plain["root"]["readOnly"]
    assert plain["cgroup"]["inForce"] and plain["cgroup"]["processes"] == 1

    bundle.annotations[KEY] = "hardened"
    bundle.config["root"]["readonly"] = True
    container = bundle.create()
    hardened = layers_of(container)
    assert all(hardened[name]["inForce"] for name in ("jail", "seccomp", "no-new-privs"))
    assert hardened["capabilities"]["bounding"] == [] and hardened["root"]["readOnly"]
    rows = [line.split() for line in bundle.runtime("inspect", container.id).stdout.splitlines()]
    assert ["jail", "yes", "hardened,", "by", KEY] in rows


def test_inspect_asks_the_kernel_not_the_config(bundle):
    bundle.process["noNewPrivileges"] = False
    container = bundle.start(["setpriv", "--nnp", "sh", "-c", "echo up; exec sleep 3600"])
    container.await_output("up")
    assert layers_of(container)["no-new-privs"]["inForce"]
    container.kill()
    container.wait()
    assert "no-new-privs" not in layers_of(container)
    bundle.runtime.refuses("inspect", "absent", saying="does not exist")


def test_inspect_takes_an_id_as_engines_shorten_it(bundle):
    runtime, short = bundle.runtime, "0123456789ab"
    bundle.start(id=short + "c")
    assert runtime("inspect", short).stdout.startswith(f"{short}c is running")
    runtime.refuses("inspect", short[:-1], saying=["does not exist", "engine's name"])
    bundle.start(id=short + "cd")
    runtime.refuses("inspect", short, saying="could be any of")
    assert runtime("inspect", short + "c").stdout.startswith(f"{short}c is running")


def test_inspect_works_without_root_and_shows_landlock(rootless_bundle):
    need_landlock(2)
    rootless_bundle.annotations["io.stockade.landlock"] = "abi=2 rx:/bin"
    layers = layers_of(rootless_bundle.start())
    assert "user" in layers["namespaces"]["own"] and layers["user"]["uid"] == 65534
    assert "rx:/bin" in layers["landlock"]["rulesets"][0]["rules"]
