"""What a VM cannot give is refused by name. None of these boots a guest."""

import os
import shutil
import socket

import pytest
from harness import bind, host, impostor
from harness.bundle import new_id
from harness.vm import KEY, grant, layers

pytest_plugins = ["harness.vm"]


def test_a_vm_needs_the_operators_grant(bundle):
    bundle.annotations[KEY] = "on"
    bundle.refused('"vm": {"enabled": true}')
    del bundle.annotations[KEY]
    bundle.config["vm"] = {}
    bundle.refused('"vm": {"enabled": true}')
    del bundle.config["vm"]
    bundle.runtime.set_operator_config({"floor": {"vm": "on"}})
    bundle.refused('"vm": {"enabled": true}')


def test_a_host_that_lacks_a_part_is_told_the_cure(vm, guest_kernel, mount, tmp_path):
    if os.path.exists("/dev/kvm"):
        mount("/dev/kvm", "/dev/null", None, 1 << 12)
    for changes, phrases in (({"accelerator": "kvm"}, ["needs KVM", "kvm_intel", '"tcg"']),
                             ({"accelerator": "xen"}, ["vm.accelerator", "not kvm or tcg"]),
                             ({"qemu": "/no/qemu"}, ["vm.qemu", "no such file"]),
                             ({"virtiofsd": "/no/server"}, ["vm.virtiofsd", "no such file"]),
                             ({"cache": "relative"}, ["vm.cache", "absolute"]),
                             ({"cache": "/tmp"}, ["vm.cache", "writable by nobody else"])):
        grant(vm.runtime, guest_kernel, **changes)
        vm.refused(*phrases)
    grant(vm.runtime, tmp_path)
    vm.refused("vm.kernel", "vm-kernel.sh")
    assert "vm-kernel.sh" in vm.runtime("doctor", check=False).stdout


def test_doctor_names_a_module_that_the_network_lacks(vm, guest_kernel, mount, tmp_path):
    assert "act_pedit" not in vm.runtime("doctor", check=False).stdout
    [module] = guest_kernel.rglob("act_pedit.ko*")
    shutil.copytree(module.parent, tmp_path / "fewer", ignore=shutil.ignore_patterns(module.name))
    mount(module.parent, tmp_path / "fewer", None, host.MS_BIND)
    assert "has no act_pedit" in vm.runtime("doctor", check=False).stdout


def test_malformed_words_are_refused(vm):
    for words, phrase in (("off", "not on, cpus=N or memory=SIZE"), ("on cpu=2", "'cpus='"),
                          ("cpus=0", "from 1 to 64"), ("cpus=1 cpus=2", "twice"),
                          ("memory=1m", "not a size from 160m"), ("memory=lots", "not a size")):
        vm.annotations[KEY] = words
        vm.refused(f"annotation {KEY}", phrase)
    vm.annotations[KEY] = "memory=1g"
    vm.linux["resources"] = {"memory": {"limit": 256 << 20}}
    vm.refused("would exceed the container's memory limit of 256 MiB")


@pytest.mark.parametrize("kind", ["pid", "network", "ipc", "uts"])
def test_the_hosts_namespaces_are_refused(vm, kind):
    vm.drop_namespace(kind)
    vm.refused(f"cannot share the host's {kind} namespace")
    vm.set_namespace(kind, f"/proc/{os.getpid()}/ns/{kind.removesuffix('work')}")
    vm.refused(f"cannot share the host's {kind} namespace")


@pytest.mark.parametrize(("kind", "file"), [("pid", "pid"), ("mount", "mnt")])
def test_another_containers_processes_and_mounts_are_refused(vm, make_bundle, kind, file):
    vm.set_namespace(kind, f"/proc/{make_bundle().start().pid}/ns/{file}")
    vm.refused(f"a VM cannot join the {kind} namespace")


@pytest.mark.parametrize("field", ["uidMappings", "gidMappings"])
def test_a_user_namespace_without_root_is_refused(vm, field):
    vm.use_user_namespace()
    vm.linux[field][0]["containerID"] = 1
    vm.process["user"] = {"uid": 1, "gid": 1}
    vm.refused(f"linux.{field}", "a mapping for the container's ID 0")


