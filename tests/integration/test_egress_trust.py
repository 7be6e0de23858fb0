"""Programs trust the proxy for a secret's host, and go on trusting what they did before."""

import os
import shutil
import subprocess

import pytest

from harness.bundle import bind
from harness.egress import configure, net

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

API, WWW = "api.example.com", "www.example.org"
POLICY = f"{API} {WWW} secret=token"
USUAL = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(autouse=True)
def token(offline, runtime, tmp_path):
    file = tmp_path / "token"
    file.write_text("real\n")
    file.chmod(0o600)
    configure(runtime, secrets={"token": grant_of(file)})
    return file


def grant_of(file):
    return {"file": str(file), "hosts": [API], "header": "Authorization"}


@pytest.fixture
def distrusting(pod):
    """A bundle that does not trust the test's servers unless it is given their authority."""
    bundle = pod.bundle(POLICY)
    bundle.mounts[:] = [each for each in bundle.mounts if each["destination"] != USUAL]
    (bundle.rootfs / USUAL[1:]).write_text("")
    return bundle


def fetch_both(bundle):
    """Whether curl trusts the secret's host, which is the proxy, and another one."""
    script = f'for h in {API} {WWW}; do curl -so /dev/null https://$h && echo yes || echo no; done'
    return [word == "yes" for word in bundle.output(script).split()]


def test_without_its_own_authority_only_the_proxy_is_trusted(distrusting):
    assert fetch_both(distrusting) == [True, False]


@pytest.mark.parametrize("variable, value", [
    ("SSL_CERT_FILE", "/root/team.pem"), ("CURL_CA_BUNDLE", "root/team.pem"),
    ("NODE_EXTRA_CA_CERTS", "/root/team.pem"), ("AWS_CA_BUNDLE", "/root/team.pem")])
def test_an_authority_that_a_variable_names_stays_trusted(distrusting, internet, variable, value):
    saved = b"\xef\xbb\xbf" + internet.authority.read_bytes().replace(b"\n", b"\r\n")
    (distrusting.rootfs / "root/team.pem").write_bytes(saved)
    distrusting.process["env"].append(f"{variable}={value}")
    assert fetch_both(distrusting) == [True, True]
    assert distrusting.output(f"echo ${variable}") == "/dev/stockade/ca-bundle.crt"


@pytest.mark.parametrize("how", ["file", "folder", "config map", "behind a link"])
def test_a_mounted_bundle_stays_trusted(distrusting, internet, tmp_path, how):
    (volume := tmp_path / "volume").mkdir()
    (volume / "..data").mkdir()
    shutil.copy(internet.authority, volume / "..data/ca-certificates.crt")
    (volume / "ca-certificates.crt").symlink_to("..data/ca-certificates.crt")
    if how == "behind a link":
        (distrusting.rootfs / USUAL[1:]).unlink()
        (distrusting.rootfs / USUAL[1:]).symlink_to("../../../trust/ca-certificates.crt")
    distrusting.mounts.append({"file": bind(internet.authority, USUAL),
                               "folder": bind(volume / "..data", "/etc/ssl/certs"),
                               "config map": bind(volume, "/etc/ssl/certs"),
                               "behind a link": bind(volume, "/trust")}[how])
    assert fetch_both(distrusting) == [True, True]


@pytest.mark.parametrize("way", ["SSL_CERT_FILE", "SYSTEM_WGETRC", USUAL, "/etc/wgetrc"])
def test_only_certificates_are_copied_from_a_file_that_the_workload_cannot_read(
        distrusting, internet, tmp_path, way):
    (private := tmp_path / "private").mkdir(0o700)
    key = (internet.folder / "server.key").read_text()
    (private / "both.pem").write_text(f"password\n{key}{internet.authority.read_text()}")
    distrusting.mounts.append(bind(private, "/private"))
    distrusting.process["user"] = {"uid": 1000, "gid": 1000}
    if way.startswith("/"):
        (distrusting.rootfs / way[1:]).unlink(missing_ok=True)
        (distrusting.rootfs / way[1:]).symlink_to("/private/both.pem")
    else:
        distrusting.process["env"].append(f"{way}=/private/both.pem")
    seen = distrusting.output("! cat /private/both.pem && cat /dev/stockade/*")
    assert "password" not in seen and "PRIVATE KEY" not in seen
    assert (internet.authority.read_text() in seen) == ("wgetrc" not in way.lower())


def test_a_variable_is_no_way_round_a_mask(distrusting):
    (distrusting.rootfs / "root/hidden").write_text("password\n")
    distrusting.linux["maskedPaths"] = ["/root/hidden"]
    distrusting.process["env"] += [f"{name}=/root/hidden"
                                   for name in ("SSL_CERT_FILE", "SYSTEM_WGETRC", "APT_CONFIG")]
    assert "password" not in distrusting.output("cat /root/hidden /dev/stockade/*")


def test_a_variable_that_cannot_be_carried_over_is_a_warning(distrusting):
    distrusting.process["env"].append("SSL_CERT_FILE=/made/later.pem")
    assert "SSL_CERT_FILE is replaced" in distrusting.run("true").stderr


def test_exec_replaces_the_workloads_variable_but_not_the_callers(distrusting, internet):
    shutil.copy(internet.authority, distrusting.rootfs / "team.pem")
    distrusting.process["env"].append("SSL_CERT_FILE=/team.pem")
    container = distrusting.start()
    assert container.exec_process("echo $SSL_CERT_FILE").stdout == "/dev/stockade/ca-bundle.crt\n"
    assert container.exec("echo $SSL_CERT_FILE", "--env", "SSL_CERT_FILE=/mine").stdout == "/mine\n"


