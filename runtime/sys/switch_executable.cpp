// The kernel changes a process's executable only once nothing is mapped from the old one. So each
// segment of the program is mapped again from the new one, at the same address.
#include "runtime/sys/switch_executable.hpp"

#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <cstring>
#include <span>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

// The linker's name for the start of the program.
extern "C" char program_start[] asm("__ehdr_start");

namespace stockade::sys {
namespace {

using Segment = ElfW(Phdr);

constexpr size_t page_size = 4096;

// On arm64 a new mapping would lose its branch protection. Under a sanitizer, which needs dynamic
// linking, the data could not be copied.
bool is_static_on_x86_64() {
    return reinterpret_cast<const ElfW(Ehdr)*>(program_start)->e_machine == EM_X86_64 &&
           ::getauxval(AT_BASE) == 0;
}

std::span<const Segment> segments() {
    const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(program_start);
    return {reinterpret_cast<const Segment*>(program_start + header->e_phoff), header->e_phnum};
}

size_t page_of(size_t offset) {
    return offset - offset % page_size;
}

// The new mapping is made elsewhere and then moved, so that a failure leaves the old one in place.
void map_again(const Segment& segment, FdRef file) {
    char* const place = program_start + page_of(segment.p_vaddr);
    const size_t size = page_of(segment.p_vaddr % page_size + segment.p_filesz + page_size - 1);
    const bool is_data = (segment.p_flags & PF_W) != 0;
    void* const copy =
        is_data ? ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)
                : ::mmap(nullptr, size, PROT_READ | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0),
                         MAP_PRIVATE, file.get(), static_cast<off_t>(page_of(segment.p_offset)));
    if (copy == MAP_FAILED) throw SysError(errno, "map the program");
    if (is_data) std::memcpy(copy, place, size);
    if (::mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED) {
        throw SysError(errno, "move the program");
    }
}

// The relocated pointers at the start of the data become read-only again.
void protect(const Segment& relocated) {
    const size_t start = page_of(relocated.p_vaddr);
    const size_t end = page_of(relocated.p_vaddr + relocated.p_memsz);
    check(::mprotect(program_start + start, end - start, PROT_READ), "protect the program");
}

// Without CAP_SYS_RESOURCE, the executable can be set only together with all of these addresses.
prctl_mm_map current_layout() {
    const std::string stat = read_file(FdRef::cwd(), "/proc/self/stat");
    const auto fields = text::words(std::string_view(stat).substr(stat.rfind(')') + 1));
    // The numbers are those of proc_pid_stat(5), where the name in parentheses is field 2.
    const auto field = [&](size_t number) {
        return text::to_integer<std::uint64_t>(fields.at(number - 3)).value();
    };
    return {.start_code = field(26),
            .end_code = field(27),
            .start_data = field(45),
            .end_data = field(46),
            .start_brk = field(47),
            .start_stack = field(28),
            .arg_start = field(48),
            .arg_end = field(49),
            .env_start = field(50),
            .env_end = field(51)};
}

}  // namespace

bool switch_executable(FdRef view) {
    if (!is_static_on_x86_64()) return false;
    try {
        const Fd file =
            open_at(FdRef::cwd(), fmt::format("/proc/self/fd/{}", view.get()), O_RDONLY);
        for (const Segment& segment : segments()) {
            if (segment.p_type == PT_LOAD) map_again(segment, file);
            if (segment.p_type == PT_GNU_RELRO) protect(segment);
        }
        prctl_mm_map layout = current_layout();
        layout.brk = reinterpret_cast<std::uintptr_t>(::sbrk(0));
        layout.exe_fd = file.get();
        return ::prctl(PR_SET_MM, PR_SET_MM_MAP, &layout, sizeof layout, 0) == 0;
    } catch (const SysError&) {
        return false;
    }
}

}  // namespace stockade::sys
