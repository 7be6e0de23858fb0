"""How a registry is reached: logins, tokens, certificates and plain HTTP."""

import base64
import json
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from harness.bundle import new_id
from harness.registry import repository
from harness.registry_front import FlakyRelay, Front

from conformance.support import registry as registries

pytest_plugins = ["harness.registry"]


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
