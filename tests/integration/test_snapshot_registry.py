"""`snapshot push`, `pull` and `from=REFERENCE`, with Debian's docker-registry."""

import base64
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import threading
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from harness import RUNTIME, eventually
from harness.bundle import new_id
from harness.registry_front import FlakyRelay, Front
from harness.snapshots import Snapshots, archive, entry

from conformance.support import registry as registries

MIB = 1 << 20


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with registries.start(tmp_path_factory.mktemp("secure"), 5001) as secure, \
            registries.start(tmp_path_factory.mktemp("open"), 5002, secure=False) as plain:
        yield secure, plain


@pytest.fixture
def secure(servers, runtime):
    runtime.env["REGISTRY_AUTH_FILE"] = str(servers[0].auth_file)
    return servers[0]


@pytest.fixture
def front(servers):
    with Front(servers[1].host) as server:
        yield server


class Node(Snapshots):
    """A runtime that can be given an empty store, as another machine would have."""

    def configure(self, engine=None, max_bytes=None, **settings):
        self.grant(engine, **({"maxBytes": max_bytes} if max_bytes else {}))
        path = self.runtime.folder / "operator.json"
        self.runtime.set_operator_config({**json.loads(path.read_text()), "registries": settings})

    def move(self, **settings):
        self.store = self.runtime.folder / new_id()
        self.configure(**settings)

    def make_large(self, name, size=3 * MIB):
        """Returns the content of its one file, /data."""
        content = random.Random(name).randbytes(size)
        self("import", "-", name, input=archive(entry("data", content)))
        return content

    def data(self, name):
        return (self.store / "local/layers" / self.inspect(name)["id"] / "fs/data").read_bytes()


@pytest.fixture
def node(bundle):
    return Node(bundle)


def repository(server):
    return f"{server.host}/team/{new_id()}"


def tool(*words):
    return subprocess.run([str(each) for each in words], check=True, stdout=subprocess.PIPE,
                          stdin=subprocess.DEVNULL, text=True).stdout


def layers_of(reference, server):
    return json.loads(tool("skopeo", "inspect", "--raw", "--authfile", server.auth_file,
                           f"docker://{reference}"))["layers"]


def test_a_chain_arrives_whole_over_tls_with_a_password(node, secure):
    node.make("parent", "mkdir /d; echo 1 >/d/a; echo 2 >/d/b; ln /d/b /d/c; rm /etc/group")
    node.make("child", "rm /d/a; chmod 700 /d; ln -s b /d/link", parent="parent")
    before, name = node.tree("child"), repository(secure)
    by_digest = node("push", "child", f"{name}:1").stdout.strip()
    assert by_digest.startswith(f"{name}@sha256:")
    node.move()
    pulled = node("pull", f"{name}:1", "copy").stdout.strip()
    assert node.tree("copy") == before
    assert len(node.inspect("copy")["layers"]) == 2
    assert node("pull", by_digest, "again").stdout.strip() == pulled
    node.refuses("pull", by_digest, "again", saying="exists")
    node.refuses("pull", f"{name}:2", "other", saying=[f"{name}:2", "manifest unknown"])


def test_an_ordinary_user_pushes_and_pulls(rootless_bundle, front):
    node, name = Node(rootless_bundle), repository(front)
    node.make("s", "mkdir /d; echo private >/d/f; chmod 0 /d/f /d")
    node("push", "s", name)
    node.move(pull=[{"repository": name}])
    rootless_bundle.grant("DAC_OVERRIDE")
    assert node.output(name, "cat /d/f") == "private"


def test_only_the_missing_layers_travel(node, front):
    name = repository(front)
    node.make_large("parent")
    node("push", "parent", f"{name}:1")
    assert sum(size for *_, size in front.take("PATCH")) > 3 * MIB
    node("push", "parent", f"{name}:again")
    assert front.take("PATCH") == []
    node.move()
    node("pull", f"{name}:1", "pulled")
    node.make("child", "echo small >/f", parent="pulled")
    front.requests.clear()
    node("push", "child", f"{name}:2")
    sizes = [size for *_, size in front.take("PATCH")]
    assert len(sizes) == 2 and sum(sizes) < 10_000  # Its own layer, and the config.
    node.move()
    node("pull", f"{name}:1", "parent")
    parent_blobs = {path for path, *_ in front.take("GET", "/blobs/")}
    node("pull", f"{name}:2", "child")
    child_blobs = {path for path, *_ in front.take("GET", "/blobs/")}
    assert len(child_blobs) == 2 and not child_blobs & parent_blobs
    assert node.output("child", "cat /f; wc -c </data").split() == ["small", str(3 * MIB)]


