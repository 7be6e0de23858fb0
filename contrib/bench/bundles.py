"""The two configs that are measured: the default one, and one like an engine's."""

import json
import platform
from pathlib import Path
from typing import Any

from conformance.support.shell import run

Config = dict[str, Any]

PODMAN_PROFILE = Path("/usr/share/containers/seccomp.json")
ENGINE_CAPABILITIES = ("CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID "
                       "SETPCAP SETUID SYS_CHROOT")
ARCHITECTURES = {"x86_64": ("amd64", ["X86_64", "X86", "X32"]),
                 "aarch64": ("arm64", ["AARCH64", "ARM"])}


def mount(destination: str, kind: str, options: str, source: Path | None = None) -> Config:
    return {"destination": destination, "type": kind, "source": str(source or kind),
            "options": options.split()}


def capabilities(names: str) -> dict[str, list[str]]:
    return {kind: [f"CAP_{name}" for name in names.split()]
            for kind in ("bounding", "effective", "permitted")}


def default_config(rootfs: Path) -> Config:
    """What `runc spec` writes, running /bin/true with no terminal."""
    safe = "nosuid noexec nodev"
    return {
        "ociVersion": "1.0.2", "hostname": "bench", "annotations": {},
        "root": {"path": str(rootfs), "readonly": True},
        "process": {"user": {"uid": 0, "gid": 0}, "args": ["/bin/true"], "cwd": "/",
                    "env": ["PATH=/usr/sbin:/usr/bin:/bin"], "noNewPrivileges": True,
                    "capabilities": capabilities("AUDIT_WRITE KILL NET_BIND_SERVICE"),
                    "rlimits": [{"type": "RLIMIT_NOFILE", "hard": 1024, "soft": 1024}]},
        "mounts": [
            mount("/proc", "proc", ""),
            mount("/dev", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
            mount("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
            mount("/dev/shm", "tmpfs", f"{safe} mode=1777 size=65536k"),
            mount("/dev/mqueue", "mqueue", safe),
            mount("/sys", "sysfs", f"{safe} ro"),
            mount("/sys/fs/cgroup", "cgroup", f"{safe} relatime ro")],
        "linux": {
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            "namespaces": [{"type": kind} for kind in ("network", "pid", "ipc", "uts", "mount")],
            "maskedPaths": ["/sys/firmware"] + [
                f"/proc/{name}" for name in ("acpi", "asound", "kcore", "keys", "latency_stats",
                                             "timer_list", "timer_stats", "sched_debug", "scsi")],
            "readonlyPaths": [f"/proc/{name}"
                              for name in ("bus", "fs", "irq", "sys", "sysrq-trigger")]}}


def podman_seccomp(granted: set[str]) -> Config:
    """Podman's default profile, as Podman resolves it for this CPU and these capabilities."""
    cpu, abis = ARCHITECTURES[platform.machine()]
    profile = json.loads(PODMAN_PROFILE.read_text())

    def applies(rule: Config) -> bool:
        only, never = rule.get("includes") or {}, rule.get("excludes") or {}
        return (cpu in only.get("arches", [cpu]) and cpu not in never.get("arches", [])
                and granted.issuperset(only.get("caps", []))
                and granted.isdisjoint(never.get("caps", [])))

    return {"defaultAction": profile["defaultAction"],
            "defaultErrnoRet": profile["defaultErrnoRet"],
            "architectures": [f"SCMP_ARCH_{abi}" for abi in abis],
            "syscalls": [{key: rule[key] for key in ("names", "action", "args", "errnoRet")
                          if rule.get(key)} for rule in filter(applies, profile["syscalls"])]}


def engine_config(rootfs: Path, files: Path) -> Config:
    """As engines send it: seccomp, limits, bound files, and a network namespace made earlier."""
    if not files.exists():
        files.mkdir()
        (files / "netns").touch()
        run("unshare", f"--net={files}/netns", "true")
    config = default_config(rootfs)
    config["root"]["readonly"] = False
    process, linux = config["process"], config["linux"]
    process.update(noNewPrivileges=False, capabilities=capabilities(ENGINE_CAPABILITIES))
    process["env"].append("HOME=/root")
    for name in "hosts", "hostname", "resolv.conf":
        (files / name).touch()
        config["mounts"].append(mount(f"/etc/{name}", "bind", "bind rprivate", files / name))
    (files / "data").mkdir(exist_ok=True)
    config["mounts"].append(mount("/data", "bind", "rbind rprivate nosuid nodev", files / "data"))
    linux["namespaces"][0]["path"] = str(files / "netns")
    linux["resources"].update(memory={"limit": 256 << 20}, pids={"limit": 2048},
                              cpu={"shares": 512, "quota": 200000, "period": 100000})
    linux["seccomp"] = podman_seccomp(set(process["capabilities"]["bounding"]))
    return config
