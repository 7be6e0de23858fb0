"""`validate`, `spec` and `features`, and the rules that a config must keep."""

import copy
import json
import os

import pytest

from harness.bundle import bind, default_config, tmpfs
from harness.cgroups import pick

ONE_ID = [{"containerID": 0, "hostID": 1000, "size": 1}]


def namespaces(*more):
    return default_config()["linux"]["namespaces"] + [{"type": kind} for kind in more]


def in_user_namespace(**changes):
    return {"linux.namespaces": namespaces("user"), "linux.uidMappings": ONE_ID,
            "linux.gidMappings": ONE_ID, **changes}


def seccomp(**rule):
    return {"defaultAction": "SCMP_ACT_ALLOW",
            "syscalls": [{"names": ["mkdir"], "action": "SCMP_ACT_ERRNO", **rule}]}


def changed(changes):
    """The default config with each value of `changes` put at its dotted path."""
    config = default_config()
    for path, value in changes.items():
        *parents, last = path.split(".")
        place = config
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = copy.deepcopy(value)
    return config


@pytest.fixture
def validate(root, runtime, tmp_path):
    """Validates a config, given as its text or as changes to the default one."""
    (tmp_path / "rootfs").mkdir()

    def run(config, *flags):
        text = config if isinstance(config, str) else json.dumps(changed(config))
        (tmp_path / "config.json").write_bytes(text.encode())
        return runtime("validate", *flags, cwd=tmp_path, check=False)

    return run


def layers(result):
    """The table of `validate --plan`, as each layer's lines."""
    found = {}
    header, *rows = result.assert_ok().stdout.splitlines()
    column = header.index("DETAILS")
    for row in rows:
        if row[:column].strip():
            lines = found[row[:column].strip()] = []
        lines.append(row[column:].strip())
    return found