def test_skopeo_copies_a_snapshot(node, secure, tmp_path):
    node.make("s", "echo kept >/f")
    first, second = repository(secure), repository(secure)
    node("push", "s", first)
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--authfile", secure.auth_file]
    tool(*copy, f"docker://{first}", f"oci:{tmp_path}/layout:s")
    tool(*copy, f"oci:{tmp_path}/layout:s", f"docker://{second}")
    node.move()
    node("pull", second, "copy")
    assert node.output("copy", "cat /f") == "kept"


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same registry", "another registry"])
def test_runc_runs_a_snapshot_on_its_base(node, bundle, secure, front, tmp_path, elsewhere):
    layout, base, image = tmp_path / "layout", repository(front if elsewhere else secure), \
        repository(secure)
    tool("umoci", "init", "--layout", layout)
    tool("umoci", "new", "--image", f"{layout}:base")
    tool("umoci", "insert", "--image", f"{layout}:base", bundle.rootfs, "/")
    tool("umoci", "config", "--image", f"{layout}:base", "--config.env", "WORD=base",
         "--config.cmd=sh", "--config.cmd=-c", "--config.cmd=echo $WORD $(cat /f) $(ls /etc/g*)")
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--authfile", secure.auth_file]
    tool(*copy, "--dest-tls-verify=false", "--format", "v2s2" if elsewhere else "oci",
         f"oci:{layout}:base", f"docker://{base}")
    node.make("s", "echo added >/f; mv /etc/group /etc/gone")
    node("push", "--base", base, "s", image)

    tool(*copy, f"docker://{image}", f"oci:{layout}:image")
    tool("umoci", "unpack", "--image", f"{layout}:image", tmp_path / "unpacked")
    config = json.loads((tmp_path / "unpacked/config.json").read_text())
    config["process"].update(terminal=False, rlimits=[])
    (tmp_path / "unpacked/config.json").write_text(json.dumps(config))
    assert tool("runc", "--root", tmp_path / "runc", "run", "--bundle", tmp_path / "unpacked",
                new_id()) == "base added /etc/gone\n"
    node.move()
    node.refuses("pull", base, "image", saying="an image, not a snapshot")
    node("pull", image, "copy")
    assert len(node.inspect("copy")["layers"]) == 1


def test_a_login_is_found_where_podman_and_docker_keep_it(node, secure, runtime):
    node.make("s", "touch /f")
    name, home = repository(secure), runtime.folder
    del runtime.env["REGISTRY_AUTH_FILE"]
    node.refuses("push", "s", name, saying=["401", f"podman login {secure.host}"])
    helper = home / "docker-credential-test"
    helper.write_text('#!/bin/sh\nread host; echo a warning >&2\n'
                      f'[ "$1 $host" = "get {secure.host}" ] &&\n'
                      f"""echo '{{"Username": "ci", "Secret": "{registries.PASSWORD}"}}'\n""")
    helper.chmod(0o755)
    runtime.env["PATH"] += f":{home}"
    good = registries.auth_file_text(secure.host)
    for place, content in [
            ("containers/auth.json", good),
            (".config/containers/auth.json", registries.auth_file_text(f"{secure.host}/team")),
            (".docker/config.json", "\ufeff" + registries.auth_file_text(
                f"https://{secure.host}/v1/").replace("{", "{\r\n")),
            (".docker/config.json", json.dumps({"credHelpers": {secure.host: "test"}})),
            (".docker/config.json", json.dumps({"auths": {secure.host: {}},
                                                "credsStore": "test"})),
            (".docker/config.json", json.dumps({"credsStore": "test"})),
            (".docker/config.json", json.dumps({**json.loads(good), "credsStore": "absent",
                                                "credHelpers": {secure.host: ""}})),
            (".docker/config.json", good.replace("Y2k6", "Y2k6\\n"))]:
        (home / place).parent.mkdir(parents=True, exist_ok=True)
        (home / place).write_text(content)
        node("push", "s", name)
        (home / place).unlink()
    config = home / ".docker/config.json"
    config.write_text(registries.auth_file_text(f"{secure.host}/tea"))
    node.refuses("push", "s", name, saying="podman login")
    config.write_text(registries.auth_file_text(secure.host, "wrong"))
    node.refuses("push", "s", name, saying=["401", str(config)])
    node.configure(authFile=str(secure.auth_file))
    node("push", "s", name)


