"""Pods of each RuntimeClass in a real cluster, set up with the files in contrib/kubernetes."""

import json
import shutil
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from conformance.support import cluster as clusters
from conformance.support import cri
from conformance.support import registry as registries
from conformance.support.cluster import NODE_ADDRESS, Cluster, container
from conformance.support.shell import run, wait_for

SHIPPED = Path(__file__).resolve().parent.parent / "contrib/kubernetes"
NAMES = {"api.example.com": "10.97.0.21", "other.example.com": "10.96.0.22",
         "db.default.svc.cluster.local": "10.97.0.23"}
# An allowed name may resolve to a private address only where the policy grants that too.
PRIVATE = "10.97.0.0/24:80"
SECRET = "the-real-token"


def shipped(name: str) -> clusters.Object:
    """An operator config, with the engine's name changed as the manual says."""
    return {**json.loads((SHIPPED / name).read_text()), "engine": cri.ENGINE}


@pytest.fixture(scope="module")
def node(conda: Path, runtime: Path, scratch: Path, busybox_layer: Path) -> Iterator[Cluster]:
    folder = scratch / "cluster"
    folder.mkdir()
    (folder / "token").write_text(SECRET)
    (folder / "token").chmod(0o600)
    Path("/etc/stockade").mkdir(exist_ok=True)
    Path("/etc/stockade/strict.json").write_text(json.dumps(shipped("strict.json")))
    config = shipped("config.json")
    config["snapshots"] = {"enabled": True, "byName": True}
    config["secrets"] = {"token": {"file": str(folder / "token"), "hosts": ["api.example.com"],
                                   "header": "Authorization", "env": "TOKEN",
                                   "namespaces": ["default"]}}
    config["registries"] = {"pull": [{"repository": "127.0.0.1:5001/team/*",
                                      "namespaces": ["default"]}],
                            "authFile": str(scratch / "registry/auth.json")}
    Path("/etc/stockade/config.json").write_text(json.dumps(config))
    with clusters.start(conda / "kubernetes/bin", runtime, folder, busybox_layer, NAMES) as started:
        started.kubectl("create", "--validate=false", "-f", SHIPPED / "runtime-classes.yaml")
        started.kubectl("create", "namespace", "other")
        yield started
    shutil.rmtree("/etc/stockade")


@pytest.fixture
def cluster(node: Cluster) -> Iterator[Cluster]:
    yield node
    node.remove_pods()


@pytest.fixture
def arrivals(node: Cluster) -> Iterator[list[str]]:
    """The Host of each request that reaches the web server behind NAMES."""
    hosts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            hosts.append(self.headers["Host"])
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("", 80), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield hosts
        server.shutdown()


def fetch(host: str) -> str:
    return f"timeout 20 wget -q -O - http://{host}/"


def test_a_pod_without_annotations_runs_as_with_runc(cluster: Cluster, arrivals: list[str]) -> None:
    pod = cluster.pod("plain", container("main", resources={"limits": {"memory": "64Mi"}})).ready()
    state = json.loads(cluster.runtime("state", pod.container_id("main")).stdout)
    assert state["status"] == "running"
    assert pod.exec("main", "grep Seccomp: /proc/1/status; hostname").stdout.split() == [
        "Seccomp:", "0", "plain"]
    assert pod.exec("main", "exit 5", check=False).returncode == 5
    pod.exec("main", fetch("other.example.com"))
    assert arrivals == ["other.example.com"]


def test_a_pod_serves_while_its_egress_is_filtered(cluster: Cluster, arrivals: list[str]) -> None:
    pod = cluster.pod(
        "web", container("server", "exec httpd -f -p 8080 -h /etc"), container("sidecar"),
        annotations={"egress": f"api.example.com db.default.svc.cluster.local {PRIVATE}"}).ready()
    inbound = ["curl", "-s", "--noproxy", "*", f"http://{pod.status()['podIP']}:8080/group"]
    assert "app:" in wait_for("the page", lambda: run(*inbound, check=False).stdout)
    assert "app:" in pod.exec("sidecar", "wget -q -O - http://127.0.0.1:8080/group").stdout
    for name in "server", "sidecar":
        for denied in "other.example.com", NAMES["other.example.com"]:
            assert pod.exec(name, fetch(denied), check=False).returncode != 0
        pod.exec(name, fetch("api.example.com"))
    pod.exec("sidecar", fetch("db"))
    assert arrivals == ["api.example.com", "api.example.com", "db"]