# Each is a path, a value that is fine there, one that is not, and the start of the message.
RULES = [
    ("ociVersion", "1.0.2-dev", "2.0.0", "ociVersion: '2.0.0' is not a 1.x version"),
    ("ociVersion", "1.9.0", "1.0", "ociVersion: '1.0' is not"),
    ("ociVersion", "1.0.0", None, "ociVersion: is required"),
    ("root", {"path": "rootfs"}, None, "root.path: must name"),
    ("root.path", ".", "config.json", "root.path: 'config.json': not a directory"),
    ("hostname", "h" * 64, "h" * 65, "hostname: is longer than 64"),
    ("annotations", {"a": ""}, {"": "a"}, "annotations: a key is empty"),
    ("annotations", {"a": "1"}, {"a": 1}, "annotations.a: expected a string"),
    ("process.args", ["a", ""], [], "process.args: must name a program"),
    ("process.cwd", "/a", "a", "process.cwd: 'a' is not an absolute path"),
    ("process.env", ["A="], ["=1"], "process.env[0]: must have the form NAME=VALUE"),
    ("process.user.uid", 2**32 - 2, 2**32 - 1, "process.user.uid: 4294967295 is out of range"),
    ("process.user.gid", 1000.0, 0.5, "process.user.gid: expected a whole number"),
    ("process.user.uid", 0, None, "process.user.uid: expected a number, found null"),
    ("process.oomScoreAdj", -1000, 1001, "process.oomScoreAdj: 1001 is out of range"),
    ("process.rlimits", [{"type": "RLIMIT_AS"}], [{"type": "RLIMIT_NOFIEL"}],
     "process.rlimits[0].type: unknown value 'RLIMIT_NOFIEL' (did you mean 'RLIMIT_NOFILE'?)"),
    ("process.rlimits", [{"type": "RLIMIT_CPU"}], [{"type": "RLIMIT_CPU"}] * 2,
     "process.rlimits[1].type: RLIMIT_CPU is listed twice"),
    ("process.rlimits", [{"type": "RLIMIT_CPU", "soft": 1, "hard": 1}],
     [{"type": "RLIMIT_CPU", "soft": 2, "hard": 1}], "process.rlimits[0].soft: 2 is above"),
    ("process.scheduler", {"policy": "SCHED_BATCH", "nice": 19},
     {"policy": "SCHED_BATCH", "nice": 20}, "process.scheduler.nice: 20 is out of range"),
    ("process.scheduler", {"policy": "SCHED_RR", "priority": 1},
     {"policy": "SCHED_IDLE", "priority": 1}, "process.scheduler.priority: is only for"),
    ("process.scheduler", {"policy": "SCHED_DEADLINE", "period": 1},
     {"policy": "SCHED_OTHER", "period": 1}, "process.scheduler: runtime, deadline and period"),
    ("process.ioPriority", {"class": "IOPRIO_CLASS_BE", "priority": 7},
     {"class": "IOPRIO_CLASS_BE", "priority": 8}, "process.ioPriority.priority: 8 is out of"),
    ("process.execCPUAffinity.final", "1-3", "3-1", "process.execCPUAffinity.final: '3-1' is not"),
    ("hooks.poststop", [{"path": "/a"}], [{"path": "a"}], "hooks.poststop[0].path: 'a' is not"),
    ("hooks.prestart", [{"path": "/a", "timeout": 1}], [{"path": "/a", "timeout": 0}],
     "hooks.prestart[0].timeout: 0 is out of range"),
    ("mounts", [bind("/dev/null", "/proc/meminfo")], [bind("/dev/null", "/a/../proc/self/attr")],
     "mounts[0].destination: '/a/../proc/self/attr' is inside /proc"),
    ("mounts", [tmpfs("/process")], [tmpfs("/proc/")], "mounts[0].destination: only a proc"),
    ("mounts", [bind("/", "/a", "nosuid")], [bind("/", "/a", "nosiud")],
     "mounts[0].options: 'nosiud' is not an option of a bind mount (did you mean 'nosuid'?)"),
    ("mounts", [bind(".", "/a")], [bind("", "/a")], "mounts[0].source: a bind mount needs one"),
    ("mounts", [tmpfs("/a")], [{"destination": "/a"}], "mounts[0].type: is required"),
    ("mounts", [{**bind("/", "/a", "idmap"), "uidMappings": ONE_ID, "gidMappings": ONE_ID}],
     [bind("/", "/a", "idmap")], "mounts[0]: an id-mapped mount needs"),
    ("mounts", [{**bind("/", "/a"), "uidMappings": ONE_ID, "gidMappings": ONE_ID}],
     [{**bind("/", "/a"), "uidMappings": ONE_ID}], "mounts[0]: uidMappings and gidMappings must"),
    ("linux.namespaces", namespaces("time"), namespaces("pid"),
     "linux.namespaces[5].type: pid is listed twice"),
    ("linux.namespaces", [{"type": "network"}], [{"type": "net"}],
     "linux.namespaces[0].type: unknown value 'net'"),
    ("linux.namespaces", [{"type": "pid", "path": "/proc/self/ns/pid"}],
     [{"type": "pid", "path": "rootfs"}], "linux.namespaces[0].path: 'rootfs' is not an absolute"),
    ("linux.uidMappings", [], ONE_ID, "linux.uidMappings: needs a user namespace"),
    ("linux.timeOffsets", {}, {"boottime": {"secs": 1}}, "linux.timeOffsets: needs a new time"),
    ("linux.sysctl", {"kernel.shmmax": "1"}, {"kernel.panic": "1"},
     "linux.sysctl.kernel.panic: is in no namespace"),
    ("linux.sysctl", {"net/core/somaxconn": "1"}, {"net/../kernel/panic": "1"},
     "linux.sysctl.net/../kernel/panic: is not the name of a sysctl"),
    ("linux.sysctl", {"net.a/b": "1"}, {"net.//.kernel.panic": "1"},
     "linux.sysctl.net.//.kernel.panic: is not the name of a sysctl"),
    ("linux.sysctl", {"kernel.domainname": "a"}, {"kernel.hostname": "a"},
     "linux.sysctl.kernel.hostname: is set through the hostname field"),
    ("linux.sysctl", {"fs.mqueue.msg_max": "1"}, {"user.max_user_namespaces": "1"},
     "linux.sysctl.user.max_user_namespaces: would change the host"),
    ("linux.netDevices", {"a": {"name": "eth%d"}}, {"a": {"name": "e" * 16}},
     "linux.netDevices.a: 'eeeeeeeeeeeeeeee' is not the name of a network interface"),
    ("linux.devices", [{"path": "/a", "type": "u"}], [{"path": "/a", "type": "a"}],
     "linux.devices[0].type: unknown value 'a'"),
    ("linux.devices", [{"path": "/a", "type": "p"}], [{"path": "/", "type": "p"}],
     "linux.devices[0].path: '/' is not"),
    ("linux.maskedPaths", ["/a"], ["a"], "linux.maskedPaths[0]: 'a' is not an absolute path"),
    ("linux.readonlyPaths", ["/a"], ["a"], "linux.readonlyPaths[0]: 'a' is not an absolute path"),
    ("linux.rootfsPropagation", "", "share", "linux.rootfsPropagation: unknown value 'share'"),
    ("linux.personality", {"domain": "LINUX32"}, {}, "linux.personality.domain: is required"),
    ("linux.memoryPolicy", {"mode": "MPOL_PREFERRED"}, {"mode": "MPOL_BIND"},
     "linux.memoryPolicy.nodes: must not be empty with MPOL_BIND"),
    ("linux.memoryPolicy", {"mode": "MPOL_BIND", "nodes": "0"},
     {"mode": "MPOL_LOCAL", "nodes": "0"}, "linux.memoryPolicy.nodes: must be empty"),
    ("linux.intelRdt.closID", "/", "../a", "linux.intelRdt.closID: '../a' is neither"),
    ("linux.intelRdt.memBwSchema", "MB:0=1", "L3:0=1", "linux.intelRdt.memBwSchema: must start"),
    ("linux.intelRdt.schemata", ["L2:0=f"], ["a\nb"], "linux.intelRdt.schemata[0]: must not hold"),
    ("linux.resources.devices", [{"access": "mr"}], [{"access": "x"}],
     "linux.resources.devices[0].access: 'x' is not made of"),
    ("linux.resources.memory.limit", -1, -2, "linux.resources.memory.limit: -2 is out of range"),
    ("linux.resources.memory.swappiness", 2**64 - 1, 101,
     "linux.resources.memory.swappiness: 101 is out of range"),
    ("linux.resources.hugepageLimits", [{"pageSize": "64KB"}], [{"pageSize": "64kB"}],
     "linux.resources.hugepageLimits[0].pageSize: '64kB' is not a page size"),
    ("linux.resources.blockIO.weightDevice", [{"weight": 10}], [{"major": 8}],
     "linux.resources.blockIO.weightDevice[0]: needs weight or leafWeight"),
    ("linux.resources.rdma", {"a": {"hcaHandles": 1}}, {"a": {}},
     "linux.resources.rdma.a: needs hcaHandles or hcaObjects"),
    ("linux.resources.memory", {"limit": 2, "swap": 2}, {"limit": 2, "swap": 1},
     "linux.resources.memory.swap: counts memory and swap together"),
    ("linux.resources.devices", [{"allow": True, "major": 10}, {"major": 10}],
     [{"allow": True, "major": 10}, {"major": 10, "minor": 229}],
     "linux.resources.devices[1]: cannot deny 'b 10:229 rwm'"),
    ("linux.resources.unified", {}, {"../pids.max": "1"},
     "linux.resources.unified.../pids.max: is not the name of a cgroup file"),
    ("linux.seccomp", {}, {"syscalls": []}, "linux.seccomp.defaultAction: is required"),
    ("linux.seccomp", seccomp(), seccomp(names=[]), "linux.seccomp.syscalls[0].names: must not"),
    ("linux.seccomp", seccomp(errnoRet=5), seccomp(errnoRet=5, action="SCMP_ACT_LOG"),
     "linux.seccomp.syscalls[0].errnoRet: is only for"),
    ("linux.seccomp", seccomp(args=[{"index": 5, "op": "SCMP_CMP_EQ"}]),
     seccomp(args=[{"index": 6, "op": "SCMP_CMP_EQ"}]),
     "linux.seccomp.syscalls[0].args[0].index: 6 is out of range"),
    ("linux.seccomp", {**seccomp(action="SCMP_ACT_NOTIFY"), "listenerPath": "/a"},
     seccomp(action="SCMP_ACT_NOTIFY"), "linux.seccomp.syscalls[0].action: SCMP_ACT_NOTIFY needs"),
    ("linux.seccomp", {**seccomp(), "listenerMetadata": "a", "listenerPath": "/a"},
     {**seccomp(), "listenerMetadata": "a"}, "linux.seccomp.listenerMetadata: needs"),
]