def test_a_failing_credential_helper_shows_no_login(node, secure, runtime):
    helper, config = runtime.folder / "docker-credential-test", runtime.folder / "auth.json"
    helper.write_text("""#!/bin/sh\necho locked; echo '{"Secret": "hunter2"}'; exit 1\n""")
    helper.chmod(0o755)
    runtime.env["PATH"] += f":{runtime.folder}"
    runtime.env["REGISTRY_AUTH_FILE"] = str(config)
    config.write_text(json.dumps({"credHelpers": {secure.host: "test"}}))
    result = node("pull", repository(secure), "copy", check=False)
    result.assert_refused("docker-credential-test", "locked")
    assert "hunter2" not in result.stderr
    # A store that has no entry for the registry is not needed, so the request goes on without it.
    config.write_text(json.dumps({"credsStore": "test"}))
    assert "podman login" in node("pull", repository(secure), "copy", check=False).stderr


def test_a_lost_handshake_on_loopback_is_tried_again_with_tls(node, secure):
    node.make("s", "touch /f")
    with FlakyRelay(secure.host) as relay:
        shutil.copytree(secure.certificate.parent, f"/etc/containers/certs.d/{relay.host}")
        auth_file = node.runtime.folder / "auth.json"
        auth_file.write_text(registries.auth_file_text(relay.host))
        node.configure(authFile=str(auth_file))
        node("push", "s", repository(relay))


def test_an_unknown_authority_is_refused(node, secure):
    node.make("s", "touch /f")
    folder = f"/etc/containers/certs.d/{secure.host}"
    shutil.move(folder, f"{folder}.off")
    try:
        node.refuses("push", "s", repository(secure), saying=["certificate", f"{folder}/ca.crt"])
    finally:
        shutil.move(f"{folder}.off", folder)


def test_plain_http_beyond_loopback_needs_the_operators_word(node, front):
    node.make("s", "touch /f")
    with open("/etc/hosts", "a") as hosts:
        print("127.0.0.1 registry.test", file=hosts)
    host = f"registry.test:{front.server_port}"
    node.refuses("push", "s", f"{host}/a", saying="registries.plainHttp")
    assert front.take("GET") == []
    node.configure(plainHttp=[host])
    node("push", "s", f"{host}/a")
    # That word does not extend to a server that the registry names.
    front.interfere = lambda each: each.answer(307, {"Location": f"http://{front.upstream}/"})
    node.refuses("push", "s", f"{host}/a", saying=[front.upstream, "without TLS"])


@pytest.mark.parametrize("kind", ["auth", "identitytoken"])
def test_tokens_are_renewed_and_go_to_the_registry_alone(node, front, runtime, kind):
    basic = base64.b64encode(b"ci:secret").decode()
    (runtime.folder / "auth.json").write_text(json.dumps({"auths": {front.host: {kind: basic}}}))
    runtime.env["REGISTRY_AUTH_FILE"] = str(runtime.folder / "auth.json")
    name, uses_left, scopes = repository(front), {}, set()

    def interfere(each):
        if each.path.startswith("/token"):
            form = parse_qs(each.body.decode() or urlsplit(each.path).query)
            if basic not in (form.get("refresh_token") or each.headers["Authorization"].split()):
                return each.answer(401)
            scopes.update(form["scope"])
            uses_left[token := new_id()] = 4
            return each.answer(200, {}, json.dumps({"access_token": token}).encode())
        token = each.headers.get("Authorization", "").removeprefix("Bearer ")
        if not uses_left.get(token):
            return each.answer(401, {"WWW-Authenticate":
                                     f'Bearer realm="http://{front.host}/token",service="a,b"'})
        uses_left[token] -= 1
        return each.is_download and each.answer(307,
                                                {"Location": f"http://{storage.host}{each.path}"})

    front.interfere = interfere
    content = node.make_large("s")
    with Front(front.upstream) as storage:
        node("push", "s", name)
        node.move()
        node("pull", name, "copy")
    assert node.data("copy") == content and len(uses_left) > 2
    assert scopes == {f"repository:{name.partition('/')[2]}:{each}"
                      for each in ("pull", "pull,push")}
    assert [headers["Authorization"] for _, headers, _ in storage.take("GET")] == [None, None]


def test_a_token_has_the_scope_that_a_proxy_demands(node, front):
    name, asked = repository(front), []
    own, mirrored = f"repository:{name.partition('/')[2]}", "repository:mirror/deps:pull"

    def interfere(each):
        if each.path.startswith("/token"):
            asked.append(parse_qs(urlsplit(each.path).query, keep_blank_values=True))
            return each.answer(200, {}, b'{"token": "t"}')
        return "Authorization" not in each.headers and each.answer(401, {
            "WWW-Authenticate": f'Bearer realm="/token",scope="{own}:pull {mirrored}"'})

    front.interfere = interfere
    node.make_large("s", 1)
    node("push", "s", name)
    assert asked == [{"scope": [f"{own}:pull,push", mirrored]}]


