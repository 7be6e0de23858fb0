"""Two of Debian's docker-registry, and a node that pushes to them and pulls."""

import json
import os
import random

import pytest

from conformance.support import registry as registries
from conformance.support.shell import IN_LANE

from .bundle import new_id
from .registry_front import Front
from .snapshots import Snapshots, archive, entry

MIB = 1 << 20


@pytest.fixture(scope="module")
def registry_servers(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    if IN_LANE:
        pytest.skip("the lane has no registry")
    with registries.start(tmp_path_factory.mktemp("secure"), 5001) as secure, \
            registries.start(tmp_path_factory.mktemp("open"), 5002, secure=False) as plain:
        yield secure, plain


@pytest.fixture
def secure(registry_servers, runtime):
    runtime.env["REGISTRY_AUTH_FILE"] = str(registry_servers[0].auth_file)
    return registry_servers[0]


@pytest.fixture
def front(registry_servers):
    with Front(registry_servers[1].host) as server:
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