@pytest.mark.parametrize("path, good, bad, message", RULES, ids=[rule[0] for rule in RULES])
def test_a_rule_lets_the_good_value_pass_and_names_the_bad_one(validate, path, good, bad, message):
    accepted = validate({path: good})
    assert (accepted.status, accepted.stdout, accepted.stderr) == (0, "config.json is valid\n", "")
    validate({path: bad}).assert_refused(f"stockade: config.json: {message}")


@pytest.mark.parametrize("kind, path, value", [
    ("uts", "hostname", "a"),
    ("uts", "domainname", "a"),
    ("mount", "linux.maskedPaths", ["/a"]),
    ("mount", "linux.readonlyPaths", ["/a"]),
    ("network", "linux.netDevices", {"eth0": {}}),
    ("network", "linux.sysctl", {"net.core.somaxconn": "1"}),
    ("ipc", "linux.sysctl", {"kernel.sem": "1"}),
])
def test_a_field_that_would_change_the_host_needs_its_namespace(validate, kind, path, value):
    validate({path: value, "linux.namespaces": [{"type": kind}]}).assert_ok()
    validate({path: value, "linux.namespaces": []}).assert_refused(path, f"{kind} namespace")


def test_a_config_that_asks_for_a_virtual_machine_never_runs_as_a_container(bundle):
    bundle.config["vm"] = {}
    bundle.refused('a VM needs "vm": {"enabled": true}')
    bundle.runtime.refuses("validate", bundle.path, saying='a VM needs "vm": {"enabled": true}')


