"""Changing the policy and the secrets of a running container."""

import concurrent.futures
import json
import os
import signal
import ssl

import pytest

from harness import eventually
from harness.egress import NXDOMAIN, configure, monitor_of, net, proxies, receive_all

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

API, WWW = "api.example.com", "www.example.org"
ECHO = f"tcp:{API}:{net.ECHO_PORT}"


@pytest.fixture
def change(pod, runtime):
    def run(command, *words, **options):
        return runtime("egress", command, pod.container.id, *words, **options)

    return run


@pytest.fixture
def token(runtime, tmp_path):
    """The file of the secret `token`. `token.grant` is its entry in the operator config."""
    class Token:
        file = tmp_path / "token"
        grant = {"file": str(file), "hosts": [API], "header": "Authorization"}

    Token.file.write_text("first\n")
    Token.file.chmod(0o600)
    configure(runtime, secrets={"token": Token.grant})
    return Token


def inspected(container):
    report = container.runtime("inspect", "--format", "json", container.id).json()
    return next(layer for layer in report["layers"] if layer["name"] == "egress")


def value_seen(pod, internet):
    """What the server gets in place of the placeholder."""
    pod.container.exec(f'curl -fsS -H "Authorization: $TOKEN" https://{API}')
    value = internet.requests()[-1].split()[-1]
    return None if value.startswith("stockade-placeholder-") else value


def echoes(peer):
    peer.sendall(b"x")
    return peer.recv(1) == b"x"


def test_set_replaces_the_policy_and_is_logged(pod, change):
    container = pod.start(API)
    [proxy], old_address = proxies(), pod.ask(API)[1]
    assert change("set", WWW, "*.example.net:80").stdout == f"*.example.net:80 {WWW}\n"
    assert " 200 " in pod.get(WWW) and " 200 " in pod.get("other.example.net")
    assert pod.ask(API) == (NXDOMAIN, None) and " 403 " in pod.get(old_address, name=API)
    notice = pod.await_event(kind="policy")
    assert notice["reason"] == "stockade egress set"
    assert notice["policy"] == f"*.example.net:80 {WWW}"
    layer = inspected(container)
    assert (layer["policy"], layer["policyAtCreate"]) == (notice["policy"], API)
    assert proxies() == [proxy]


def test_only_the_connections_that_are_no_longer_allowed_end(pod, change):
    pod.start(f"{ECHO} {net.OTHER}:{net.ECHO_PORT} tcp:{WWW}:{net.ECHO_PORT}")
    with pod.connect(API, net.ECHO_PORT) as by_name, \
            pod.connect(net.OTHER, net.ECHO_PORT) as by_address, \
            pod.connect(WWW, net.ECHO_PORT) as kept:
        assert echoes(by_name) and echoes(by_address) and echoes(kept)
        change("deny", API)
        assert receive_all(by_name) == b"" and echoes(by_address)
        change("set", f"tcp:{WWW}:{net.ECHO_PORT}")
        assert receive_all(by_address) == b"" and echoes(kept)
    assert pod.await_event(name=API, verdict="deny")["port"] == net.ECHO_PORT


def test_allow_and_deny_add_one_rule(pod, change):
    pod.start("none")
    assert change("allow", "*.example.org").stdout == "*.example.org\n"
    assert change("deny", WWW).stdout == f"*.example.org deny:{WWW}\n"
    assert pod.ask(WWW)[1] is None and " 200 " in pod.get("a.b.example.org")
    assert "stays denied" in change("allow", f"{WWW}:443").stderr
    change("allow", WWW)
    assert " 200 " in pod.get(WWW)
    causes = [event["reason"] for event in pod.events() if event["kind"] == "policy"]
    assert [cause.removeprefix("stockade egress ") for cause in causes] == [
        "allow *.example.org", f"deny {WWW}", f"allow {WWW}:443", f"allow {WWW}"]


def test_changes_that_come_together_all_count(pod, change):
    container = pod.start("none")
    names = [f"host{number}.test" for number in range(8)]
    with concurrent.futures.ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: change("allow", name), names))
    assert inspected(container)["policy"].split() == names


