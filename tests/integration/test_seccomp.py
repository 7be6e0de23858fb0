"""linux.seccomp, as the kernel enforces it."""

import ctypes
import errno
import json
import operator
import os
import platform
import random
import select
import signal
import socket

import pytest

from harness import SANITIZED, host, syscalls
from harness.bundle import new_id

# They take no argument and change nothing, so any rule can be tried on them.
HARMLESS = ["sched_yield", "munlockall"]
KNOWN = [name for name in map(syscalls.name, range(440)) if not name.isdigit()]


def profile(*rules, default="ALLOW", **fields):
    return {"defaultAction": f"SCMP_ACT_{default}", "syscalls": list(rules), **fields}


def rule(names, action, **fields):
    return {"names": [names] if isinstance(names, str) else names,
            "action": f"SCMP_ACT_{action}", **fields}


def call(name, *arguments):
    return ["probe", "syscall", syscalls.number(name), *arguments]


@pytest.mark.parametrize("action, fields, status, output", [
    ("ERRNO", {}, 0, "EPERM"), ("ERRNO", {"errnoRet": errno.ENOSPC}, 0, "ENOSPC"),
    ("LOG", {}, 0, "ok"), ("ALLOW", {}, 0, "ok"), ("TRACE", {}, 0, "ENOSYS"),
    *((action, {}, 128 + signal.SIGSYS, "") for action in ("KILL", "KILL_PROCESS", "TRAP"))])
def test_each_action(bundle, launch, action, fields, status, output):
    bundle.linux["seccomp"] = profile(rule(["sched_yield", "from_the_future"], action, **fields))
    result = launch(call("sched_yield"), check=False)
    assert (result.status, result.stdout.strip()) == (status, output)


@pytest.mark.parametrize("uid", [0, 1000])
def test_it_is_loaded_without_no_new_privileges_and_lends_no_capability(bundle, launch, uid):
    bundle.linux["seccomp"] = profile(rule("sched_yield", "ERRNO"))
    status = host.parse_status(launch(["cat", "/proc/self/status"], noNewPrivileges=False,
                                      user={"uid": uid, "gid": 0}).stdout)
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "0", 0)


def test_the_default_errno_and_enosys_for_calls_newer_than_the_profile(bundle):
    allowed = [name for name in KNOWN if name != "sched_yield"]
    bundle.linux["seccomp"] = profile(rule(allowed, "ALLOW"), default="ERRNO",
                                      defaultErrnoRet=errno.EACCES)
    assert bundle.output(call("sched_yield")) == "EACCES"
    assert bundle.output(call("landlock_create_ruleset")) == "ENOSYS"


def test_a_profile_need_not_allow_the_calls_of_the_set_up(bundle, launch):
    bundle.linux["seccomp"] = profile(rule(
        ["mount", "setgroups", "setresuid", "setresgid", "capset", "chdir", "fchdir", "sendmsg",
         "close_range", "openat2", "setsid", "faccessat2", "setrlimit"], "KILL_PROCESS"))
    assert launch(call("sched_yield"), user={"uid": 5, "gid": 5}, cwd="/tmp").stdout == "ok\n"


@pytest.mark.parametrize("action", ["KILL_PROCESS", "ERRNO"])
def test_a_profile_that_allows_nothing_fails_create(bundle, action):
    bundle.linux["seccomp"] = profile(default=action)
    if action == "ERRNO" and SANITIZED:
        pytest.skip("under ASan a process that may not exit hangs instead of crashing")
    bundle.refused("seccomp")


def test_flags(bundle):
    bundle.linux["seccomp"] = profile(rule("sched_yield", "ERRNO"), flags=[
        f"SECCOMP_FILTER_FLAG_{name}" for name in ("TSYNC", "LOG", "SPEC_ALLOW")])
    assert bundle.output(call("sched_yield")) == "EPERM"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x32 exists only on x86-64")
def test_another_abi_does_not_get_round_a_rule(bundle):
    x32_call = ["probe", "syscall", 0x40000000 + syscalls.number("sched_yield")]
    bundle.linux["seccomp"] = profile(rule("sched_yield", "ERRNO", errnoRet=errno.ENOSPC))
    assert bundle.run(x32_call, check=False).status == 128 + signal.SIGSYS
    bundle.linux["seccomp"]["architectures"] = ["SCMP_ARCH_X86_64", "SCMP_ARCH_X32"]
    assert bundle.output(x32_call) == "ENOSPC"


COMPARISONS = {"EQ": operator.eq, "NE": operator.ne, "LT": operator.lt, "LE": operator.le,
               "GT": operator.gt, "GE": operator.ge}
# Around the places where the two 32-bit halves of a comparison meet.
EDGES = [0, 1, 5, 2**31, 2**32 - 1, 2**32, 2**32 + 5, 2**63, 2**64 - 1]


def random_condition(rng, index):
    condition = {"index": index, "value": rng.choice(EDGES),
                 "op": "SCMP_CMP_" + rng.choice([*COMPARISONS, "MASKED_EQ"])}
    if condition["op"].endswith("MASKED_EQ"):
        condition["valueTwo"] = condition["value"] & rng.choice(EDGES)
    return condition


