"""Configs that are wrong, or past a limit: one clear line, and nothing left behind."""

import json
import os
import subprocess

import pytest

from harness import SANITIZED, host, tmpfs
from harness.bundle import new_id

MIB = 1 << 20


def put(config, path, value):
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        config = config[key] if isinstance(key, int) else config.setdefault(key, {})
    config[last] = value


def refuses(bundle, text, *phrases):
    (bundle.path / "config.json").write_bytes(text if isinstance(text, bytes) else text.encode())
    result = bundle.runtime.refuses("create", "-b", bundle.path, new_id(),
                                    saying=["config.json", *phrases])
    assert bundle.runtime.leftovers() == []
    return result


WRONG = [
    ("ociVersion", "2.0.0"), ("ociVersion", None), ("root", None), ("root.readonly", 1),
    ("process.args", "true"), ("process.args", []), ("process.cwd", "relative"),
    ("process.env", {"A": "b"}), ("process.env", ["NO_EQUALS"]), ("process.user.uid", "1000"),
    ("process.user.uid", -1), ("process.user.uid", 2**32), ("process.user.gid", 2**32 - 1),
    ("process.user.uid", 0.5), ("process.noNewPrivileges", "true"), ("process.oomScoreAdj", 1001),
    ("process.rlimits", [{"type": "RLIMIT_NONE", "soft": 1, "hard": 1}]),
    ("process.rlimits", [{"type": "RLIMIT_CORE", "soft": 0, "hard": 0}] * 2),
    ("process.scheduler.policy", "SCHED_NONE"), ("hostname", "a\0b"), ("hostname", "x" * 65),
    ("hooks.prestart", [{"path": "relative"}]),
    ("hooks.prestart", [{"path": "/bin/true", "timeout": 0}]),
    ("linux.namespaces", [{"type": "none"}]), ("linux.namespaces", [{"type": "mount"}] * 2),
    ("linux.seccomp", "strict"), ("linux.seccomp.defaultAction", "SCMP_ACT_NONE"),
    ("linux.maskedPaths", "/proc/version"), ("linux.maskedPaths", ["relative"]),
    ("linux.rootfsPropagation", "sideways"), ("linux.personality.domain", "BSD"),
    ("linux.devices", [{"path": "/dev/x", "type": "x", "major": 1, "minor": 1}]),
    ("linux.uidMappings", [{"containerID": 0, "hostID": 1, "size": 1}]),
    ("linux.timeOffsets", {"monotonic": {"secs": 1}}), ("annotations", {"key": 1}),
]


def test_a_wrong_value_is_named_by_its_path(bundle):
    good = json.dumps(bundle.config)
    for path, value in WRONG:
        put(config := json.loads(good), path, value)
        refuses(bundle, json.dumps(config), path)
    assert bundle.output("echo ran") == "ran"


def test_a_config_that_is_cut_short_names_line_and_column(bundle):
    text = json.dumps(bundle.config, indent=1)
    for size in [1, len(text) - 1, *range(37, len(text), 211)]:
        refuses(bundle, text[:size], f"line {text[:size].count(chr(10)) + 1}", "column")


@pytest.mark.parametrize("text", [b"", b"[]", b"null", b"{} {}", b"\xff\xfe{\0}\0", b'{"a":"\xff"}',
                                  b'{"ociVersion":"1.0.0","OCIVERSION":"1.0.0"}'])
def test_text_that_is_no_config(bundle, text):
    refuses(bundle, text)


def test_a_file_as_an_editor_saves_it_gives_the_same_container(bundle, runtime):
    bundle.process["user"]["uid"] = 1000.0
    bundle.process["args"] = ["cat", "/proc/self/status"]
    text = json.dumps(bundle.config, indent="\t").replace("noNew", "NoNew").replace("\n", "\r\n")
    (bundle.path / "config.json").write_bytes(text.encode("utf-8-sig"))
    status = host.parse_status(runtime("run", "-b", bundle.path, new_id()).stdout)
    assert (status["Uid"].split()[0], status["NoNewPrivs"]) == ("1000", "1")


