#include "runtime/jail/launch.hpp"

#include <elf.h>

#include <bit>
#include <climits>
#include <cstring>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::jail {
namespace {

#if defined(__x86_64__)
constexpr unsigned own_machines[] = {EM_X86_64, EM_386};
#elif defined(__aarch64__)
constexpr unsigned own_machines[] = {EM_AARCH64, EM_ARM};
#else
#error "name this CPU's ELF machine numbers"
#endif

std::string machine_name(unsigned machine) {
    constexpr std::pair<unsigned, const char*> names[] = {
        {EM_X86_64, "x86-64"}, {EM_386, "x86"},     {EM_AARCH64, "arm64"}, {EM_ARM, "arm"},
        {EM_RISCV, "riscv"},   {EM_PPC64, "ppc64"}, {EM_S390, "s390"},     {EM_MIPS, "mips"}};
    for (const auto& [number, name] : names) {
        if (number == machine) return name;
    }
    return fmt::format("ELF machine {}", machine);
}

// Empty if a filter or anything else prevents the read, since the explanation is optional.
std::string read_at(FdRef file, std::uint64_t offset, size_t size) {
    std::string bytes(size, '\0');
    const ssize_t count = ::pread(file.get(), bytes.data(), size, static_cast<off_t>(offset));
    bytes.resize(count > 0 ? count : 0);
    return bytes;
}

template <class Record>
Record read_record(FdRef file, std::uint64_t offset) {
    Record record{};
    read_at(file, offset, sizeof record).copy(reinterpret_cast<char*>(&record), sizeof record);
    return record;
}

template <class Header, class Segment>
std::string elf_interpreter(FdRef file) {
    const auto header = read_record<Header>(file, 0);
    for (unsigned i = 0; i < header.e_phnum; ++i) {
        const auto segment = read_record<Segment>(file, header.e_phoff + i * sizeof(Segment));
        if (segment.p_type != PT_INTERP) continue;
        const std::string bytes = read_at(file, segment.p_offset, PATH_MAX);
        return bytes.substr(0, bytes.find('\0'));
    }
    return {};
}

std::string explain_elf(FdRef file, std::string_view head) {
    const auto byte = [&](size_t i) { return static_cast<unsigned char>(head[i]); };
    constexpr size_t at = offsetof(Elf64_Ehdr, e_machine);
    const bool little = head[EI_DATA] == ELFDATA2LSB;
    const unsigned machine = byte(little ? at : at + 1) | byte(little ? at + 1 : at) << 8;
    if (machine != own_machines[0] && machine != own_machines[1]) {
        return fmt::format("it is built for another CPU, {}, and this one is {}",
                           machine_name(machine), machine_name(own_machines[0]));
    }
    const std::string interpreter = head[EI_CLASS] == ELFCLASS64
                                        ? elf_interpreter<Elf64_Ehdr, Elf64_Phdr>(file)
                                        : elf_interpreter<Elf32_Ehdr, Elf32_Phdr>(file);
    if (interpreter.empty() || ::access(interpreter.c_str(), F_OK) == 0) return {};
    return fmt::format("the file exists, but its ELF interpreter '{}' does not", interpreter);
}

// Why execve may have refused a file that exists.
std::string explain(const std::string& path, int interpreters_left) {
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    if (!file) return {};
    constexpr size_t kernel_reads = 256;
    const std::string head = read_at(file, 0, kernel_reads);
    if (head.starts_with(ELFMAG) && head.size() >= sizeof(Elf32_Ehdr))
        return explain_elf(file, head);
    if (!head.starts_with("#!")) return "it is neither an ELF program nor a script with a #! line";

    const std::string line = head.substr(2, head.find('\n') - 2);
    const auto words = text::words(line, " \t");
    if (words.empty()) return "its #! line names no interpreter";
    const std::string interpreter(words[0]);
    if (::access(interpreter.c_str(), F_OK) < 0) {
        return fmt::format("the file exists, but its #! interpreter '{}' does not{}", interpreter,
                           interpreter.ends_with('\r') ? "; the script has Windows line ends" : "");
    }
    const std::string deeper =
        interpreters_left > 0 ? explain(interpreter, interpreters_left - 1) : "";
    return deeper.empty() ? "" : fmt::format("its #! interpreter is '{}': {}", interpreter, deeper);
}

}  // namespace

Launch::Launch(const Plan& plan) : plan_(plan) {
    if (!plan.program) return;
    args_ = text::c_strings(plan.program->args);
    env_ = text::c_strings(plan.program->env);
    env_.push_back(nullptr);  // Room for HOME.
}

void Launch::execute(Context& context) {
    if (!plan_.program) throw Error("the container has no process to start");
    if (!context.home.empty()) env_[env_.size() - 2] = context.home.data();
    const std::string& path = context.program_path;
    const int failure =
        sys::execute(path.c_str(), args_.data(), env_.data(), plan_.program->launch_cookie);
    constexpr int nested_scripts = 4;
    std::string why = failure == ENOENT || failure == ENOEXEC ? explain(path, nested_scripts) : "";
    if (failure == EACCES && !plan_.landlock.empty()) {
        why = "the Landlock policy must give rx: to the program and to its interpreter";
    }
    if (why.empty()) throw SysError(failure, "exec {}", path);
    throw Error("exec {}: {} ({})", path, describe_errno(failure), why);
}

}  // namespace stockade::jail