def test_a_sysctl_is_refused_in_the_callers_own_namespace_named_by_path(validate):
    joined = {"linux.namespaces": [{"type": "network", "path": f"/proc/{os.getpid()}/ns/net"}]}
    validate(joined).assert_ok()
    validate({**joined, "linux.sysctl": {"net.core.somaxconn": "1"}}).assert_refused(
        "would change the host, whose network namespace is joined")


@pytest.mark.parametrize("path, value, message", [
    ("linux.gidMappings", [], "linux.gidMappings: is required with a new user namespace"),
    ("process.user.uid", 1, "process.user.uid: 1 is not in linux.uidMappings"),
    ("linux.uidMappings", ONE_ID + [{"containerID": 1, "hostID": 999, "size": 2}],
     "linux.uidMappings[1]: overlaps uidMappings[0]"),
    ("linux.uidMappings", [{"hostID": 1, "size": 2**32 - 1}], "reaches beyond the highest id"),
])
def test_id_mappings_are_checked(validate, path, value, message):
    validate(in_user_namespace()).assert_ok()
    validate(in_user_namespace(**{path: value})).assert_refused(message)


def test_limits_are_judged_by_the_hosts_cgroup_version(validate):
    v1 = {"linux.resources.memory.swappiness": 0}
    v2 = {"linux.resources.unified": {"pids.max": "1"}}
    validate(pick(v1, v2)).assert_ok()
    validate(pick(v2, v1)).assert_refused("config.json: linux.resources.", "cgroup v2")


def test_the_console_size_matters_only_with_a_terminal(validate):
    size = {"process.consoleSize": {"height": 70000, "width": 1}}
    validate(size).assert_ok()
    validate({**size, "process.terminal": True}).assert_refused("consoleSize.height")


def test_all_problems_are_listed_at_once_and_each_once(validate):
    result = validate({"process.cwd": 7, "process.env": ["secret"], "process.noNewPrivilege": True,
                       "linux.maskedPaths": ["a"], "root.path": "absent"})
    assert result.status == 1 and result.stdout == ""
    assert result.stderr.splitlines() == [
        "stockade: warning: config.json: process.noNewPrivilege: unknown key"
        " (did you mean 'noNewPrivileges'?)",
        "stockade: config.json: process.cwd: expected a string, found a number",
        "stockade: config.json: process.env[0]: must have the form NAME=VALUE",
        "stockade: config.json: linux.maskedPaths[0]: 'a' is not an absolute path",
        "stockade: config.json: root.path: 'absent': no such file or directory",
    ]


