// job STEP:PATH[:PATH]...: takes each step, and prints a line with its outcome. During a step the
// process is named after the step's index, so that a log shows which step a record is about.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/probe/probe.hpp"

namespace {

using Text = const char*;

long open_and_close(Text path, int flags) {
    const int file = ::open(path, flags, 0755);
    return file < 0 ? file : ::close(file);
}

long write_script(int file) {
    constexpr char script[] = "#!/bin/true\n";
    return file < 0 ? file : ::write(file, script, sizeof script - 1);
}

long create(Text path, Text) {
    const int file = ::open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    return write_script(file) < 0 ? -1 : ::close(file);
}

long execute(Text path, Text) {
    // The kernel refuses a directory with EACCES, which would look like a denial.
    if (struct stat status{}; ::stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return -1;
    }
    return probe::execute(path);
}

struct DescriptorPath {
    explicit DescriptorPath(int file) {
        std::snprintf(text, sizeof text, "/proc/self/fd/%d", file);
    }
    char text[32];
};

// Writes a file without a name in `directory`, then gives it one.
long publish(Text directory, Text path) {
    const int file = ::open(directory, O_TMPFILE | O_WRONLY, 0755);
    if (write_script(file) < 0) return -1;
    const int linked =
        ::linkat(AT_FDCWD, DescriptorPath(file).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
    const int cause = errno;
    ::close(file);
    errno = cause;
    return linked;
}

long reopen(Text path, Text) {
    const int file = ::open(path, O_PATH);
    return file < 0 ? file : open_and_close(DescriptorPath(file).text, O_RDWR);
}

#ifdef __x86_64__
long read_as_32_bit_program(Text path, Text) {
    constexpr int open_number = 5;
    void* low = ::mmap(nullptr, 4096, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    std::strcpy(static_cast<char*>(low), path);
    int result = 0;
    asm volatile("int $0x80"
                 : "=a"(result)
                 : "a"(open_number), "b"(low), "c"(O_RDONLY)
                 : "memory", "r8", "r9", "r10", "r11");
    errno = -result;
    return result;
}
#endif

struct Step {
    Text name;
    long (*run)(Text first, Text second);
};

constexpr Step steps[] = {
    {"read", [](Text path, Text) { return open_and_close(path, O_RDONLY); }},
    {"append", [](Text path, Text) { return open_and_close(path, O_WRONLY | O_APPEND); }},
    {"create", create},
    {"reopen", reopen},
    {"execute", execute},
    {"publish", publish},
    {"truncate", [](Text path, Text) -> long { return ::truncate(path, 12); }},
    {"mkdir", [](Text path, Text) -> long { return ::mkdir(path, 0755); }},
    {"rmdir", [](Text path, Text) -> long { return ::rmdir(path); }},
    {"unlink", [](Text path, Text) -> long { return ::unlink(path); }},
    {"chdir", [](Text path, Text) -> long { return ::chdir(path); }},
    {"chroot", [](Text path, Text) -> long { return ::chroot(path); }},
    {"symlink", [](Text target, Text path) -> long { return ::symlink(target, path); }},
    {"link", [](Text from, Text to) -> long { return ::link(from, to); }},
    {"rename", [](Text from, Text to) -> long { return ::rename(from, to); }},
    {"exchange",
     [](Text from, Text to) -> long {
         return ::renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE);
     }},
#ifdef __x86_64__
    {"read_32", read_as_32_bit_program},
#endif
};

void take(char* word) {
    const Text name = ::strsep(&word, ":");
    const Text first = ::strsep(&word, ":");
    for (const Step& step : steps) {
        if (std::strcmp(step.name, name) != 0) continue;
        probe::report(step.run(first, word));
        return;
    }
    std::fprintf(stderr, "probe: unknown step '%s'\n", name);
    std::exit(2);
}

const probe::Command job_command("job", 1, [](char** args) {
    for (int index = 0; args[index] != nullptr; ++index) {
        char name[16];
        std::snprintf(name, sizeof name, "%d", index);
        ::prctl(PR_SET_NAME, name);
        take(args[index]);
    }
    return 0;
});

}  // namespace
