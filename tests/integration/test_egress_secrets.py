"""Secrets that the server sees and the container never holds."""

import base64
import subprocess

import pytest

from harness.bundle import new_id
from harness.egress import configure, net, proxies

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

VALUE = "the-real-value-7f3a"
POLICY = "api.example.com uncertified.example.com *.example.org secret=api-token"
BEARER = 'curl -sS -H "Authorization: Bearer $API_TOKEN"'


@pytest.fixture(autouse=True)
def grant(offline, runtime, tmp_path_factory):
    file = tmp_path_factory.mktemp("vault") / "token"
    file.write_text(VALUE + "\n")

    def write(engine=None, settings=None, **changes):
        secret = {"file": str(file), "header": "Authorization",
                  "hosts": ["api.example.com", "uncertified.example.com"], **changes}
        configure(runtime, secrets={"api-token": secret}, engine=engine, **settings or {})
        return file

    write()
    return write


def test_the_server_sees_the_value_and_nobody_else_does(pod, internet, runtime):
    bundle = pod.bundle(POLICY)
    container = bundle.start(f"{BEARER} https://api.example.com; sleep 3600")
    container.await_output("api.example.com over HTTP/1.1")
    assert internet.requests()[-1] == f"https api.example.com / Bearer {VALUE}"
    container.exec_process('curl -sS -u "git:$API_TOKEN" https://api.example.com/{a,b}')
    login = base64.b64encode(f"git:{VALUE}".encode()).decode()
    assert internet.requests()[-2:] == [f"https api.example.com /{path} Basic {login}"
                                        for path in "ab"]
    pod.container = container
    assert pod.await_event(name="api.example.com")["secrets"] == ["api-token"]

    assert VALUE not in container.exec("env; cat /proc/[0-9]*/environ /dev/stockade/*",
                                       check=False).stdout
    [proxy] = proxies()
    search = subprocess.run(["grep", "-rlsF", "-D", "skip", VALUE, runtime.folder,
                             f"/proc/{proxy}/environ", f"/proc/{proxy}/cmdline"],
                            capture_output=True)
    assert search.stdout == b""
    assert VALUE not in runtime("inspect", container.id).stdout
    assert container.exec("echo x >>$SSL_CERT_FILE", check=False).status != 0


def test_the_value_goes_nowhere_else(pod, internet):
    container = pod.start(POLICY)
    placeholder = container.exec("echo $API_TOKEN").stdout.strip()
    before = len(internet.requests())
    container.exec(f"{BEARER} http://api.example.com https://www.example.org")
    container.exec('curl -sS "https://api.example.com/?$API_TOKEN"')
    container.exec(f"{BEARER} -X TRACE https://api.example.com")
    container.exec(f"{BEARER} -H 'X-HTTP-Method-Override: trace' https://api.example.com")
    assert "is refused" in container.exec(
        f"{BEARER} -H 'Host: www.example.org' https://api.example.com").stdout
    assert "certificate: hostname mismatch" in container.exec(
        f"{BEARER} https://uncertified.example.com").stdout
    seen = internet.requests()[before:]
    assert len(seen) == 5 and all(placeholder in line and VALUE not in line for line in seen)


def test_a_server_that_the_host_does_not_trust_gets_nothing(pod, internet, mount, tmp_path):
    bundle = pod.bundle(POLICY)
    (tmp_path / "empty").touch()
    mount(net.BUNDLE, tmp_path / "empty", None, 1 << 12)
    before = internet.requests()
    assert "the server's certificate" in bundle.output(f"{BEARER} https://api.example.com")
    assert internet.requests() == before


def test_the_authority_is_good_for_the_secrets_hosts_alone(pod):
    container = pod.start(POLICY)
    text = container.exec("tail -n +$(grep -n BEGIN $SSL_CERT_FILE | tail -1 | cut -d: -f1) "
                          "$SSL_CERT_FILE | openssl x509 -noout -ext nameConstraints").stdout
    assert " ".join(text.split()) == (
        "X509v3 Name Constraints: critical Permitted: DNS:api.example.com "
        "DNS:uncertified.example.com Excluded: IP:0.0.0.0/0.0.0.0 "
        "IP:0:0:0:0:0:0:0:0/0:0:0:0:0:0:0:0")