def test_an_interface_and_a_seccomp_agent_are_refused(vm):
    vm.linux["netDevices"] = {"eth9": {}}
    vm.refused("linux.netDevices", "the host's interface 'eth9'")
    del vm.linux["netDevices"]
    vm.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/run/agent"}
    vm.refused("linux.seccomp.listenerPath", "a VM cannot")


def test_what_a_paused_guest_cannot_answer_is_refused(vm, guest_kernel, tmp_path):
    grant(vm.runtime, guest_kernel, qemu=impostor.answering(tmp_path))
    container = vm.start()
    vm.runtime("pause", container.id)
    vm.runtime.refuses("exec", "--ignore-paused", container.id, "true", saying="a paused VM")
    vm.runtime.refuses("ps", container.id, saying="a paused VM")
    vm.runtime.refuses("update", "--pids-limit", 50, container.id, saying="a paused VM")
    assert layers(container)["guest"]["detail"] == "unknown: it is paused"
    vm.runtime("resume", container.id)
    vm.runtime("ps", container.id)


def test_the_hosts_devices_sockets_and_kernel_files_are_refused(vm, tmp_path):
    vm.linux["devices"] = [{"path": "/dev/disk", "type": "b", "major": 7, "minor": 0}]
    vm.refused("linux.devices", "the host's device '/dev/disk'")
    del vm.linux["devices"]
    os.mkfifo(tmp_path / "fifo")
    os.mknod(tmp_path / "disk", 0o60600, os.makedev(7, 0))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
    for source, phrase in ((tmp_path / "socket", "the host's socket"), (tmp_path / "fifo", "FIFO"),
                           (tmp_path / "disk", "the host's device"), ("/proc", "the host's proc"),
                           ("/sys/kernel", "the host's sysfs")):
        vm.mounts.append(bind(source, "/given"))
        vm.refused("a VM cannot be given", phrase)
        vm.mounts.pop()


def test_descriptors_checkpoints_and_learning_are_refused(vm):
    vm.runtime.wrapper = ["sh", "-c", 'exec "$@" 3</etc/passwd', "sh"]
    vm.refused("cannot be passed descriptors", flags=["--preserve-fds", 1])
    vm.runtime.wrapper = []
    vm.runtime.refuses("restore", "--detach", "--bundle", vm.write(), new_id(),
                       saying="cannot be restored in a VM")
    vm.annotations["io.stockade.landlock"] = "mode=learn"
    vm.refused("a VM cannot use mode=learn")


def test_the_specs_object_names_only_what_the_operator_lists(vm, guest_kernel):
    [image] = map(str, guest_kernel.glob("boot/vmlinuz-*"))
    grant(vm.runtime, guest_kernel, allowedPaths=[image])
    kernel = {"path": image}
    for asked, phrase in (
            ({"kernel": {"path": "/etc/shadow"}}, "vm.kernel.path: '/etc/shadow' is not among"),
            ({"kernel": {**kernel, "initrd": "/etc/shadow"}}, "vm.kernel.initrd"),
            ({"kernel": kernel, "hypervisor": {"path": "/bin/sh"}}, "vm.hypervisor.path"),
            ({"kernel": kernel, "hypervisor": {"parameters": ["-s"]}}, "vm.hypervisor.parameters"),
            ({"kernel": {**kernel, "parameters": ["--"]}}, "vm.kernel.parameters"),
            ({"kernel": kernel, "image": {"path": image, "format": "raw"}}, "vm.image"),
            ({"kernel": kernel, "hwConfig": {"irqs": [3]}}, "vm.hwConfig.irqs")):
        vm.config["vm"] = asked
        vm.refused(phrase)
    grant(vm.runtime, guest_kernel, {"floor": {"jail": "hardened"}}, allowedPaths=[image])
    vm.config["vm"] = {"kernel": {**kernel, "parameters": ["quiet"]}}
    vm.refused("could undo the floor.jail")