def test_unknown_properties_are_ignored(bundle):
    bundle.config["org.example"] = bundle.process["future"] = {"nested": [1, None]}
    assert bundle.output("echo ran") == "ran"


def test_missing_files_are_named(bundle, runtime, tmp_path):
    runtime.refuses("create", "-b", tmp_path / "nowhere", new_id(), saying="nowhere")
    runtime.refuses("create", "-b", bundle.path, new_id(), saying="config.json")
    bundle.config["root"]["path"] = "nowhere"
    bundle.refused("nowhere")
    bundle.config["root"]["path"] = "rootfs/etc/passwd"
    bundle.refused("passwd")


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")],
                         ids=["fifo", "directory", "endless"])
def test_a_config_that_is_no_regular_file(bundle, runtime, make):
    make(bundle.path / "config.json")
    runtime.refuses("create", "-b", bundle.path, new_id(), saying="config.json")


def with_extra(bundle, text):
    return json.dumps(bundle.config)[:-1].encode() + b', "extra": ' + text + b"}"


def accepts(bundle, text):
    (bundle.path / "config.json").write_bytes(text)
    bundle.runtime("create", "-b", bundle.path, id := new_id())
    bundle.runtime("delete", id)


def test_the_limit_on_nesting(bundle):
    accepts(bundle, with_extra(bundle, b"[" * 63 + b"]" * 63))
    for depth in 64, 100_000:
        refuses(bundle, with_extra(bundle, b"[" * depth + b"]" * depth), "64")


def test_the_limit_on_the_number_of_values(bundle):
    accepts(bundle, with_extra(bundle, b"[" + b"0," * 499_000 + b"0]"))
    refuses(bundle, with_extra(bundle, b"[" + b"0," * 500_000 + b"0]"), "500000")


def test_the_limit_on_size(bundle):
    text = with_extra(bundle, b"0")
    accepts(bundle, text.ljust(16 * MIB))
    refuses(bundle, text.ljust(16 * MIB + 1), "16 MiB")


def peak_mib(runtime, tmp_path, *words, **options):
    """Through GNU time, since a child of ours would count this process's memory too."""
    runtime.wrapper = ["time", "--quiet", "--format=%M", f"--output={tmp_path}/peak"]
    runtime.refuses(*words, saying="16 MiB", **options)
    runtime.wrapper = []
    return int((tmp_path / "peak").read_text()) / 1024


@pytest.mark.skipif(SANITIZED, reason="ASan's own memory would count")
def test_200_mb_of_any_input_is_refused_within_64_mib(bundle, runtime, background, tmp_path):
    container = bundle.start()
    huge = bundle.path / "config.json"
    os.truncate(huge, 200_000_000)
    stream = background(["cat", huge], stdout=subprocess.PIPE).stdout
    for words, options in [(["create", "-b", bundle.path, new_id()], {}),
                           (["exec", "--process", huge, container.id], {}),
                           (["update", "--resources", "-", container.id], {"stdin": stream})]:
        assert peak_mib(runtime, tmp_path, *words, **options) < 64


def test_far_more_than_engines_send_still_runs(bundle):
    bundle.mounts += [tmpfs(f"/many/{n}", "ro") for n in range(1000)]
    bundle.process["env"] += [f"V{n}={n}" for n in range(10_000)]
    bundle.process["user"]["additionalGids"] = list(range(1, 5001))
    bundle.runtime.wrapper = ["prlimit", "--nofile=1024"]
    script = "cd /proc/self; grep -c /many mountinfo; echo $V9999; grep Groups status | wc -w"
    assert bundle.output(script).split() == ["1000", "9999", "5001"]


def test_arguments_past_the_kernels_limit(launch):
    launch(["echo", "x" * 200_000], check=False).assert_refused("argument list too long")


def test_a_huge_value_does_not_make_a_huge_message(bundle):
    bundle.linux["rootfsPropagation"] = "x" * MIB
    assert len(bundle.refused("rootfsPropagation").stderr) < 10_000