def test_the_bundle_starts_with_what_a_snapshot_trusts(pod, grant, runtime):
    grant(settings={"snapshots": {"enabled": True, "byName": True,
                                  "store": str(runtime.folder / "store")}})
    bundle = pod.bundle(POLICY)
    bundle.mounts[:] = [each for each in bundle.mounts if each["destination"] != str(net.BUNDLE)]
    usual = "/etc/ssl/certs/ca-certificates.crt"

    def first_line(words, then="true", **options):
        bundle.annotations["io.stockade.snapshot"] = words
        return bundle.output(f"head -1 $SSL_CERT_FILE; {then}", **options)

    (bundle.rootfs / usual[1:]).write_text("image\n")
    (bundle.rootfs / "etc/ssl/cert.pem").write_text("second choice\n")
    assert first_line("ephemeral save-on-exit=ca", f"echo snapshot > {usual}") == "image"
    steps = [("snapshot", f"echo own > /root/ca; ln -s /root /d; ln -sf ../../../d/ca {usual}"),
             ("own", f"rm {usual}"),
             ("second choice", f"ln -s {usual} {usual}"),
             ("second choice", "true")]
    id = new_id()
    for expected, then in steps:
        assert first_line("from=ca", then, id=id) == expected


def test_large_bodies_pass_through_the_opened_tls(pod):
    container = pod.start(POLICY)
    container.exec("head -c 5000000 /dev/urandom >/tmp/data; url=https://api.example.com/put/tls; "
                   f"{BEARER} -fT /tmp/data $url && {BEARER} $url | cmp - /tmp/data")


def test_landlock_need_not_name_the_certificates(pod):
    bundle = pod.bundle(POLICY)
    bundle.annotations["io.stockade.landlock"] = "rx:/usr rx:/bin ro:/etc mode=best-effort"
    container = bundle.start(f"{BEARER} https://api.example.com; sleep 3600")
    container.await_output("api.example.com over HTTP/1.1")
    assert container.exec(f"{BEARER} https://api.example.com").stdout.startswith("api.")


def test_later_containers_of_the_pod_use_the_same_placeholder(pod, internet):
    pod.start(POLICY)
    for policy in POLICY, None:
        bundle = pod.bundle(policy)
        bundle.process["user"] = {"uid": 1000, "gid": 1000}
        bundle.run(f"{BEARER} https://api.example.com/{policy is None}")
        assert internet.requests()[-1].endswith(f"/{policy is None} Bearer {VALUE}")


def test_a_secret_is_scoped_to_pod_namespaces(pod, grant):
    bundle = pod.bundle(POLICY)
    bundle.annotations.update({"io.kubernetes.cri.sandbox-namespace": "team",
                               "io.kubernetes.cri.container-type": "sandbox"})
    grant(namespaces=["team"], env="KEY")
    bundle.refused("grants no such secret")  # Without `engine`, anyone could claim the namespace.
    grant(engine="containerd", namespaces=["team"], env="KEY")
    assert bundle.output("echo $KEY").startswith("stockade-placeholder-")
    bundle.annotations["io.kubernetes.cri.sandbox-namespace"] = "rival"
    bundle.refused("grants no such secret to the namespace 'rival'")


def test_a_bad_grant_fails_create(pod, grant):
    bundle = pod.bundle(POLICY)
    for changes, phrase in (({"hosts": ["10.0.0.1:443"]}, "only to a host name"),
                            ({"header": "X: y"}, "header"), ({"file": "/missing"}, "no such file")):
        grant(**changes)
        bundle.refused("api-token", phrase)
    grant().write_text(f"{VALUE}\r\nX-Second: line")
    assert VALUE not in bundle.refused("one line of text").stderr
    assert pod.tables() == []
