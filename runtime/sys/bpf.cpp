#include "runtime/sys/bpf.hpp"

#include <linux/bpf.h>
#include <sys/syscall.h>

#include <cstdint>
#include <cstring>

#include "runtime/sys/error.hpp"

namespace stockade::sys {
namespace {

int bpf(int command, bpf_attr& attributes) {
    // EAGAIN: a signal interrupted the verifier.
    for (int attempts_left = 5;; --attempts_left) {
        const long result = ::syscall(SYS_bpf, command, &attributes, sizeof attributes);
        if (result >= 0 || errno != EAGAIN || attempts_left == 0) return static_cast<int>(result);
    }
}

}  // namespace

void attach_device_filter(FdRef cgroup, std::span<const bpf_insn> program) {
    // The kernel wants every unused byte of the union to be zero.
    bpf_attr attributes;
    std::memset(&attributes, 0, sizeof attributes);
    attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    attributes.insns = reinterpret_cast<std::uintptr_t>(program.data());
    attributes.insn_cnt = static_cast<std::uint32_t>(program.size());
    attributes.license = reinterpret_cast<std::uintptr_t>("");
    std::strcpy(attributes.prog_name, "stockade");
    const Fd loaded(check(bpf(BPF_PROG_LOAD, attributes), "load the device filter"));

    std::memset(&attributes, 0, sizeof attributes);
    attributes.target_fd = cgroup.get();
    attributes.attach_bpf_fd = loaded.get();
    attributes.attach_type = BPF_CGROUP_DEVICE;
    attributes.attach_flags = BPF_F_ALLOW_MULTI;
    check(bpf(BPF_PROG_ATTACH, attributes), "attach the device filter");
}

}  // namespace stockade::sys