def test_exec_and_probes_run_under_each_containers_landlock(cluster: Cluster) -> None:
    probe = {"exec": {"command": ["sh", "-c", "touch /tmp/probed && ! cat /etc/group"]},
             "periodSeconds": 1, "timeoutSeconds": 30}
    pod = cluster.pod("locked", container("tight", readinessProbe=probe), container("loose"),
                      annotations={"landlock": "rx:/bin rw:/tmp",
                                   "landlock.loose": "rx:/bin ro:/etc"}).ready()
    assert pod.exec("tight", "ls /tmp").stdout == "probed\n"
    assert "Permission denied" in pod.exec("tight", "cat /etc/group", check=False).stderr
    assert "app:" in pod.exec("loose", "cat /etc/group").stdout
    assert "Permission denied" in pod.exec("loose", "touch /tmp/x", check=False).stderr


def test_a_pod_with_every_annotation(cluster: Cluster, arrivals: list[str]) -> None:
    pod = cluster.pod("all", container("main"), container("sidecar"), annotations={
        "jail": "hardened", "landlock": "rx:/bin ro:/etc ro:/proc rw:/tmp", "snapshot": "on",
        "egress": f"api.example.com secret=token {PRIVATE}"}, initContainers=[
            container("first", f"! {fetch('other.example.com')} && {fetch('api.example.com')}")])
    pod.ready()
    for name in "main", "sidecar":
        status = pod.exec(name, "grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/1/status")
        assert (status.stdout.split()[1::2], status.stderr) == (["0" * 16, "1", "2"], "")
        assert "Permission denied" in pod.exec(name, "ls /root", check=False).stderr
        assert pod.exec(name, fetch("other.example.com"), check=False).returncode != 0
        pod.exec(name, f'test -n "$TOKEN" && {fetch("api.example.com")} && echo {name} >/tmp/f')
    assert arrivals == ["api.example.com"] * 3
    cluster.runtime("snapshot", "save", pod.container_id("main"), "all")
    changes = cluster.runtime("snapshot", "diff", "--namespace=default", "all").stdout
    assert "/tmp/f" in changes
    doctor = json.loads(cluster.runtime("doctor", "--format=json", check=False).stdout)
    assert [each["state"] for each in doctor["checks"] if each["name"] == cri.ENGINE] == ["ok"]


def test_a_restarted_container_is_confined_again(cluster: Cluster, arrivals: list[str]) -> None:
    pod = cluster.pod("phoenix", container("main"), restartPolicy="Always", annotations={
        "jail": "hardened", "landlock": "rx:/bin ro:/etc ro:/proc",
        "egress": f"api.example.com {PRIVATE}"}).ready()
    cluster.runtime("kill", pod.container_id("main"), "KILL")
    pod.wait_for("the restart",
                 lambda: (now := pod.container("main"))["restartCount"] and now["ready"])
    assert pod.exec("main", "grep Seccomp: /proc/1/status").stdout == "Seccomp:\t2\n"
    assert "Permission denied" in pod.exec("main", "touch /tmp/x", check=False).stderr
    assert pod.exec("main", fetch("other.example.com"), check=False).returncode != 0
    pod.exec("main", fetch("api.example.com"))
    assert arrivals == ["api.example.com"]


def test_a_snapshot_serves_its_own_namespace_only(cluster: Cluster) -> None:
    maker = cluster.pod("maker", container("main")).ready()
    maker.exec("main", "echo prepared >/root/tool")
    cluster.runtime("snapshot", "save", maker.container_id("main"), "tools")
    job, wanted = container("main", "cat /root/tool"), {"snapshot": "from=tools ephemeral"}
    own = cluster.pod("job", job, annotations=wanted)
    foreign = cluster.pod("job", job, annotations=wanted, namespace="other")
    assert own.ended("main")["exitCode"] == 0
    assert own.kubectl("logs", "job").stdout == "prepared\n"
    assert "'tools'" in foreign.refusal("main")


def test_a_pod_starts_from_a_snapshot_of_another_store(cluster: Cluster, scratch: Path) -> None:
    with registries.start(scratch / "registry", 5001) as registry:
        elsewhere = registry.folder / "elsewhere.json"
        elsewhere.write_text(json.dumps({
            "snapshots": {"enabled": True, "store": str(registry.folder / "store")},
            "registries": {"authFile": str(registry.auth_file)}}))
        (registry.folder / "tool").write_text("travelled\n")
        run("tar", "-C", registry.folder, "-cf", registry.folder / "layer.tar", "tool")
        snapshot = ["--operator-config", str(elsewhere), "snapshot"]
        reference = f"{registry.host}/team/tools:1"
        cluster.runtime(*snapshot, "import", registry.folder / "layer.tar", "tools")
        cluster.runtime(*snapshot, "push", "tools", reference)

        job, wanted = container("main", "cat /tool"), {"snapshot": f"from={reference} ephemeral"}
        own = cluster.pod("job", job, annotations=wanted)
        foreign = cluster.pod("job", job, annotations=wanted, namespace="other")
        assert own.ended("main")["exitCode"] == 0
        assert own.kubectl("logs", "job").stdout == "travelled\n"
        assert "not granted this repository" in foreign.refusal("main")


