#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "tests/probe/probe.hpp"

long probe::execute(const char* path) {
    const pid_t child = ::fork();
    if (child == 0) {
        ::execl(path, "true", nullptr);
        ::_exit(errno);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    errno = WEXITSTATUS(status);
    return status == 0 ? 0 : -1;
}
