#pragma once

#include <string>
#include <vector>

#include "runtime/seccomp/filter.hpp"
#include "runtime/seccomp/profile.hpp"

namespace stockade::seccomp {

struct Compiled {
    Filter filter;
    std::vector<std::string> unknown_syscalls;  // Their rules are left out.
};

// Compiles any profile. That takes milliseconds, so the result is kept in
// `cache_dir`, which is made if need be; empty means no cache. Errors start with the field's path
// inside the profile, as in "syscalls[2]: ".
Compiled compile(const Profile& profile, const std::string& cache_dir);

// "2.5.4"
std::string library_version();

}  // namespace stockade::seccomp
