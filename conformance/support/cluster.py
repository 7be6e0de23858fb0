"""A Kubernetes cluster of one node, inside the sandbox.

It has etcd, the API server, the kubelet, an engine from cri.py and a CNI bridge. Nothing schedules
or proxies: pods name their node, and dnsmasq stands in for the cluster's DNS.
"""

import contextlib
import json
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from conformance.support import cri, engines
from conformance.support.engines import BUSYBOX, Client
from conformance.support.sandbox import HOSTNAME
from conformance.support.shell import Result, T, daemon, run, wait_for

Object = dict[str, Any]

NODE_ADDRESS = "10.99.0.1"
# The kubelet would set these for the whole machine. It sees files that already contain them.
KUBELET_SYSCTLS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10,
                   "kernel/panic_on_oops": 1, "kernel/keys/root_maxkeys": 1000000,
                   "kernel/keys/root_maxbytes": 25000000}


def container(name: str, script: str = "", **fields: Any) -> Object:
    """A busybox container that runs `script`, or else waits."""
    command = {"command": ["sh", "-c", script]} if script else {}
    return {"name": name, "image": BUSYBOX, "imagePullPolicy": "Never", **command, **fields}


class Pod:
    def __init__(self, kubectl: Client, name: str) -> None:
        self.kubectl, self.name = kubectl, name

    def status(self) -> Object:
        return dict(json.loads(self.kubectl("get", "pod", self.name, "-ojson").stdout)["status"])

    def container(self, name: str) -> Object:
        statuses = self.status().get("containerStatuses", [])
        return next((each for each in statuses if each["name"] == name), {})

    def container_id(self, name: str) -> str:
        return str(self.container(name)["containerID"]).split("://")[1]

    def events(self) -> str:
        return self.kubectl("get", "events", f"--field-selector=involvedObject.name={self.name}",
                            "-ojsonpath={.items[*].message}").stdout

    def wait_for(self, what: str, probe: Callable[[], T | None]) -> T:
        def unless_stuck() -> T | None:
            assert "Failed to create pod sandbox" not in self.events()
            return probe()

        try:
            return wait_for(f"{what} of {self.name}", unless_stuck, 90)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.events()}\n{self.status()}") from None

    def ready(self) -> "Pod":
        def is_ready() -> bool:
            status = self.status()
            assert status["phase"] != "Failed" and "CreateContainerError" not in str(status)
            return any((each["type"], each["status"]) == ("Ready", "True")
                       for each in status.get("conditions", []))

        self.wait_for("the readiness", is_ready)
        return self

    def ended(self, name: str) -> Object:
        """Waits for that container's end, and returns its exitCode, reason and message."""
        return self.wait_for(
            "the end", lambda: dict(self.container(name).get("state", {}).get("terminated", {})))

    def refusal(self, name: str) -> str:
        """Waits for the runtime's error. containerd shows it at start, CRI-O at creation."""
        def message() -> str:
            state = self.container(name).get("state", {})
            return "".join(each["message"] for each in state.values()
                           if each.get("reason") in ("StartError", "CreateContainerError"))

        return self.wait_for("the refusal", message)

    def exec(self, name: str, script: str, check: bool = True) -> Result:
        return self.kubectl("exec", self.name, "-c", name, "--", "sh", "-c", script, check=check)


class Cluster:
    def __init__(self, kubectl: Client, runtime: Path) -> None:
        self.kubectl = kubectl
        self.runtime = Client(runtime, "--root", cri.STATE_FOLDER)

    def pod(self, name: str, *containers: Object, annotations: Mapping[str, str] | None = None,
            namespace: str = "default", runtime_class: str = "stockade",
            foreign_annotations: Mapping[str, str] | None = None, **spec: Any) -> Pod:
        """Starts a pod. The keys of `annotations` get the prefix "io.stockade."."""
        ours = {f"io.stockade.{key}": value for key, value in (annotations or {}).items()}
        ours.update(foreign_annotations or {})
        kubectl = Client(*self.kubectl.prefix, "--namespace", namespace)
        kubectl("create", "--validate=false", "-f", "-", input=json.dumps({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "annotations": ours},
            "spec": {"nodeName": HOSTNAME, "runtimeClassName": runtime_class,
                     "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
                     "containers": containers, **spec}}))
        return Pod(kubectl, name)

    def remove_pods(self) -> None:
        self.kubectl("delete", "pods", "--all", "--all-namespaces", "--timeout=120s")
        wait_for("the containers' removal", lambda: self.runtime("list", "-q").stdout == "")


@contextlib.contextmanager
def _control_plane(programs: Path, folder: Path) -> Iterator[Client]:
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    (folder / "kubeconfig").write_text(json.dumps({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "clusters": [{"name": "test", "cluster": {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": str(folder / "certs/apiserver.crt")}}]}))
    kubectl = Client(programs / "kubectl", "--kubeconfig", folder / "kubeconfig",
                     "--cache-dir", folder / "cache")
    api_server = [
        str(programs / "kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379",
        f"--cert-dir={folder}/certs", "--bind-address=127.0.0.1",
        f"--advertise-address={NODE_ADDRESS}", f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC", "--allow-privileged",
        "--service-cluster-ip-range=10.97.0.0/24", "--service-account-issuer=https://localhost",
        f"--service-account-key-file={folder}/accounts.key",
        f"--service-account-signing-key-file={folder}/accounts.key",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--kubelet-preferred-address-types=InternalIP"]
    with (daemon(folder / "etcd.log", [programs / "etcd", "--data-dir=/run/etcd"], lambda: True,
                 {}),
          daemon(folder / "api-server.log", api_server,
                 lambda: kubectl("get", "--raw", "/readyz", check=False).returncode == 0, {})):
        yield kubectl


def _kubelet(programs: Path, folder: Path,
             kubectl: Client) -> contextlib.AbstractContextManager[None]:
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = folder / Path(name).name
        stand_in.write_text(f"{value}\n")
        run("mount", "--bind", stand_in, f"/proc/sys/{name}")
    (folder / "kubelet.json").write_text(json.dumps({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{cri.SOCKET}", "address": NODE_ADDRESS,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [NODE_ADDRESS], "clusterDomain": "cluster.local",
        "cgroupDriver": "cgroupfs", "failSwapOn": False, "failCgroupV1": False, "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False, "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "1Mi"}, "volumePluginDir": f"{folder}/volumes"}))
    return daemon(folder / "kubelet.log",
                  [programs / "kubelet", f"--config={folder}/kubelet.json",
                   f"--kubeconfig={folder}/kubeconfig", f"--node-ip={NODE_ADDRESS}"],
                  lambda: " Ready" in kubectl("get", "nodes").stdout, {"PATH": engines.SEARCH_PATH})


@contextlib.contextmanager
def start(programs: Path, runtime: Path, folder: Path, layer: Path,
          names: Mapping[str, str]) -> Iterator[Cluster]:
    """`names` maps each DNS name that pods can look up to an address, which the node takes on."""
    for address in {NODE_ADDRESS, *names.values()}:
        run("ip", "address", "replace", f"{address}/32", "dev", "lo")
    dns = [shutil.which("dnsmasq", path=engines.SEARCH_PATH) or "dnsmasq", "--no-daemon",
           "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/", "--bind-interfaces",
           f"--listen-address={NODE_ADDRESS}",
           *(f"--host-record={name},{address}" for name, address in names.items())]
    with (daemon(folder / "dns.log", dns, lambda: True),
          cri.start(runtime, folder, layer),
          _control_plane(programs, folder) as kubectl,
          _kubelet(programs, folder, kubectl)):
        yield Cluster(kubectl, runtime)