def test_the_operators_authorities_are_trusted_by_both(distrusting, internet, runtime, token, mount,
                                                       tmp_path):
    (tmp_path / "empty").touch()
    mount(net.BUNDLE, tmp_path / "empty", None, 1 << 12)
    fetch = f"curl -fsS https://{API} https://{WWW}"
    assert distrusting.run(fetch, check=False).stdout == ""
    configure(runtime, secrets={"token": grant_of(token)},
              egress={"caFiles": [str(internet.authority)]})
    assert distrusting.output(fetch).count("over HTTP") == 2
    distrusting.annotations["io.stockade.egress"] = f"{API} {WWW}"
    assert distrusting.output(fetch).count("over HTTP") == 2
    configure(runtime, egress={"caFiles": [str(token)]})
    distrusting.refused("egress.caFiles", "no PEM certificate")
    assert "no PEM certificate" in runtime("doctor", check=False).stdout


def test_wget_needs_no_flag_and_keeps_its_settings(pod, internet):
    bundle = pod.bundle(POLICY)
    (bundle.rootfs / "etc/wgetrc").write_text("quiet = on\n")
    result = bundle.run(f'/usr/bin/wget -O- --header "Authorization: $TOKEN" https://{API}')
    assert (result.stdout, result.stderr) == (f"{API} over HTTP/1.1\n", "")
    assert internet.requests()[-1].endswith(" real")


def test_apt_needs_no_flag_and_keeps_its_settings(pod, internet):
    bundle = pod.bundle(POLICY)
    (bundle.rootfs / "own.conf").write_text('APT::Sandbox::User "root";\n')
    (bundle.rootfs / "etc/apt").mkdir()
    bundle.process["env"].append("APT_CONFIG=/own.conf")
    output = bundle.output(f"""
        echo "machine {API} login me password $TOKEN" >/etc/apt/auth.conf
        /usr/lib/apt/apt-helper -qq download-file https://{API}/ /tmp/page >&2
        cat /tmp/page; apt-config dump APT::Sandbox::User""")
    assert output.splitlines() == [f"{API} over HTTP/1.1", 'APT::Sandbox::User "root";']
    assert internet.requests()[-1].endswith("Basic bWU6cmVhbA==")  # me:real


@pytest.mark.long
def test_java_needs_the_documented_step(pod, internet):
    if not shutil.which("keytool"):
        pytest.skip("needs Java")
    bundle = pod.bundle(POLICY)
    home = os.path.dirname(os.path.realpath(shutil.which("keytool")))
    bundle.process["env"] = [f"PATH={home}:/bin"]
    subprocess.run("cp -a /etc/java-* etc; cp -a /etc/ssl/certs/java etc/ssl/certs", shell=True,
                   check=True, cwd=bundle.rootfs)
    (bundle.rootfs / "Get.java").write_text(f"""class Get {{
        public static void main(String[] words) throws Exception {{
            var connection = java.net.URI.create("https://{API}").toURL().openConnection();
            connection.setRequestProperty("Authorization", System.getenv("TOKEN"));
            connection.getInputStream().transferTo(System.out); }} }}""")
    assert "SSLHandshakeException" in bundle.run("java Get.java", check=False).stderr
    step = ("keytool -importcert -noprompt -cacerts -storepass changeit "
            '-alias "stockade-$(date +%s)" -file /dev/stockade/ca.crt')
    for _ in range(2):  # A restarted container has a new authority, and the old one in its store.
        assert bundle.output(f"{step} && java Get.java").endswith(f"{API} over HTTP/1.1")
        assert internet.requests()[-1].endswith(" real")


def test_a_stored_placeholder_works_after_a_restart_and_from_a_snapshot(pod, internet, runtime,
                                                                        token):
    configure(runtime, secrets={"token": grant_of(token)},
              snapshots={"enabled": True, "byName": True, "store": str(runtime.folder / "store")})
    bundle = pod.bundle(POLICY)
    use = 'curl -fsS "$(cat /root/remote)"'
    for words, script in (("save-on-exit=cloned", f'echo "https://me:$TOKEN@{API}" >/root/remote'),
                          ("from=cloned ephemeral", use)):
        bundle.annotations["io.stockade.snapshot"] = words
        bundle.run(script)
    assert internet.requests()[-1].endswith("Basic bWU6cmVhbA==")  # me:real
    # Snapshots and checkpoints contain it, so it may never change.
    assert bundle.output("echo $TOKEN") == "stockade-placeholder-26c4b17d50b3c1522d0c9844c5cde95c"


@pytest.mark.parametrize("content", [b"real\r\n", b"\xef\xbb\xbfreal\r\n\r\n", b" real \n"])
def test_files_as_people_save_them(pod, internet, token, content):
    token.write_bytes(content)
    pod.resolv_conf = f"\ufeffsearch example.com\r\nnameserver {net.RESOLVER}\r\n"
    pod.start(POLICY).exec(f'curl -fsS -H "Authorization: $TOKEN" https://{API}')
    assert internet.requests()[-1] == f"https {API} / real"
    assert " 200 " in pod.get(API, name="api")  # Only the search domain lets that name pass.


def test_a_secret_file_that_others_can_read_is_a_warning(pod, runtime, token):
    def warns():
        return ["can read" in result.stderr
                for result in (pod.bundle(POLICY).run("true"), runtime("doctor", check=False))]

    assert warns() == [False, False]
    token.chmod(0o644)
    assert warns() == [True, True]
    (folder := token.parent / "closed").mkdir(0o700)
    configure(runtime, secrets={"token": grant_of(token.rename(folder / "token"))})
    assert warns() == [False, False]