def matches(conditions, arguments):
    def holds(condition):
        argument, name = arguments[condition["index"]], condition["op"].removeprefix("SCMP_CMP_")
        if name == "MASKED_EQ":
            return argument & condition["value"] == condition["valueTwo"]
        return COMPARISONS[name](argument, condition["value"])

    repeats = len({each["index"] for each in conditions}) < len(conditions)
    return (any if repeats else all)(map(holds, conditions))


def test_random_profiles_give_the_stated_verdict_cached_or_not(request, bundle):
    rng = random.Random(request.config.option.seed)
    for _ in range(300 if request.config.option.full else 12):
        rules = [rule(name, "ERRNO", errnoRet=rng.choice([errno.EIO, errno.EDOM]),
                      args=[random_condition(rng, rng.randrange(6))
                            for _ in range(rng.randint(1, 3))]) for name in HARMLESS]
        trials = [(each, [rng.choice(EDGES) for _ in range(6)]) for each in rules * 12]
        bundle.linux["seccomp"] = profile(*rules)
        script = "\n".join(" ".join(map(str, call(each["names"][0], *arguments)))
                           for each, arguments in trials)
        expected = [errno.errorcode[each["errnoRet"]] if matches(each["args"], arguments) else "ok"
                    for each, arguments in trials]
        for attempt in "compiled", "cached":
            assert bundle.output(script).split() == expected, (attempt, rules)


def test_a_damaged_cache_entry_is_not_trusted(bundle, runtime):
    bundle.linux["seccomp"] = profile(rule("sched_yield", "ERRNO"))
    bundle.run(["true"])
    [entry] = (path for path in runtime.root.glob(".*/**/*") if path.is_file())
    intact = entry.read_bytes()
    for damaged in b"", intact[:-8], intact[:-12] + bytes(12), bytes(len(intact)):
        entry.write_bytes(damaged)
        assert bundle.output(call("sched_yield")) == "EPERM"


def answer(listener, error):
    """Answers one notification with an errno, and returns the number of the call."""
    library = ctypes.CDLL("libseccomp.so.2")
    assert select.select([listener], [], [], host.PATIENCE)[0]
    request, response = ctypes.POINTER(ctypes.c_int32)(), ctypes.POINTER(ctypes.c_int32)()
    assert library.seccomp_notify_alloc(ctypes.byref(request), ctypes.byref(response)) == 0
    library.seccomp_api_get()
    assert library.seccomp_notify_receive(listener, request) == 0
    # Both start with the 64-bit id. Word 4 is the request's call and the response's error.
    response[0], response[1], response[4] = request[0], request[1], -error
    assert library.seccomp_notify_respond(listener, response) == 0
    return request[4]


@pytest.mark.parametrize("command", ["run", "exec"])
def test_an_agent_gets_the_listener_and_the_state(bundle, runtime, background, tmp_path, command):
    bundle.linux["seccomp"] = profile(rule(["sched_yield", "sendmsg"], "NOTIFY"),
                                      listenerPath=str(tmp_path / "agent"), listenerMetadata="meta")
    id = new_id()
    with socket.socket(socket.AF_UNIX) as agent, open(tmp_path / "out", "w") as out:
        agent.bind(str(tmp_path / "agent"))
        agent.listen()
        agent.settimeout(host.PATIENCE)
        if command == "exec":
            bundle.start(id=id)
            agent.accept()[0].close()
        words = [id, *call("sched_yield")] if command == "exec" else [
            "-b", bundle.write(call("sched_yield")), id]
        process = background(runtime.popen(command, *words, stdout=out))
        with agent.accept()[0] as connection:
            text, [listener], _, _ = socket.recv_fds(connection, 65536, 2)
    message = json.loads(text)
    assert (message["fds"], message["metadata"]) == (["seccompFd"], "meta")
    assert (message["state"]["id"], message["state"]["bundle"]) == (id, str(bundle.path))
    assert host.process_status(message["pid"])["Seccomp"] == "2"
    assert answer(listener, errno.EDOM) == syscalls.number("sched_yield")
    os.close(listener)
    assert process.wait(host.PATIENCE) == 0 and (tmp_path / "out").read_text() == "EDOM\n"


def test_notify_needs_an_agent_and_may_not_trap_write(bundle, tmp_path):
    bundle.linux["seccomp"] = profile(rule("sched_yield", "NOTIFY"))
    bundle.refused("listenerPath")
    bundle.linux["seccomp"]["listenerPath"] = str(tmp_path / "absent")
    bundle.refused("absent")
    bundle.linux["seccomp"]["syscalls"] = [rule("write", "NOTIFY")]
    bundle.refused("write")


def test_the_listener_path_is_ignored_without_a_notify_rule(bundle):
    bundle.linux["seccomp"] = profile(rule("sched_yield", "ERRNO"), listenerPath="/absent")
    assert bundle.output(call("sched_yield")) == "EPERM"


def test_only_distinct_rules_count_towards_the_limit_on_conditions(bundle):
    def denials(values):
        return profile(*(rule("sched_yield", "ERRNO",
                              args=[{"index": 0, "op": "SCMP_CMP_EQ", "value": value}])
                         for value in values))

    bundle.linux["seccomp"] = denials([1, 2] * 2500)
    assert bundle.output(call("sched_yield", 2)) == "EPERM"
    bundle.linux["seccomp"] = denials(range(20000))
    bundle.refused("linux.seccomp.syscalls: more than 4096 rules have conditions")