def test_the_floor_still_applies(pod, change, runtime):
    configure(runtime, floor={"egress": f"{API} {WWW}"})
    pod.start()
    change("deny", WWW)
    assert " 200 " in pod.get(API) and pod.ask(WWW)[1] is None
    assert "the operator's floor" in change("set", "other.example.net", "mode=audit").stderr
    assert pod.ask("other.example.net")[1] is None


def test_a_bad_change_changes_nothing(pod, change, runtime, token, bundle):
    container = pod.start(API)
    for words, phrase in ((["set", WWW, "x:99999"], "from 1 to 65535"),
                          (["set", "upstream=host"], "only a new container"),
                          (["set", "secret=token"], "created without it"),
                          (["set", "profile=web"], "has no profiles.web"),
                          (["set", f"read:{WWW}/*"], "does not trust the proxy"),
                          (["deny", f"DELETE:{API}/*"], "does not trust the proxy"),
                          (["allow", WWW, "mode=audit"], "not a rule that allows"),
                          (["allow", f"https://{WWW}"], "is a URL"), (["set", " "], "empty")):
        change(*words, check=False).assert_refused(phrase)
    assert inspected(container)["policy"] == API and pod.events() == []
    runtime.refuses("egress", "set", "nobody", API, saying="does not exist")
    runtime.refuses("egress", "set", bundle.start().id, API, saying="has no egress policy")


def test_a_rule_by_method_can_be_added_for_a_new_host(pod, change):
    pod.start(f"read:{API}/*")
    change("allow", f"read:{WWW}/")
    assert "over HTTP" in pod.curl(f"https://{WWW}/").stdout
    assert "is refused" in pod.curl("-X", "DELETE", f"https://{WWW}/").stdout


def test_a_change_outlives_a_restart_and_applies_to_the_whole_pod(pod, change):
    pod.start(API)
    pod.start()
    change("set", WWW)
    os.kill(*proxies(), signal.SIGKILL)
    pod.await_event(kind="restart")
    # An engine restarts a container with the annotation that it had.
    assert pod.bundle(API).output(f"curl -sS {WWW}; ! curl -s {API}").startswith(WWW)


@pytest.mark.long
def test_a_proxy_that_hangs_is_replaced_by_a_change(pod, change):
    pod.start(API)
    os.kill(*proxies(), signal.SIGSTOP)
    change("set", WWW)
    assert pod.ask(API)[1] is None and " 200 " in pod.get(WWW)
    assert "did not answer" in pod.await_event(kind="restart")["reason"]


def test_a_dead_monitor_or_an_earlier_release_is_named(pod, change, runtime):
    container = pod.start(API)
    [file] = runtime.root.glob(".egress/*.json")
    record = file.read_text()
    file.write_text(json.dumps({**json.loads(record), "hasMonitor": None}))
    change("set", WWW, check=False).assert_refused("an earlier release", "restart the container")
    assert runtime("egress", "reload", check=False).status == 1
    file.write_text(record)
    os.kill(monitor_of(*proxies()), signal.SIGKILL)
    eventually(lambda: "has died" in inspected(container)["detail"])
    change("set", WWW, check=False).assert_refused("has died")


def test_a_secret_follows_its_file(pod, internet, token):
    container = pod.start(f"{API} secret=token")
    assert value_seen(pod, internet) == "first"

    def await_notices(count):
        eventually(lambda: len([e for e in pod.events() if e["kind"] == "secret"]) == count)

    (new := token.file.with_name("new")).write_text("second")
    new.rename(token.file)
    await_notices(1)
    assert value_seen(pod, internet) == "second"
    token.file.unlink()
    await_notices(2)
    assert value_seen(pod, internet) is None and inspected(container)["revokedSecrets"] == ["token"]
    new.write_text("third")
    token.file.symlink_to(new)
    await_notices(3)
    assert value_seen(pod, internet) == "third"
    assert [event["reason"] for event in pod.events() if event["kind"] == "secret"] == [
        "replaced", "revoked", "restored"]
    assert not any(value in str(pod.events()) for value in ("first", "second", "third"))


