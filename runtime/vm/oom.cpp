#include "runtime/vm/oom.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>

#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {

bool can_exhaust(const cgroup::Directory& memory_cgroup, std::uint64_t limit,
                 std::uint64_t host_swap) {
    // A missing file, like "max", is no limit.
    const auto read = [&](const char* name) {
        const auto value = sys::read_file_if_exists(FdRef::cwd(), memory_cgroup.file(name));
        return text::to_integer<std::uint64_t>(text::trim(value.value_or(""))).value_or(UINT64_MAX);
    };
    const bool is_v2 = memory_cgroup.is_v2();
    if (read(is_v2 ? "memory.max" : "memory.limit_in_bytes") != limit) return false;
    const std::uint64_t swap =
        is_v2 ? read("memory.swap.max") : read("memory.memsw.limit_in_bytes") - limit;
    return std::min(swap, host_swap) <= limit;
}

void exhaust_memory(std::uint64_t limit, pid_t qemu) {
    constexpr size_t step = size_t{4} << 20;
    for (std::uint64_t taken = 0; taken < 2 * limit; taken += step) {
        if (::waitpid(qemu, nullptr, WNOHANG) != 0) return;
        constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS;
        void* block = ::mmap(nullptr, step, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (block == MAP_FAILED) return;
        std::fill_n(static_cast<char*>(block), step, 1);
    }
}

}  // namespace stockade::vm