def test_an_identity_token_follows_no_redirect_to_another_server(node, front, runtime):
    auth_file = runtime.folder / "auth.json"
    auth_file.write_text(json.dumps({"auths": {front.host: {"identitytoken": "secret"}}}))
    node.configure(authFile=str(auth_file))
    with Front(front.upstream) as other:
        front.interfere = lambda each: (
            each.answer(307, {"Location": f"http://{other.host}/token"}) if each.path == "/token"
            else each.answer(401, {"WWW-Authenticate": 'Bearer realm="/token"'}))
        node.refuses("pull", repository(front), "copy", saying=[other.host, "identity token"])
    assert other.requests == []


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
def test_busy_answers_and_cut_connections_are_retried(node, front, ranges):
    name, content, seen = repository(front), node.make_large("s"), set()

    def interfere(each):
        step = (each.command, "blobs" in each.path, each.headers["Range"])
        if step in seen or each.command not in ("PATCH", "GET"):
            return each.answer(*each.ask_registry(without=() if ranges else ["Range"]))
        seen.add(step)
        if each.is_download and not each.headers["Range"]:
            status, headers, body = each.ask_registry()
            if len(body) < MIB:
                seen.remove(step)
            return each.answer(status, headers, body, MIB if len(body) > MIB else None)
        return each.answer(503)

    front.interfere = interfere
    node("push", "s", name)
    node.move()
    node("pull", name, "copy")
    assert node.data("copy") == content
    assert ("GET", True, f"bytes={MIB}-") in seen and ("PATCH", True, None) in seen


@pytest.mark.parametrize("damage", ["a bit", "another layer", "the manifest"])
def test_damage_in_the_registry_publishes_nothing(node, secure, damage):
    name, other = repository(secure), repository(secure)
    node.make_large(name[-12:])
    digest = node("push", name[-12:], name).stdout.strip().partition("@")[2]
    blob = secure.blob_file(layers_of(name, secure)[0]["digest"])
    if damage == "the manifest":
        blob, wrong = secure.blob_file(digest), secure.blob_file(digest).read_bytes() + b" "
    elif damage == "a bit":
        wrong = bytearray(blob.read_bytes())
        wrong[MIB] ^= 1
    else:
        # A valid archive of the same size, which only the digest tells from the right one.
        node.make_large(other[-12:], MIB)
        node("push", other[-12:], other)
        wrong = secure.blob_file(layers_of(other, secure)[0]["digest"]).read_bytes()
        padding = blob.stat().st_size - len(wrong) - 8
        wrong += b"\x50\x2a\x4d\x18" + padding.to_bytes(4, "little") + bytes(padding)
    right = blob.read_bytes()
    blob.write_bytes(wrong)
    node.move()
    node.refuses("pull", f"{name}@{digest}", "copy", saying="damaged")
    eventually(lambda: node.contents("tmp") == [], "the draft's removal")
    assert node.names() == [] and node.contents("layers") == []
    blob.write_bytes(right)
    node("pull", name, "copy")