@pytest.mark.parametrize("changes, warning", [
    ({"linux.secomp": {}}, "linux.secomp: unknown key (did you mean 'seccomp'?)"),
    ({"org": {"example": 1}}, "org: unknown key"),
    ({"linux.resources.memory.kernel": 1}, "memory.kernel is ignored"),
    ({"process": None}, "'start' will fail"),
    ({"process.capabilities.bounding": ["CAP_NEW"]}, "unknown capabilities: CAP_NEW"),
    ({"mounts": [tmpfs("a")]}, "a relative destination is deprecated; using '/a'"),
    ({"mounts": [bind("/", "/a", "size=1k")]}, "a bind mount ignores 'size=1k'"),
    ({"mounts": [tmpfs("/a", "NOSUID", "noswap")]}, "filesystem (did you mean 'nosuid'?)"),
    ({"mounts": [bind("/", "/a", "tmpcopyup")]}, "ignoring tmpcopyup"),
    ({"mounts": [bind("absent", "/a")]}, "mounts[0].source: 'absent': no such file"),
])
def test_a_warning_leaves_the_config_valid(validate, changes, warning):
    [line] = validate(changes).assert_ok().stderr.splitlines()
    assert line.startswith("stockade: warning: ") and warning in line


def test_files_as_people_save_them_give_the_same_plan(validate):
    clean = json.dumps(changed({"process.user.uid": 1000}), indent=1)
    expected = layers(validate(clean, "--plan"))
    assert "no-new-privs" in expected and expected["user"] == ["1000:0"]
    for text in ("\ufeff" + clean, clean.replace("\n", "\r\n"), clean.replace("1000", "1000.0"),
                 clean.replace("1000", "1e3"), clean.replace("noNewPriv", "NoNewPriv")):
        assert layers(validate(text, "--plan")) == expected


@pytest.mark.parametrize("text, message", [
    ('{\n "root": {,}}', "config.json: line 2, column 11"),
    ("[]", "config.json: expected an object, found an array"),
    ('{"ociVersion": "1.3.0", "root": {"path": "rootfs", "path": "."}}', "root.path: the key is"),
    ('{"ociVersion": "1.3.0", "root": {"path": "rootfs", "Path": "."}}', "root.Path: repeats"),
])
def test_a_broken_file_gets_one_line(validate, text, message):
    validate(text).assert_refused(message)


def test_the_plan_shows_each_layer_in_order_with_what_it_does(validate, tmp_path):
    plan = layers(validate(in_user_namespace(**{
        "linux.namespaces": [{"type": kind} for kind in ("user", "uts", "mount", "time")]
        + [{"type": "pid", "path": "/proc/self/ns/pid"}],
        "linux.timeOffsets": {"boottime": {"secs": 5}},
        "hostname": "box",
        "root.readonly": True,
        "mounts": [tmpfs("/a", "nosuid", "size=1k"), bind("/etc", "/b", "ro", "rnodev")],
        "linux.sysctl": {"kernel.domainname": "d"},
        "linux.maskedPaths": ["/m"],
        "linux.readonlyPaths": ["/r"],
        "linux.seccomp": seccomp(names=["mkdir", "future"]),
        "process.env": ["TOKEN=secret"],
        "process.oomScoreAdj": 9,
        "process.scheduler": {"policy": "SCHED_BATCH"},
        "process.rlimits": [{"type": "RLIMIT_CORE", "soft": 1, "hard": 2}],
        "process.capabilities": {"bounding": ["CAP_KILL"]},
    }), "--plan"))
    expected = {
        "oom-score": ["9"],
        "joined-namespaces": ["pid /proc/self/ns/pid"],
        "user-namespace": [f"{ids} 0-0 are 1000-1000 on the host" for ids in ("uids", "gids")],
        "net-ipc-uts-namespaces": ["uts"],
        "mount-pid-namespaces": ["mount time"],
        "clock-offsets": ["boottime +5 s +0 ns"],
        "rootfs": [f"{tmp_path}/rootfs"],
        "mounts": ["/a: tmpfs (nosuid,size=1k)", "/b: rbind /etc (ro,rnodev)"],
        "devices": ["the standard ones"],
        "enter-root": ["pivot_root"],
        "environment": ["TOKEN"],
        "host-names": ["hostname box"],
        "sysctls": ["kernel/domainname=d"],
        "read-only-paths": ["/r"],
        "masked-paths": ["/m"],
        "root-flags": ["read-only"],
        "scheduling": ["SCHED_BATCH"],
        "groups": ["none"],
        "rlimits": ["RLIMIT_CORE soft 1 hard 2"],
        "user": ["0:0"],
        "program": ["sleep (in /)"],
        "capabilities": ["bounding CAP_KILL"],
    }
    assert {layer: plan.get(layer) for layer in expected} == expected
    order = list(plan).index
    assert order("user-namespace") < order("mounts") < order("enter-root") < order("seccomp")
    assert plan["seccomp"][-1] == "note: no rule for unknown system calls: future"
    assert os.listdir(tmp_path / "rootfs") == []