def test_an_open_connection_gets_the_new_value_and_ends_with_the_secret(pod, internet, token):
    container = pod.start(f"{API} secret=token")
    placeholder = container.exec("echo $TOKEN").stdout.strip()
    trust = ssl.create_default_context(cadata=container.exec("cat /dev/stockade/ca.crt").stdout)
    with trust.wrap_socket(pod.connect(API, 443), server_hostname=API) as peer:
        def ask():
            before, answer = len(internet.requests()), b""
            peer.sendall(f"GET / HTTP/1.1\r\nHost: {API}\r\n"
                         f"Authorization: {placeholder}\r\n\r\n".encode())
            while not answer.endswith(b"over HTTP/1.1\n"):
                answer += peer.recv(4096) or pytest.fail("the connection ended")
            return eventually(lambda: internet.requests()[before:])[0].split()[-1]

        assert ask() == "first"
        token.file.write_text("second\n")
        pod.await_event(kind="secret")
        assert ask() == "second"
        token.file.unlink()
        assert receive_all(peer) == b""


def test_set_drops_a_secret_and_brings_it_back_if_it_is_granted(pod, internet, change, runtime,
                                                                token):
    pod.start(f"{API} secret=token")
    change("set", API)
    assert value_seen(pod, internet) is None
    change("set", API, "secret=token")
    assert value_seen(pod, internet) == "first"
    configure(runtime)
    change("set", API, "secret=token", check=False).assert_refused("grants no such secret")


@pytest.mark.parametrize("target", ["one", "all"])
def test_reload_drops_a_grant_that_has_left_the_config(pod, internet, runtime, token, target):
    container = pod.start(f"{API} secret=token")

    def reload():
        return runtime("egress", "reload", *[container.id] * (target == "one"))

    assert reload().stdout == "" and value_seen(pod, internet) == "first"
    configure(runtime, secrets={"token": {**token.grant, "namespaces": ["another"]}})
    assert reload().stdout.startswith(f"{container.id}: dropped 'secret=token'")
    assert value_seen(pod, internet) is None
    assert pod.await_event(kind="secret")["reason"] == "revoked"
    configure(runtime, secrets={"token": {**token.grant, "hosts": [API, WWW]}})
    assert f"only a new container can send it to {WWW}" in reload().stderr
    assert value_seen(pod, internet) == "first"
    (runtime.folder / "operator.json").unlink()
    reload()
    assert value_seen(pod, internet) is None


def test_reload_drops_a_grant_although_another_setting_is_wrong(pod, internet, change, runtime,
                                                                token, tmp_path):
    pod.start(f"{API} secret=token")
    configure(runtime, egress={"caFiles": [str(tmp_path / "missing.pem")]})
    change("reload", check=False).assert_refused("missing.pem", "dropped 'secret=token'")
    assert value_seen(pod, internet) is None


def test_reload_takes_a_new_floor_and_new_resolvers(pod, change, runtime):
    pod.start(f"{API} {WWW}")
    configure(runtime, floor={"egress": API}, egress={"resolvers": [net.OTHER_RESOLVER]})
    pod.bundle().refused("stockade egress reload")
    assert len(change("reload").stdout.splitlines()) == 2
    assert pod.ask(WWW)[1] is None and pod.bundle().output(f"curl -sS {API}").startswith(API)
    configure(runtime)
    assert change("reload").stdout == "" and pod.ask(WWW)[1] is None
    runtime.set_operator_config("{")
    change("reload", check=False).assert_refused("operator.json")
    configure(runtime)


def test_reload_withdraws_the_hosts_network(pod, change, runtime):
    configure(runtime, egress={"hostUpstream": True})
    pod.start(f"{API} upstream=host")
    assert change("set", WWW).stdout == f"{WWW} upstream=host\n" and " 200 " in pod.get(WWW)
    configure(runtime)
    assert "hostUpstream" in change("reload").stdout and pod.ask(WWW)[1] is None
    change("allow", WWW, check=False).assert_refused("needs egress.hostUpstream")


def test_an_ordinary_user_changes_a_policy(rootless_bundle, rootless_runtime):
    configure(rootless_runtime, egress={"hostUpstream": True})
    rootless_bundle.annotations["io.stockade.egress"] = "upstream=host none"
    container = rootless_bundle.start()
    fetch = f"wget -qO- {net.PUBLIC}"
    assert container.exec(fetch, check=False).status != 0
    rootless_runtime("egress", "allow", container.id, f"{net.PUBLIC}:80")
    os.kill(*proxies(), signal.SIGKILL)
    assert "over HTTP" in container.exec(fetch).stdout