def test_a_pull_that_is_killed_at_any_moment_can_be_repeated(node, front, runtime, pytestconfig):
    name, content = repository(front), node.make_large("parent")
    node.make("child", "echo second >/f", parent="parent")
    node("push", "child", name)
    node.move()
    began = time.monotonic()
    node("pull", name, "copy")
    duration, chance = time.monotonic() - began, random.Random(pytestconfig.option.seed)
    for turn in range(200 if pytestconfig.option.full else 10):
        node.move()
        pull = runtime.popen("snapshot", "pull", name, "copy", start_new_session=True,
                             stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(chance.uniform(0, duration))
        (os.killpg if turn % 2 else os.kill)(pull.pid, signal.SIGKILL)
        pull.wait()
        if node.names() == []:
            node("pull", name, "copy")
        eventually(lambda: not runtime.new_processes(), "the importer's end")
        node("gc")
        layers = node.inspect("copy")["layers"]
        assert sorted(layers) == node.contents("layers") and node.contents("tmp") == []
        files = [node.store / "local/layers" / each / "fs" for each in layers]
        assert (files[0] / "f").read_text() == "second\n"
        assert (files[1] / "data").read_bytes() == content
        shutil.rmtree(node.store)


def test_an_annotation_pulls_only_what_is_granted(node, bundle, front):
    name = repository(front)
    node.make("s", "echo shared >/f")
    node("push", "s", name)
    bundle.annotations["io.kubernetes.cri.sandbox-namespace"] = "ci"
    front.requests.clear()
    for grant in ({"repository": f"{front.host}/tea/*"}, {"repository": name[:-1]},
                  {"repository": name, "namespaces": ["other"]}):
        node.move(engine="containerd", pull=[grant])
        node.annotate(f"from={name} ephemeral").refused("not granted", "registries.pull")
    assert front.requests == []
    node.move(engine="containerd", pull=[{"repository": f"{front.host}/team/*",
                                          "namespaces": ["ci"]}])
    assert node.output(name, "cat /f") == "shared"
    node.annotate(f"from={name}:absent ephemeral").refused(f"{name}:absent", "404")


def test_fifty_containers_cause_one_download(node, bundle, front, runtime):
    name = repository(front)
    node.make_large("s")
    by_digest = node("push", "s", name).stdout.strip()
    node.move(pull=[{"repository": name}])
    folder = node.annotate(f"from={name} ephemeral").write(["test", "-s", "/data"])
    front.requests.clear()
    jobs = [runtime.popen("run", "--bundle", folder, new_id()) for _ in range(50)]
    assert [job.wait() for job in jobs] == [0] * 50
    assert len(front.take("GET", "/blobs/")) == 2  # The layer, and the config.
    assert node.output(by_digest, "wc -c </data") == str(3 * MIB)
    assert front.requests == []


def test_the_pushing_node_needs_no_network_for_the_digest(node, front):
    node.make_large("s", 1)
    by_digest = node("push", "s", repository(front)).stdout.strip()
    front.requests.clear()
    assert node("pull", by_digest, "again").stdout.strip() == node.inspect("s")["id"]
    assert front.requests == []


def test_a_restart_keeps_the_snapshot_that_its_tag_named(node, front):
    name, id = repository(front), new_id()
    for word in "old", "new":
        node.make(word, f"echo {word} >/f")
    node("push", "old", name)
    node.configure(pull=[{"repository": name}])
    node.annotate(f"from={name}").run("echo kept >>/f", id=id)
    node("push", "new", name)
    assert node.annotate(f"from={name}").output("cat /f", id=id).split() == ["old", "kept"]
    assert node.output(name, "cat /f") == "new"


def test_pulled_layers_count_towards_the_limit_and_are_evicted(node, front):
    first, second = repository(front), repository(front)
    for name in first, second:
        node.make_large(name[-12:])
        node("push", name[-12:], name)
    node.move(max_bytes=5 * MIB, pull=[{"repository": f"{front.host}/*"}])
    user = node.annotate(f"from={first} ephemeral").start(["sleep", "3600"])
    node.annotate(f"from={second} ephemeral").refused("maxBytes")
    user.delete()
    assert node.output(second, "wc -c </data") == str(3 * MIB)
    assert len(node.contents("layers")) == 1


def test_a_stalled_download_delays_no_save(node, front, runtime):
    name, content = repository(front), node.make_large("s")
    node("push", "s", name)
    node.move(max_bytes=2 * MIB)
    node.refuses("pull", name, "copy", saying=["3.0 MiB", "maxBytes"])
    node.move(max_bytes=5 * MIB)
    stalled, resumed = threading.Event(), threading.Event()

    def interfere(each):
        answer = each.ask_registry()
        if len(answer[2]) > MIB:
            stalled.set()
            resumed.wait()
        return each.answer(*answer)

    front.interfere = interfere
    pull = runtime.popen("snapshot", "pull", name, "copy", stdout=subprocess.DEVNULL)
    try:
        eventually(stalled.is_set, "the download")
        node.make("other", "touch /f")
        assert pull.poll() is None
    finally:
        resumed.set()
    assert pull.wait() == 0 and node.data("copy") == content


def test_a_snapshot_that_is_evicted_before_its_container_starts_is_pulled_again(node, front,
                                                                                runtime):
    name = repository(front)
    node.make("s", "echo shared >/f")
    node("push", "s", name)
    node.move(pull=[{"repository": name}])
    # The runtime finds its companion beside itself. This one runs gc after its first pull.
    real, folder = RUNTIME.with_name("stockade-snapshot"), runtime.folder / "bin"
    folder.mkdir()
    gc = shlex.join(map(str, runtime.argv("snapshot", "gc")))
    (folder / real.name).write_text(
        f'#!/bin/sh\n{real} "$@" || exit\n[ -e {folder}/gc ] || {gc} >{folder}/gc\n')
    (folder / real.name).chmod(0o755)
    runtime.program = shutil.copy(RUNTIME, folder)
    assert node.output(name, "cat /f") == "shared"
    assert "removed 1 layer" in (folder / "gc").read_text()
