// /bin/probe in the test bundles does what busybox cannot. A file adds a command like this:
//   const probe::Command chdir_command("chdir", 1, [](char** args) {
//       return probe::report(::chdir(args[0]));
//   });
#pragma once

namespace probe {

struct Command {
    // `args` follow the command's name and end in a null pointer. Returns the exit status.
    using Run = int (*)(char** args);

    Command(const char* command_name, int least_arguments, Run function) noexcept;

    const char* name;
    int min_arguments;
    Run run;
    const Command* next;
};

// Prints "ok", or errno's name such as "EPERM" if `result` is negative. Returns 0.
int report(long result);

// Executes the file in a child. Returns 0, or -1 with the cause in errno.
long execute(const char* path);

// Decimal, or hexadecimal after "0x". Exits on anything else.
long number(const char* text);

}  // namespace probe
