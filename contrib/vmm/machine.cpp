#include "machine.hpp"

#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cstring>
#include <system_error>

// The guest's program. It starts with SI at the name of the file that it wants.
asm(R"(
    .pushsection .rodata
    .code16
guest_code:
1:  lodsb
    out %al, $0x10
    test %al, %al
    jnz 1b
2:  in $0x11, %al
    test %al, %al
    jz 3f
    out %al, $0x12
    jmp 2b
3:  hlt
guest_code_end:
    .code64
    .popsection
)");
extern "C" [[gnu::visibility("hidden")]] const char guest_code[], guest_code_end[];

namespace {

// The code is in the first page, and each CPU's file name in one of the others.
constexpr size_t page_size = 4096;
constexpr size_t memory_size = 16 * page_size;

int check(int result, const char* operation) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), operation);
    return result;
}

void* map(size_t size, int flags, int fd) {
    void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | flags, fd, 0);
    check(address == MAP_FAILED ? -1 : 0, "mmap");
    return address;
}

}  // namespace

Machine::Machine(const std::string& kvm_path)
    : kvm_(check(::open(kvm_path.c_str(), O_RDWR | O_CLOEXEC), "open /dev/kvm")),
      vm_(check(::ioctl(kvm_.get(), KVM_CREATE_VM, 0), "KVM_CREATE_VM")),
      memory_(static_cast<char*>(map(memory_size, MAP_ANONYMOUS, -1))) {
    std::memcpy(memory_, guest_code, guest_code_end - guest_code);
    kvm_userspace_memory_region region{};
    region.memory_size = memory_size;
    region.userspace_addr = reinterpret_cast<std::uintptr_t>(memory_);
    check(::ioctl(vm_.get(), KVM_SET_USER_MEMORY_REGION, &region), "KVM_SET_USER_MEMORY_REGION");
    // Older Intel CPUs need three pages, anywhere outside the memory, to run real mode.
    constexpr unsigned long task_state_address = 0xfffbd000;
    check(::ioctl(vm_.get(), KVM_SET_TSS_ADDR, task_state_address), "KVM_SET_TSS_ADDR");
}

Vcpu Machine::add_vcpu(const std::string& file) {
    const size_t name_address = (vcpus_ + 1) * page_size;
    if (name_address >= memory_size) throw std::runtime_error("too many CPUs");
    file.copy(memory_ + name_address, page_size - 1);

    Vcpu vcpu;
    const int fd = check(::ioctl(vm_.get(), KVM_CREATE_VCPU, vcpus_++), "KVM_CREATE_VCPU");
    vcpu.fd_ = stockade::Descriptor(fd);
    const int size =
        check(::ioctl(kvm_.get(), KVM_GET_VCPU_MMAP_SIZE, 0), "KVM_GET_VCPU_MMAP_SIZE");
    vcpu.state_ = static_cast<kvm_run*>(map(size, 0, fd));

    kvm_sregs segments{};
    check(::ioctl(fd, KVM_GET_SREGS, &segments), "KVM_GET_SREGS");
    segments.cs.base = 0;
    segments.cs.selector = 0;
    check(::ioctl(fd, KVM_SET_SREGS, &segments), "KVM_SET_SREGS");
    kvm_regs registers{};
    registers.rsi = name_address;
    registers.rflags = 2;  // This bit is always set.
    check(::ioctl(fd, KVM_SET_REGS, &registers), "KVM_SET_REGS");
    return vcpu;
}

std::optional<Vcpu::Access> Vcpu::run() {
    while (::ioctl(fd_.get(), KVM_RUN, 0) < 0) check(errno == EINTR ? 0 : -1, "KVM_RUN");
    if (state_->exit_reason == KVM_EXIT_HLT) return std::nullopt;
    if (state_->exit_reason != KVM_EXIT_IO) {
        throw std::runtime_error("the guest stopped for reason " +
                                 std::to_string(state_->exit_reason));
    }
    return Access{static_cast<Port>(state_->io.port),
                  reinterpret_cast<std::uint8_t*>(state_) + state_->io.data_offset};
}