def test_validate_takes_a_folder_or_a_file(validate, runtime, tmp_path):
    validate({})
    for operand in tmp_path, tmp_path / "config.json":
        assert runtime("validate", operand, cwd="/").stdout == f"{tmp_path}/config.json is valid\n"
    runtime.refuses("validate", tmp_path / "rootfs", saying="config.json': no such file")


def test_spec_never_replaces_a_config(runtime, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    runtime.refuses("spec", "--bundle", tmp_path, saying="exists; remove it first")
    assert (tmp_path / "config.json").read_text() == "mine"


@pytest.mark.parametrize("fixture, flags", [("bundle", []), ("rootless_bundle", ["--rootless"])])
def test_the_config_from_spec_is_valid_and_runs(request, fixture, flags):
    bundle = request.getfixturevalue(fixture)
    bundle.runtime("spec", "--bundle", bundle.path, *flags)
    assert bundle.runtime("validate", bundle.path).stderr == ""
    bundle.config = json.loads((bundle.path / "config.json").read_text())
    assert set(bundle.process["capabilities"]) == {"bounding", "effective", "permitted"}
    bundle.process["terminal"] = False
    output = bundle.output("id -u; hostname; touch /a 2>&- || echo read-only")
    assert output.split() == ["0", "stockade", "read-only"]


def test_a_config_accepts_all_that_features_lists(validate, runtime):
    features = runtime("features").json()
    linux, filters = features["linux"], features["linux"]["seccomp"]
    assert "rro" in features["mountOptions"] and linux["mountExtensions"]["idmap"]["enabled"]
    assert "io.stockade." in features["potentiallyUnsafeConfigAnnotations"]
    rules = [{"names": ["kill"], "action": action, "args": [{"value": value, "op": "SCMP_CMP_EQ"}]}
             for value, action in enumerate(filters["actions"])]
    rules += [{"names": [name], "action": "SCMP_ACT_LOG", "args": [{"op": operator}]}
              for name, operator in zip("dup pipe2 fsync flock ioctl lseek fcntl".split(),
                                        filters["operators"], strict=True)]
    everything = in_user_namespace(**{
        "linux.namespaces": [{"type": kind} for kind in linux["namespaces"]],
        "hooks": {stage: [{"path": "/a"}] for stage in features["hooks"]},
        "process.capabilities.bounding": linux["capabilities"],
        "mounts": [bind("/", "/a", option) for option in features["mountOptions"]],
        "linux.seccomp": {"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/a",
                          "syscalls": rules, "flags": filters["supportedFlags"]},
    })
    for version in features["ociVersionMin"], features["ociVersionMax"]:
        assert "unknown" not in validate({**everything, "ociVersion": version}).assert_ok().stderr
    for arch in filters["archs"]:
        profile = {**seccomp(), "architectures": [arch]}
        validate({"linux.seccomp": profile}).assert_ok()
    for mode in linux["memoryPolicy"]["modes"]:
        nodes = "" if mode in ("MPOL_DEFAULT", "MPOL_LOCAL") else "0"
        validate({"linux.memoryPolicy": {"mode": mode, "nodes": nodes,
                                         "flags": linux["memoryPolicy"]["flags"]}}).assert_ok()
