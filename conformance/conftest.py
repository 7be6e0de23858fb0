"""Fixtures of the conformance runs. Once the tests are collected, pytest moves into the sandbox.

$STOCKADE names the runtime (default: build/bin/stockade). In the lane the guest is the sandbox.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from conformance.support import busybox, engines, images, sandbox, skips
from conformance.support.engines import BUSYBOX, DEBIAN, Client, Ctr, Podman
from conformance.support.shell import IN_LANE, run

PROJECT = Path(__file__).resolve().parent.parent
# Each has a script in images/, and a fixture.
IMAGES = ["conda", "debian", "docker", "guest", "kernel", "release", "systemd", "trixie"]
SCRATCH = pytest.StashKey[Path]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="also run the tests marked long")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "lane: needs the guest of conformance/lane.py")
    config.addinivalue_line("markers", "long: runs only with --full")
    config.pluginmanager.register(skips)


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if item.get_closest_marker("long") and not item.config.option.full:
            item.add_marker(pytest.mark.skip(reason="long: needs --full"))
        if item.get_closest_marker("lane") and not IN_LANE:
            item.add_marker(pytest.mark.skip(reason="needs the guest: run conformance/lane.py"))
        if IN_LANE and set(IMAGES) & set(item.fixturenames) and not item.get_closest_marker("lane"):
            item.add_marker(pytest.mark.skip(reason="slow under emulation: run conformance/run.sh"))
        elif "conda" in item.fixturenames and not shutil.which("micromamba"):
            item.add_marker(pytest.mark.skip(reason="needs micromamba, for conda-forge's programs"))


def pytest_runtestloop(session: pytest.Session) -> None:
    if session.config.option.collectonly or not session.items:
        return
    if os.geteuid() != 0:
        pytest.exit("the conformance runs need root", 1)
    os.environ["STOCKADE"] = os.path.abspath(os.environ.get("STOCKADE")
                                             or PROJECT / "build/bin/stockade")
    # The sandbox has no network to build them with.
    for image in IMAGES:
        if any(image in getattr(item, "fixturenames", ()) and not item.get_closest_marker("skip")
               for item in session.items):
            images.build(image)
    session.config.stash[SCRATCH] = sandbox.enter_for_engines()


@pytest.fixture(scope="session")
def scratch(pytestconfig: pytest.Config) -> Path:
    """A folder on disk that every user can enter, removed with the sandbox."""
    return pytestconfig.stash[SCRATCH]


@pytest.fixture
def tmp_path(scratch: Path) -> Path:
    """Unlike pytest's own, it is open to the rootless user and to mapped ids."""
    folder = scratch / f"test-{os.urandom(4).hex()}"
    folder.mkdir()
    folder.chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def runtime(scratch: Path) -> Path:
    """The runtime and its companions, copied to where every user can run them.

    Every other runtime is replaced by `false`, so a container that runs at all ran with this one.
    """
    built = Path(os.environ["STOCKADE"])
    folder = scratch / "bin"
    folder.mkdir()
    for program in (built, *built.parent.glob("stockade-*"),
                    *built.parent.parent.glob("libexec/stockade/*")):
        shutil.copy(program, folder)
    for name in "strict", "vm":
        (folder / f"stockade.{name}").symlink_to(built.name)
    for peer in "runc", "crun":
        for place in engines.SEARCH_PATH.split(":"):
            if (Path(place) / peer).exists():
                run("mount", "--bind", "/bin/false", Path(place) / peer)
    return folder / built.name


@pytest.fixture
def operator_config() -> Iterator[Callable[..., Path]]:
    """`operator_config(settings, name="config", folder=/etc/stockade)` lasts for one test."""
    written: set[Path] = set()

    def write(settings: object, name: str = "config", folder: Path = Path("/etc/stockade")) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / f"{name}.json"
        file.write_text(json.dumps(settings))
        written.add(file)
        return file

    yield write
    for file in written:
        file.unlink()


@pytest.fixture(scope="session")
def busybox_layer(scratch: Path) -> Path:
    return busybox.make_layer(scratch)


def _podman(runtime: Path, layer: Path, rootless: bool) -> Iterator[Podman]:
    podman = Podman(runtime, rootless)
    podman.load(layer, BUSYBOX)
    yield podman
    podman.remove_all()


@pytest.fixture
def podman(runtime: Path, busybox_layer: Path) -> Iterator[Podman]:
    yield from _podman(runtime, busybox_layer, rootless=False)


@pytest.fixture
def rootless_podman(runtime: Path, busybox_layer: Path) -> Iterator[Podman]:
    yield from _podman(runtime, busybox_layer, rootless=True)


@pytest.fixture(params=["root", "rootless"])
def any_podman(request: pytest.FixtureRequest, runtime: Path,
               busybox_layer: Path) -> Iterator[Podman]:
    yield from _podman(runtime, busybox_layer, rootless=request.param == "rootless")


@pytest.fixture(scope="session")
def debian() -> Path:
    """The folder with the Debian image's rootfs/ and rootfs.tar. It is a cache: never write."""
    return images.location("debian")


@pytest.fixture(scope="session")
def conda() -> Path:
    return images.location("conda")


@pytest.fixture(scope="session")
def kernel() -> Path:
    """The folder that micro-VMs boot from."""
    return images.location("kernel")


@pytest.fixture(scope="session")
def docker() -> Path:
    return images.location("docker")


@pytest.fixture(scope="session")
def guest() -> Path:
    """The folder with the kernels and the disk of the lane's guest."""
    return images.location("guest")


@pytest.fixture(scope="session")
def release() -> Path:
    """The folder with the programs of the first release."""
    return images.location("release")


@pytest.fixture(scope="session")
def systemd() -> Path:
    """The folder with the rootfs/ of an image that boots systemd. It is a cache: never write."""
    return images.location("systemd")


@pytest.fixture(scope="session")
def trixie() -> Path:
    """The folder with rootfs/, a Debian 13 that has its own engines."""
    return images.location("trixie")


@pytest.fixture
def debian_image(podman: Podman, debian: Path) -> str:
    """The name of the Debian image, loaded into root's Podman."""
    podman.load(debian / "rootfs.tar", DEBIAN)
    return DEBIAN


@pytest.fixture(scope="module")
def ctr_daemon(scratch: Path, runtime: Path) -> Iterator[None]:
    # With --uidmap, ctr 1.6 forgets --runc-binary and the shim looks "runc" up.
    folder = scratch / "as-runc"
    if not folder.exists():
        folder.mkdir()
        (folder / "runc").symlink_to(runtime)
    with engines.containerd(scratch, path=f"{folder}:{engines.SEARCH_PATH}"):
        yield


@pytest.fixture
def ctr(ctr_daemon: None, runtime: Path, busybox_layer: Path, tmp_path: Path) -> Iterator[Ctr]:
    client = Ctr(runtime)
    client.load(busybox_layer, BUSYBOX, tmp_path)
    yield client
    client.remove_all()


@pytest.fixture(scope="module")
def dockerd(docker: Path, runtime: Path, scratch: Path, busybox_layer: Path) -> Iterator[Client]:
    with engines.dockerd(docker, runtime, scratch, busybox_layer) as client:
        yield client
