// Calls without conditions bypass libseccomp. The program must still be the one that it would give.
#include <seccomp.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cstring>
#include <random>

#include "runtime/seccomp/bpf.hpp"
#include "runtime/seccomp/compact.hpp"
#include "runtime/seccomp/compile.hpp"
#include "runtime/sys/file.hpp"

using namespace stockade;
using namespace stockade::seccomp;

namespace {

std::string bytes_of(const std::vector<sock_filter>& program) {
    return {reinterpret_cast<const char*>(program.data()), program.size() * sizeof(sock_filter)};
}

// Compacting gives equivalent programs the same bytes.
std::string from_libseccomp_alone(const Profile& profile) {
    void* context = seccomp_init(return_value(profile.default_action, profile.default_errno_ret));
    std::vector<std::uint32_t> audits{Abi::native().audit};
    for (const std::uint32_t token : profile.architectures) {
        seccomp_arch_add(context, token);
        audits.push_back(Abi::of(token).audit);
    }
    for (const Rule& rule : profile.syscalls) {
        const scmp_arg_cmp test{1, SCMP_CMP_EQ, rule.args.empty() ? 0 : rule.args[0].value, 0};
        seccomp_rule_add_array(context, return_value(rule.action, rule.errno_ret),
                               seccomp_syscall_resolve_name(rule.names[0].c_str()),
                               static_cast<unsigned>(rule.args.size()), &test);
    }
    const Fd file = sys::make_memory_file("filter", {});
    BOOST_REQUIRE(seccomp_export_bpf(context, file.get()) == 0);
    seccomp_release(context);
    BOOST_REQUIRE(::lseek(file.get(), 0, SEEK_SET) == 0);
    const std::string bytes = sys::read_all(file, "the filter");
    std::vector<sock_filter> program(bytes.size() / sizeof(sock_filter));
    std::memcpy(program.data(), bytes.data(), bytes.size());
    return bytes_of(compact(program, audits));
}

std::vector<std::string> known_names() {
    std::vector<std::string> names{"send", "recv"};
    for (const std::uint32_t token : {Abi::native().token, std::uint32_t{SCMP_ARCH_X86}}) {
        for (std::uint32_t number = 0; number < 512; ++number) {
            std::string name = Abi::of(token).name_of(number);
            if (libseccomp_knows(name)) names.push_back(std::move(name));
        }
    }
    return names;
}

}  // namespace

BOOST_AUTO_TEST_CASE(random_profiles_compile_as_with_libseccomp_alone) {
    const std::vector<std::string> names = known_names();
    std::mt19937 random(20);
    for (int round = 0; round < 40; ++round) {
        // Under these two defaults, calls that are newer than the profile get no ENOSYS of ours.
        Profile profile{.default_action = round % 2 == 0 ? Action::allow : Action::error,
                        .default_errno_ret = ENOSYS};
        for (const std::uint32_t token : {SCMP_ARCH_X86, SCMP_ARCH_X32, SCMP_ARCH_ARM}) {
            if (random() % 3 != 0) profile.architectures.push_back(token);
        }
        for (std::uint64_t index = 0; index < 200; ++index) {
            Rule rule{{names[random() % names.size()]}, Action::allow};
            // libseccomp refuses two verdicts for one call of socketcall or ipc.
            const auto multiplexed = multiplexed_calls();
            const bool is_multiplexed = std::ranges::count(multiplexed, rule.names[0]) != 0;
            const size_t choice = is_multiplexed ? rule.names[0].size() : random();
            if (choice % 3 != 0) rule = {rule.names, Action::error, ENOSYS - 1 + choice % 3};
            if (random() % 10 == 0) rule.args.push_back({1, Operator::equal, index});
            profile.syscalls.push_back(std::move(rule));
        }
        BOOST_TEST(
            (bytes_of(compile(profile, {}).filter.program) == from_libseccomp_alone(profile)),
            "round " << round);
    }
}
