"""A busybox bundle, and the containers made from it.

A program is a list of arguments, or a string for `sh -c`."""

import functools
import itertools
import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

from . import host
from .runtime import PROBE

BUSYBOX = shutil.which("busybox")
IDLE = ["sleep", "3600"]
# Every id of a session starts with it, so that its cgroups can be told from any others.
ID_PREFIX = f"t{secrets.token_hex(3)}"
_serial = itertools.count()


def new_id():
    return f"{ID_PREFIX}-{next(_serial):05}"


def bind(source, destination, *options):
    return {"destination": str(destination), "type": "bind", "source": str(source),
            "options": ["rbind", *options] if "bind" not in options else list(options)}


def tmpfs(destination, *options):
    return {"destination": str(destination), "type": "tmpfs", "source": "tmpfs",
            "options": list(options)}


def arguments(program):
    return ["sh", "-c", program] if isinstance(program, str) else [str(word) for word in program]


def default_config():
    """Root without capabilities, in a writable root and all namespaces but user, cgroup, time."""
    hardened = ["nosuid", "noexec", "nodev"]
    return {
        "ociVersion": "1.3.0",
        "root": {"path": "rootfs"},
        "process": {"user": {"uid": 0, "gid": 0}, "args": IDLE, "env": ["PATH=/bin"], "cwd": "/",
                    "capabilities": {}, "noNewPrivileges": True},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            tmpfs("/dev", "nosuid", "mode=755"),
            {"destination": "/dev/pts", "type": "devpts", "source": "devpts",
             "options": ["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"]},
            {"destination": "/sys", "type": "sysfs", "source": "sysfs",
             "options": [*hardened, "ro"]},
        ],
        "annotations": {},
        "linux": {"namespaces": [{"type": kind}
                                 for kind in ("pid", "network", "ipc", "uts", "mount")]},
    }


@functools.cache
def _applets():
    names = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    return [name for name in names if name != "busybox"]


def make_rootfs(path):
    for name in "bin", "dev", "etc", "proc", "root", "sys", "tmp":
        (path / name).mkdir(parents=True)
    (path / "tmp").chmod(0o1777)
    shutil.copy(BUSYBOX, path / "bin/busybox")
    if PROBE.exists():
        shutil.copy(PROBE, path / "bin/probe")
    for name in _applets():
        os.symlink("busybox", f"{path}/bin/{name}")
    (path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n"
                                     "user:x:1000:1000::/home/user:/bin/sh\n")
    (path / "etc/group").write_text("root:x:0:\nuser:x:1000:\n")


class Bundle:
    """Change `config`, or its parts below; it is written out whenever a container is made."""

    def __init__(self, runtime, path):
        self.runtime = runtime
        self.path = path
        self.rootfs = path / "rootfs"
        self.config = default_config()
        make_rootfs(self.rootfs)
        if runtime.user is not None:
            self.use_user_namespace(runtime.user, 1)

    process = property(lambda self: self.config["process"])
    linux = property(lambda self: self.config["linux"])
    mounts = property(lambda self: self.config["mounts"],
                      lambda self, mounts: self.config.update(mounts=mounts))
    annotations = property(lambda self: self.config["annotations"])

    def grant(self, *capabilities):
        """Adds capabilities, named without CAP_, to the bounding, effective and permitted sets."""
        for name in "bounding", "effective", "permitted":
            listed = self.process["capabilities"].setdefault(name, [])
            listed += [f"CAP_{each}" for each in capabilities]

    def drop_namespace(self, kind):
        self.linux["namespaces"] = [each for each in self.linux["namespaces"]
                                    if each["type"] != kind]

    def set_namespace(self, kind, path=None):
        """A new namespace of that type, or the one at `path`."""
        self.drop_namespace(kind)
        self.linux["namespaces"].append({"type": kind, **({"path": str(path)} if path else {})})

    def use_user_namespace(self, first_id=100000, count=65536):
        self.set_namespace("user")
        for key in "uidMappings", "gidMappings":
            self.linux[key] = [{"containerID": 0, "hostID": first_id, "size": count}]
        subprocess.run(["chown", "-hR", f"{first_id}:{first_id}", self.path], check=True)

    def add_hook(self, stage, program, **fields):
        """A hook that is run by the busybox of the host, or of the container at startContainer."""
        path = "/bin/busybox" if stage == "startContainer" else BUSYBOX
        hooks = self.config.setdefault("hooks", {}).setdefault(stage, [])
        hooks.append({"path": path, "args": arguments(program), **fields})

    def write(self, program=None):
        if program is not None:
            self.process["args"] = arguments(program)
        (self.path / "config.json").write_text(json.dumps(self.config))
        return self.path

    def run(self, program=None, *flags, id=None, **options):
        """`run` in the foreground. Takes Runtime's options, such as check=False and input."""
        return self.runtime("run", "--bundle", self.write(program), *flags, id or new_id(),
                            **options)

    def output(self, program=None, *flags, **options):
        return self.run(program, *flags, **options).stdout.strip()

    def create(self, program=None, *flags, id=None, **options):
        container = Container(self, id or new_id())
        self.runtime("create", "--bundle", self.write(program), *flags, container.id,
                     output=container.output_path, **options)
        return container

    def start(self, program=None, *flags, **options):
        """`create` and `start`. Unless it was changed, the program sleeps."""
        container = self.create(program, *flags, **options)
        container.start()
        return container

    def refused(self, *phrases, flags=(), **options):
        """`create` must fail with one line that contains the phrases, and leave nothing."""
        id = new_id()
        result = self.runtime.refuses("create", "--bundle", self.write(), *flags, id,
                                      saying=phrases, **options)
        assert id not in self.runtime.ids()
        assert host.cgroups_named(id) == []
        return result


class Container:
    def __init__(self, bundle, id):
        self.bundle = bundle
        self.runtime = bundle.runtime
        self.id = id
        self.output_path = bundle.path / f"{new_id()}.out"

    def state(self):
        return self.runtime("state", self.id).json()

    @property
    def status(self):
        return self.state()["status"]

    @functools.cached_property
    def pid(self):
        return self.state()["pid"]

    def cgroup(self, controller):
        """Its directory for a controller, on any cgroup version."""
        found = host.cgroups_of(self.pid)
        return found.get(controller) or found[""]

    def start(self):
        self.runtime("start", self.id)

    def kill(self, signal="KILL"):
        self.runtime("kill", self.id, signal)

    def delete(self):
        self.runtime("delete", "--force", self.id)

    def exec(self, program, *flags, **options):
        return self.runtime("exec", *flags, self.id, *arguments(program), **options)

    def exec_process(self, program, *flags, check=True, options=None, **fields):
        """`exec --process`, with the config's process changed by `fields`."""
        path = self.bundle.path / f"{new_id()}.json"
        path.write_text(json.dumps({**self.bundle.process, "args": arguments(program), **fields}))
        return self.runtime("exec", "--process", path, *flags, self.id, check=check,
                            **(options or {}))

    def output(self):
        """What it has written to standard output so far."""
        return self.output_path.read_text()

    def errors(self):
        return Path(f"{self.output_path}.err").read_text()

    def await_output(self, text):
        host.eventually(lambda: text in self.output(), f"{text!r} from {self.id}")

    def wait(self):
        """Waits until it has stopped, and returns its output."""
        host.eventually(lambda: self.status == "stopped", f"{self.id} to stop")
        return self.output().strip()
