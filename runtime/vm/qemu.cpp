#include "runtime/vm/qemu.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <ctime>
#include <ranges>

#include "runtime/sys/child_task.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/ids.hpp"
#include "runtime/vm/network.hpp"
#include "runtime/vm/poller.hpp"

namespace stockade::vm {
namespace {

constexpr const char* kvm_device = "/dev/kvm";

// A plain CPU is the quickest to emulate. These features make it x86-64-v2, which images expect.
constexpr const char* emulated_cpu =
    "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+aes,+pclmulqdq,+rdrand";

// None of these turns off a protection of the guest.
constexpr const char* kernel_parameters =
    "console=ttyS0 quiet panic=-1 reboot=t pci=off cryptomgr.notests tsc=reliable no_timer_check "
    "noreplace-smp rcupdate.rcu_expedited=1 i8042.noaux i8042.nokbd 8250.nr_uarts=1 "
    "lsm=landlock,yama audit=0";

// An emulated guest reads the host's counter. On a busy host it fails to measure its rate, and
// hangs.
std::uint64_t measure_tsc_khz() {
#ifdef __x86_64__
    struct Sample {
        std::uint64_t ticks = 0;
        std::uint64_t nanoseconds = 0;
        std::uint64_t spread = UINT64_MAX;
    };
    // The best of a few readings is one that was not interrupted.
    const auto sample = [] {
        Sample best;
        for (int i = 0; i < 8; ++i) {
            timespec now{};
            const std::uint64_t before = __builtin_ia32_rdtsc();
            ::clock_gettime(CLOCK_MONOTONIC, &now);
            const std::uint64_t spread = __builtin_ia32_rdtsc() - before;
            if (spread >= best.spread) continue;
            best = {before, now.tv_sec * std::uint64_t{1'000'000'000} + now.tv_nsec, spread};
        }
        return best;
    };
    const Sample first = sample();
    sys::sleep_ms(10);
    const Sample second = sample();
    return (second.ticks - first.ticks) * 1'000'000 / (second.nanoseconds - first.nanoseconds);
#else
    return 0;
#endif
}

std::string kernel_command_line(const Machine& machine) {
    std::vector<std::string> words = machine.kernel_parameters;
    words.push_back(fmt::format("{} rdinit={}", kernel_parameters, guest_init_path));
    if (machine.accelerator == Accelerator::tcg) {
        words.push_back(fmt::format("tsc_early_khz={}", measure_tsc_khz()));
    }
    return text::join(words, " ");
}

void add_arguments(Helper& helper, const Machine& machine, const QemuDescriptors& given) {
    const auto add = [&](std::initializer_list<std::string> words) {
        helper.args.insert(helper.args.end(), words);
    };
    const auto inherit = [&](FdRef descriptor) {
        helper.descriptors.push_back(descriptor);
        return helper.descriptors.size() - 1;
    };
    const auto add_socket = [&](std::string_view id, FdRef socket) {
        add({"-chardev", fmt::format("socket,id={},fd={}", id, inherit(socket))});
    };

    add({"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-S"});
    if (machine.accelerator == Accelerator::kvm) {
        // Nested virtualisation is much more of KVM's code for a guest to reach.
        add({"-accel", "kvm", "-cpu", "host,-vmx,-svm"});
    } else {
        add({"-accel", fmt::format("tcg,tb-size={}", translation_cache_mib), "-cpu", emulated_cpu});
    }
    // Debian's kernels find virtio-mmio devices only through ACPI, so that stays on. So do option
    // ROMs, without which QEMU 10 does not boot a compressed kernel.
    add({"-M", "microvm,isa-serial=on,rtc=on,memory-backend=ram"});
    const std::uint64_t mib = machine.size.memory >> 20;
    add({"-smp", std::to_string(machine.size.cpus), "-m", std::to_string(mib)});
    // The file server maps the guest's memory, and needs the newer virtio interface.
    add({"-object", fmt::format("memory-backend-memfd,id=ram,share=on,size={}M", mib)});
    add({"-global", "virtio-mmio.force-legacy=false"});
    add({"-kernel", "/kernel", "-initrd", "/initramfs", "-append", kernel_command_line(machine)});

    add_socket("monitor", given.monitor);
    add({"-mon", "monitor,mode=control"});
    add_socket("console", given.console);
    add({"-serial", "chardev:console"});
    add_socket("link", given.link);
    add({"-device", "virtio-serial-device,max_ports=2", "-device",
         "virtserialport,chardev=link,nr=1"});
    add_socket("files", given.file_server);
    add({"-device", fmt::format("vhost-user-fs-device,chardev=files,tag={}", share_tag)});
    add({"-device", "virtio-balloon-device,free-page-reporting=on"});
    if (!given.tap) return;
    add({"-netdev", fmt::format("tap,id=net,fd={}", inherit(given.tap))});
    add({"-device", fmt::format("virtio-net-device,netdev=net,mac={}", tap_mac_text)});
}

// QEMU 7.2 opens the device by its path. A user namespace gets a bind of the host's node instead.
void add_kvm_device(jail::Root& root) {
    root.mounts.push_back({.origin = kvm_device,
                           .source = "tmpfs",
                           .destination = "/dev",
                           .type = "tmpfs",
                           .data = "mode=755",
                           .flags = MS_RDONLY | MS_NOSUID | MS_NOEXEC});
    root.devices.push_back({kvm_device, S_IFCHR | 0666, makedev(kvm_major, kvm_minor)});
}

// False if QEMU has ended.
bool execute(FdRef monitor, std::string_view command, int timeout_ms) {
    const std::string request = fmt::format("{{\"execute\":\"{}\"}}\n", command);
    if (::send(monitor.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) return false;
    const Deadline deadline(timeout_ms);
    for (std::string answers; answers.find("{\"return\"") == std::string::npos;) {
        if (!sys::await_readable(monitor, deadline.left_ms())) {
            throw Error("QEMU did not start in {} s (vm.bootTimeout)", timeout_ms / 1000);
        }
        char chunk[1024];
        const ssize_t count = ::read(monitor.get(), chunk, sizeof chunk);
        if (count <= 0) return false;
        answers.append(chunk, count);
        if (answers.size() > 16 * sizeof chunk)
            throw Error("QEMU's monitor does not answer '{}'", command);
    }
    return true;
}

}  // namespace

std::string find_qemu(const std::string& configured) {
    if (!configured.empty()) {
        sys::check(::access(configured.c_str(), X_OK), "vm.qemu: run '{}'", configured);
        return sys::real_path(configured);
    }
    if (const auto found = sys::find_program("qemu-system-x86_64")) return sys::real_path(*found);
    throw Error("a VM needs qemu-system-x86_64, from the qemu-system-x86 package");
}

void require_kvm() {
    const Fd device(::open(kvm_device, O_RDWR | O_CLOEXEC));
    const int failure = device ? ENODEV : errno;
    if (device && sys::status_of(device).st_rdev == makedev(kvm_major, kvm_minor)) return;
    throw Error(
        "a VM needs KVM: open '{}': {}; {}. \"vm\": {{\"accelerator\": \"tcg\"}} emulates a "
        "guest instead, which is no security boundary",
        kvm_device, describe_errno(failure),
        failure == EACCES ? "add this user to the kvm group"
                          : "turn virtualisation on in the firmware or the outer hypervisor, and "
                            "load kvm_intel or kvm_amd");
}

Helper qemu_helper(const Machine& machine, const Image& image, const QemuDescriptors& descriptors) {
    Helper helper{.path = machine.qemu,
                  .args = {machine.qemu},
                  .descriptors = {descriptors.no_input, descriptors.log, descriptors.log},
                  .plan = helper_plan(machine.qemu),
                  .cookie = seccomp::random_cookie()};
    add_arguments(helper, machine, descriptors);

    jail::Plan& plan = helper.plan;
    jail::Root& root = plan.root.value();
    root.mounts.push_back(read_only_bind(image.kernel, "/kernel"));
    root.mounts.push_back(read_only_bind(image.initramfs, "/initramfs"));
    const bool uses_kvm = machine.accelerator == Accelerator::kvm;
    if (uses_kvm) add_kvm_device(root);
    // Under a rootless engine only the user's own id may open /dev/kvm, so QEMU keeps that one.
    if (sys::is_host_root() ||
        (::geteuid() == 0 && !uses_kvm && has_unprivileged_id(own_id_maps()))) {
        plan.user = {unprivileged_id, unprivileged_id};
    }
    plan.filters.push_back(
        seccomp::builtin_filter(seccomp::Builtin::vmm, {.launch_cookie = helper.cookie}));
    return helper;
}

void run_guest(const Helper& qemu, pid_t pid, FdRef monitor, int timeout_ms) {
    const sys::Process process = sys::Process::open(pid);
    // The monitor answers from the main loop, which starts once the machine has been built.
    if (!process || !execute(monitor, "qmp_capabilities", timeout_ms)) return;
    sys::run_in_child([&] {
        enter_namespaces(process, CLONE_NEWNS);
        for (const jail::Mount& mount : qemu.plan.root.value().mounts | std::views::reverse) {
            sys::check(::umount2(mount.destination.c_str(), MNT_DETACH),
                       "take '{}' out of QEMU's root", mount.destination);
        }
        return std::string();
    });
    execute(monitor, "cont", timeout_ms);
}

}  // namespace stockade::vm