def test_a_secret_serves_its_own_namespace_only(cluster: Cluster) -> None:
    wanted = {"egress": f"api.example.com secret=token {PRIVATE}"}
    own = cluster.pod("user", container("main"), annotations=wanted)
    foreign = cluster.pod("user", container("main"), annotations=wanted, namespace="other")
    assert own.ready().exec("main", "echo $TOKEN").stdout.strip() not in ("", SECRET)
    wait_for("the refusal", lambda: "to the namespace 'other'" in foreign.events())
    assert not foreign.container("main").get("ready")


def test_a_pod_cannot_claim_another_namespace(cluster: Cluster) -> None:
    forged = {key: "default" for key in (
        "io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace",
        "io.kubernetes.cri-o.Namespace")}
    forged.update({"io.kubernetes.cri.container-type": "sandbox",
                   "io.kubernetes.cri-o.ContainerType": "sandbox"})
    liar = cluster.pod("liar", container("main"), namespace="other", foreign_annotations=forged,
                       annotations={"egress": f"api.example.com secret=token {PRIVATE}"})
    confined = cluster.pod("confined", container("main"), foreign_annotations=forged,
                           annotations={"landlock": "rx:/bin"})
    wait_for("the refusal", lambda: "to the namespace 'other'" in liar.events())
    assert "Permission denied" in confined.ready().exec("main", "ls /etc", check=False).stderr


def test_the_strict_floor_applies_whatever_the_pod_says(cluster: Cluster,
                                                        arrivals: list[str]) -> None:
    silent = cluster.pod("silent", container("main"), runtime_class="stockade-strict")
    greedy = cluster.pod("greedy", container("main"), runtime_class="stockade-strict",
                         annotations={"egress": f"mode=audit other.example.com {PRIVATE}"})
    for pod in silent.ready(), greedy.ready():
        status = pod.exec("main", "grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/1/status").stdout
        assert status.split()[1::2] == ["0" * 16, "1", "2"]
        for host in "other.example.com", NAMES["other.example.com"]:
            assert pod.exec("main", fetch(host), check=False).returncode != 0
    assert arrivals == []

    strict = shipped("strict.json")
    strict["floor"]["egress"] = f"api.example.com {PRIVATE}"
    strict["egress"] = {"resolvers": [NODE_ADDRESS]}
    Path("/etc/stockade/strict.json").write_text(json.dumps(strict))
    listed = cluster.pod("listed", container("main"), runtime_class="stockade-strict").ready()
    listed.exec("main", fetch("api.example.com"))
    assert listed.exec("main", fetch("other.example.com"), check=False).returncode != 0
    assert arrivals == ["api.example.com"]


def test_a_bad_annotation_shows_its_cause(cluster: Cluster) -> None:
    typo = cluster.pod("typo", container("main"), annotations={"landlock": "rx:/bin conect:443"})
    unknown = cluster.pod("unknown", container("main"), annotations={"egres": "none"})
    host = cluster.pod("host", container("main"), annotations={"egress": "example.com:99999"})
    assert "conect:443" in typo.refusal("main")
    assert "io.stockade.egres" in unknown.refusal("main")
    assert "example.com:99999" in host.refusal("main")


@pytest.mark.long
def test_a_pod_in_a_vm_serves_is_probed_and_has_its_egress_filtered(
        cluster: Cluster, arrivals: list[str], kernel: Path, scratch: Path) -> None:
    config = shipped("vm.json")
    config["vm"].update(accelerator="tcg", kernel=str(kernel), cache=str(scratch / "vm-images"))
    Path("/etc/stockade/vm.json").write_text(json.dumps(config))
    probe = {"exec": {"command": ["test", "-e", "/shared/first"]}, "periodSeconds": 2,
             "timeoutSeconds": 60}
    shared = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
              "resources": {"limits": {"memory": "128Mi"}}}
    pod = cluster.pod(
        "guest",
        container("server", "exec httpd -f -p 8080 -h /shared", readinessProbe=probe, **shared),
        initContainers=[container("first", "uname -r > /shared/first", **shared)],
        volumes=[{"name": "shared", "emptyDir": {}}], runtime_class="stockade-vm",
        annotations={"egress": f"api.example.com {PRIVATE}"})
    pod.ready()
    inbound = ["curl", "-s", "--noproxy", "*", f"http://{pod.status()['podIP']}:8080/first"]
    version = wait_for("the page", lambda: run(*inbound, check=False).stdout)
    assert (kernel / "lib/modules" / version.strip()).is_dir()
    assert pod.exec("server", "uname -r; hostname").stdout == f"{version}guest\n"
    for denied in "other.example.com", NAMES["other.example.com"]:
        assert pod.exec("server", fetch(denied), check=False).returncode != 0
    pod.exec("server", fetch("api.example.com"))
    assert arrivals == ["api.example.com"]
