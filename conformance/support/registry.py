"""Debian's docker-registry on loopback, with TLS and a password."""

import base64
import contextlib
import json
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from conformance.support.shell import daemon, run

USER, PASSWORD = "ci", "s3cret"
# bcrypt of PASSWORD, at the lowest cost, since the registry checks it for every request.
PASSWORD_HASH = "$2b$04$KkUZjdMwwCcaSa7zqaIS6OXmRchza2D0ubMoa6BicGQPW.VKVRgrO"


@dataclass
class Registry:
    host: str
    folder: Path

    @property
    def certificate(self) -> Path:
        return self.folder / "certs/ca.crt"

    @property
    def auth_file(self) -> Path:
        return self.folder / "auth.json"

    def blob_file(self, digest: str) -> Path:
        number = digest.removeprefix("sha256:")
        return self.folder / f"data/docker/registry/v2/blobs/sha256/{number[:2]}/{number}/data"


def auth_file_text(key: str, password: str = PASSWORD) -> str:
    encoded = base64.b64encode(f"{USER}:{password}".encode()).decode()
    return json.dumps({"auths": {key: {"auth": encoded}}})


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def start(folder: Path, port: int, secure: bool = True) -> Iterator[Registry]:
    """A secure one's certificate is put where Podman looks, in the sandbox's own /etc."""
    registry = Registry(f"127.0.0.1:{port}", folder)
    registry.certificate.parent.mkdir(parents=True)
    http: dict[str, object] = {"addr": registry.host}
    config = {"version": 0.1, "log": {"level": "error"}, "http": http,
              "storage": {"filesystem": {"rootdirectory": str(folder / "data")}}}
    if secure:
        run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
            "-nodes", "-subj", "/CN=registry", "-addext", "subjectAltName=IP:127.0.0.1",
            "-keyout", folder / "key", "-out", registry.certificate)
        trusted = Path("/etc/containers/certs.d", registry.host)
        trusted.mkdir(parents=True, exist_ok=True)
        (trusted / "ca.crt").write_text(registry.certificate.read_text())
        (folder / "passwords").write_text(f"{USER}:{PASSWORD_HASH}\n")
        registry.auth_file.write_text(auth_file_text(registry.host))
        http["tls"] = {"certificate": str(registry.certificate), "key": str(folder / "key")}
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "passwords")}}
    (folder / "config.yml").write_text(json.dumps(config))
    with daemon(folder / "log", ["docker-registry", "serve", folder / "config.yml"],
                lambda: _is_listening(port)):
        yield registry
