"""The snapshot commands, and a description of a tree that tells any two apart."""

import hashlib
import io
import os
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

ANNOTATION = "io.stockade.snapshot"
MOUNT_POINTS = (b"dev", b"proc", b"sys")


class Snapshots:
    """Grants snapshots to a bundle's runtime: `snapshots("save", id, "name")`."""

    def __init__(self, bundle, store=None, **settings):
        self.bundle = bundle
        self.runtime = bundle.runtime
        self.store = store or self.runtime.folder / "store"
        self.grant(**settings)

    def grant(self, engine=None, **settings):
        granted = {"enabled": True, "byName": True, "store": str(self.store), **settings}
        self.runtime.set_operator_config({"snapshots": granted,
                                          **({"engine": engine} if engine else {})})

    def __call__(self, *args, **options):
        return self.runtime("snapshot", *args, **options)

    def refuses(self, *args, **options):
        return self.runtime.refuses("snapshot", *args, **options)

    def annotate(self, words):
        self.bundle.annotations[ANNOTATION] = words
        return self.bundle

    def make(self, name, program, parent=None):
        """Runs a program and saves what it wrote. Returns the snapshot's id."""
        start = f"from={parent}" if parent else ""
        self.annotate(f"{start} ephemeral save-on-exit={name}").run(program)
        return self.inspect(name)["id"]

    def output(self, name, program):
        return self.annotate(f"from={name} ephemeral").output(program)

    def tree(self, name, holes=True):
        container = self.annotate(f"from={name} ephemeral").start(["sleep", "3600"])
        described = describe(root_of(container), holes)
        container.delete()
        return described

    def inspect(self, name):
        return self("inspect", "--format", "json", name).json()

    def names(self, *flags):
        return sorted(each["name"] for each in self("list", "--format", "json", *flags).json())

    def contents(self, part):
        return sorted(os.listdir(self.store / "local" / part))


@pytest.fixture
def snapshots(bundle):
    return Snapshots(bundle)


@pytest.fixture(params=["root", "user namespace", "rootless"])
def any_snapshots(request):
    bundle = request.getfixturevalue("rootless_bundle" if request.param == "rootless" else "bundle")
    if request.param == "user namespace":
        bundle.use_user_namespace()
    return Snapshots(bundle)


def root_of(container):
    return Path(f"/proc/{container.pid}/root")


def _data(path, size):
    """The digest of each run of data, by offset."""
    runs, end = {}, 0
    with open(path, "rb", buffering=0) as file:
        while end < size:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                break
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            runs[start] = hashlib.sha256(os.pread(file.fileno(), end - start, start)).hexdigest()
    return runs


def describe(root, holes=True):
    """Maps each path below `root` to all that a snapshot must keep of it."""
    root = os.fsencode(root)
    found, first_links = {}, {}

    def visit(relative):
        path = os.path.join(root, relative)
        status = os.lstat(path)
        facts = {"mode": status.st_mode, "owner": (status.st_uid, status.st_gid),
                 "mtime": status.st_mtime_ns,
                 "xattrs": {name: os.getxattr(path, name, follow_symlinks=False)
                            for name in os.listxattr(path, follow_symlinks=False)
                            if name != "security.selinux"}}
        found[relative] = facts
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(os.listdir(path)):
                if relative or name not in MOUNT_POINTS:
                    visit(os.path.join(relative, name))
            return
        facts["link"] = first_links.setdefault((status.st_dev, status.st_ino), relative)
        facts["size"] = status.st_size
        if stat.S_ISLNK(status.st_mode):
            facts["target"] = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            facts["data"] = (_data(path, status.st_size) if holes
                             else hashlib.sha256(Path(os.fsdecode(path)).read_bytes()).hexdigest())

    visit(b"")
    return found


def entry(name, content=b"", **fields):
    """One member for `archive`. The fields are those of tarfile.TarInfo."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def archive(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return output.getvalue()


def seeds(config):
    return [config.option.seed + 1000 * n for n in range(20 if config.option.full else 2)]


def apply_with_umoci(folder, *layers):
    """Returns the tree that umoci makes of the layers, lowest first."""
    folder.mkdir(exist_ok=True)
    image = f"{folder}/layout:tag"
    commands = [["init", "--layout", folder / "layout"], ["new", "--image", image],
                *(["raw", "add-layer", "--image", image, layer] for layer in layers),
                ["raw", "unpack", "--image", image, folder / "unpacked"]]
    for command in commands:
        subprocess.run(["umoci", *command], check=True, capture_output=True)
    return folder / "unpacked"


def overlay_on(bundle, mount, options=""):
    """Makes the bundle's root an overlay, as an engine would. Returns its upper directory."""
    image, upper, work = (bundle.path / name for name in ("image", "upper", "work"))
    bundle.rootfs.rename(image)
    upper.mkdir()
    work.mkdir()
    mount(bundle.rootfs, "overlay", "overlay",
          data=f"lowerdir={image},upperdir={upper},workdir={work}{options}")
    return upper
