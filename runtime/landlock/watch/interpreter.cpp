#include "runtime/landlock/watch/interpreter.hpp"

#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstring>

#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

// Bytes past the end of the file read as zeros.
std::string read_at(FdRef file, std::uint64_t offset, size_t size) {
    std::string bytes(size, '\0');
    const ssize_t count = ::pread(file.get(), bytes.data(), size, static_cast<off_t>(offset));
    return count < 0 ? std::string(size, '\0') : bytes;
}

template <class Header, class Segment>
std::string elf_interpreter(FdRef program, const std::string& start) {
    Header header;
    std::memcpy(&header, start.data(), sizeof header);
    // Linkers put the interpreter's segment among the first few.
    constexpr size_t most_segments = 64;
    const size_t count = std::min<size_t>(header.e_phnum, most_segments);
    const std::string table = read_at(program, header.e_phoff, count * sizeof(Segment));
    for (size_t at = 0; at < table.size(); at += sizeof(Segment)) {
        Segment segment;
        std::memcpy(&segment, table.data() + at, sizeof segment);
        if (segment.p_type != PT_INTERP) continue;
        const std::string path = read_at(program, segment.p_offset, PATH_MAX);
        return path.substr(0, path.find('\0'));
    }
    return {};
}

}  // namespace

std::string interpreter_of(FdRef program) {
    constexpr size_t kernel_buffer = 256;
    const std::string start = read_at(program, 0, kernel_buffer);
    if (start.starts_with("#!")) {
        const std::string line = start.substr(2, std::min(start.find('\n'), start.find('\0')) - 2);
        const auto words = text::words(line, " \t");
        return words.empty() ? std::string() : std::string(words.front());
    }
    if (!start.starts_with(ELFMAG)) return {};
    return start[EI_CLASS] == ELFCLASS64 ? elf_interpreter<Elf64_Ehdr, Elf64_Phdr>(program, start)
                                         : elf_interpreter<Elf32_Ehdr, Elf32_Phdr>(program, start);
}

}  // namespace stockade::landlock
