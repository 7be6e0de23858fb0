// Filters are judged by the kernel: each is loaded into a child, which then makes one call.
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <boost/test/unit_test.hpp>

#include "runtime/seccomp/builtin.hpp"
#include "runtime/seccomp/cache.hpp"
#include "runtime/seccomp/compile.hpp"
#include "runtime/seccomp/syscalls.hpp"
#include "runtime/sys/file.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::seccomp;

namespace {

using Arguments = std::array<std::uint64_t, argument_count>;
constexpr int killed = -1;
constexpr long mseal_number = 462;
constexpr std::uint64_t no_fd = ~std::uint64_t{0};

// The errno of the call, 0 if it worked, or `killed`.
int outcome(std::vector<sock_filter> program, long number, const Arguments& args = {}) {
    const pid_t child = ::fork();
    if (child == 0) {
        const sock_fprog code{static_cast<unsigned short>(program.size()), program.data()};
        if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || ::prctl(PR_SET_DUMPABLE, 0) != 0 ||
            ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &code) != 0) {
            ::_exit(255);
        }
        const long result = ::syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
        ::syscall(SYS_exit_group, result < 0 ? errno : 0);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : killed;
}

std::vector<sock_filter> program_of(const Profile& profile, const std::string& cache = {}) {
    return compile(profile, cache).filter.program;
}

Profile denying(std::string name, std::vector<Condition> args = {}, std::uint16_t error = EDOM) {
    return {.default_action = Action::allow,
            .syscalls = {{{std::move(name)}, Action::error, error, std::move(args)}}};
}

bool holds(const Condition& condition, std::uint64_t argument) {
    switch (condition.op) {
        case Operator::not_equal:
            return argument != condition.value;
        case Operator::less:
            return argument < condition.value;
        case Operator::less_or_equal:
            return argument <= condition.value;
        case Operator::equal:
            return argument == condition.value;
        case Operator::greater_or_equal:
            return argument >= condition.value;
        case Operator::greater:
            return argument > condition.value;
        case Operator::masked_equal:
            break;
    }
    return (argument & condition.value) == condition.value_two;
}

}  // namespace

BOOST_AUTO_TEST_CASE(both_generators_compare_all_64_bits_with_every_operator) {
    for (const auto& [name, op] : operator_names) {
        const Condition condition{2, op, 0x500000005, 0x400000004};
        const Profile profile = denying("getppid", {condition});
        for (const auto& program : {program_of(profile), assemble(profile)}) {
            for (const std::uint64_t upper : {0, 4, 5, 6}) {
                for (const std::uint64_t lower : {4, 5, 6}) {
                    const std::uint64_t value = upper << 32 | lower;
                    BOOST_TEST(outcome(program, SYS_getppid, {0, 0, value}) ==
                                   (holds(condition, value) ? EDOM : 0),
                               name << " of " << value);
                }
            }
        }
    }
}

BOOST_AUTO_TEST_CASE(conditions_must_all_hold_unless_they_share_an_argument) {
    const Profile both = denying("getppid", {{0, Operator::equal, 1}, {1, Operator::equal, 2}});
    for (const auto& program : {program_of(both), assemble(both)}) {
        BOOST_TEST(outcome(program, SYS_getppid, {1, 2}) == EDOM);
        BOOST_TEST(outcome(program, SYS_getppid, {1, 0}) == 0);
        BOOST_TEST(outcome(program, SYS_getppid, {0, 2}) == 0);
    }
    // So many that the jumps around them are long ones.
    std::vector<Condition> odd;
    for (std::uint64_t value = 1; value < 200; value += 2)
        odd.push_back({0, Operator::equal, value});
    const Profile any = denying("getppid", odd);
    for (const auto& program : {program_of(any), assemble(any)}) {
        BOOST_TEST(outcome(program, SYS_getppid, {1}) == EDOM);
        BOOST_TEST(outcome(program, SYS_getppid, {199}) == EDOM);
        BOOST_TEST(outcome(program, SYS_getppid, {2}) == 0);
        BOOST_TEST(outcome(program, SYS_gettid, {1}) == 0);
    }
}

BOOST_AUTO_TEST_CASE(calls_newer_than_the_profile_get_enosys) {
    Profile profile{.syscalls = {{{"exit_group", "getrandom"}}}};
    for (const auto& [name, token] : architecture_names) profile.architectures.push_back(token);
    const auto program = program_of(profile);
    BOOST_TEST(outcome(program, SYS_getrandom) == 0);
    BOOST_TEST(outcome(program, SYS_getppid) == EPERM);
    BOOST_TEST(outcome(program, SYS_getrandom + 1) == ENOSYS);
    BOOST_TEST(outcome(program, SYS_pidfd_open) == ENOSYS);

    profile.default_action = Action::kill_process;
    BOOST_TEST(outcome(program_of(profile), SYS_getppid) == killed);
    BOOST_TEST(outcome(program_of(profile), SYS_pidfd_open) == ENOSYS);
    BOOST_TEST(outcome(program_of(denying("getppid")), SYS_getrandom) == 0);
}

BOOST_AUTO_TEST_CASE(rules_hold_for_calls_newer_than_libseccomp) {
    const auto program = program_of(denying("mseal", {{1, Operator::equal, 7}}));
    BOOST_TEST(outcome(program, mseal_number, {0, 7}) == EDOM);
    BOOST_TEST(outcome(program, mseal_number, {0, 0}) != EDOM);
    BOOST_TEST(Abi::native().name_of(mseal_number) == "mseal");
    BOOST_TEST(compile(denying("mseal"), {}).unknown_syscalls.empty());
    BOOST_TEST(compile(denying("teleport"), {}).unknown_syscalls ==
               std::vector<std::string>{"teleport"});
}

#ifdef __x86_64__
BOOST_AUTO_TEST_CASE(another_abi_is_no_way_around_a_rule) {
    constexpr long x32_getppid = 0x40000000 | SYS_getppid;
    Profile profile = denying("getppid");
    BOOST_TEST(outcome(program_of(profile), x32_getppid) == killed);
    profile.architectures = {0x4000003e};
    BOOST_TEST(outcome(program_of(profile), x32_getppid) == EDOM);
    BOOST_TEST(outcome(builtin_filter(Builtin::ordinary).program, x32_getppid) == EPERM);
}

BOOST_AUTO_TEST_CASE(every_x86_call_is_found_by_its_name) {
    const Abi x86 = Abi::of(0x40000003);
    for (std::uint32_t number = 0; number <= mseal_number; ++number) {
        const std::string name = x86.name_of(number);
        if (is_syscall(name)) BOOST_TEST(x86.number_of(name).value_or(0) == number, name);
    }
}
#endif

BOOST_AUTO_TEST_CASE(flags_follow_the_profile) {
    Profile profile = denying("getppid");
    BOOST_TEST(compile(profile, {}).filter.flags == SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    profile.flags = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    BOOST_TEST(compile(profile, {}).filter.flags == 0U);
    profile.syscalls[0].action = Action::notify;
    BOOST_TEST(compile(profile, {}).filter.flags ==
               (SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV));
}

BOOST_AUTO_TEST_CASE(profiles_that_cannot_work_are_refused) {
    const auto refusal = [](const Profile& profile) {
        return test::error_of([&] { compile(profile, {}); });
    };
    BOOST_TEST(refusal({.default_action = Action::notify}) ==
               "defaultAction: SCMP_ACT_NOTIFY cannot be used as default action");
    BOOST_TEST(refusal({.syscalls = {{{"read", "write"}, Action::notify}}}) ==
               "syscalls[0]: SCMP_ACT_NOTIFY cannot be used for the write syscall");
    BOOST_TEST(refusal(denying("read", {{6}})) == "syscalls[0]: a system call has no argument 6");
    BOOST_TEST(refusal(denying("read", {}, 4096)) ==
               "syscalls[0].action: this kernel does not offer it, or errno is too large");
    Profile twice = denying("read", {{0}});
    twice.syscalls.push_back(denying("read", {{0}}, EIO).syscalls[0]);
    BOOST_TEST(refusal(twice) == "syscalls[1]: the rule for 'read' contradicts an earlier one");
}

BOOST_AUTO_TEST_CASE(a_cache_entry_is_reused_unless_it_is_damaged_or_exposed) {
    const test::TempDir cache;
    Profile profile = denying("getppid");
    profile.syscalls[0].names.emplace_back("teleport");
    const CacheEntry entry(cache.path(), profile);
    BOOST_TEST(!entry.load());
    compile(profile, cache.path());
    BOOST_TEST(entry.load().value().unknown_syscalls == std::vector<std::string>{"teleport"});
    BOOST_TEST(outcome(program_of(profile, cache.path()), SYS_getppid) == EDOM);

    const std::string name = sys::list_directory(cache.fd()).at(0);
    const std::string good = sys::read_file(cache.fd(), name);
    for (size_t index = 0; index < good.size(); ++index) {
        std::string bad = good;
        bad[index] ^= 1;
        for (const std::string& content : {bad, good.substr(0, index)}) {
            sys::replace_file(cache.fd(), name, content);
            BOOST_TEST(!entry.load());
        }
    }
    BOOST_TEST(outcome(program_of(profile, cache.path()), SYS_getppid) == EDOM);
    BOOST_TEST(entry.load().has_value());
    BOOST_REQUIRE(::fchmodat(cache.fd().get(), name.c_str(), 0666, 0) == 0);
    BOOST_TEST(!entry.load());
}

BOOST_AUTO_TEST_CASE(the_cache_tells_profiles_apart_and_stays_small) {
    const test::TempDir cache;
    for (std::uint16_t error = 1; error < max_cache_entries + 8; ++error) {
        const auto program = program_of(denying("getppid", {}, error), cache.path());
        BOOST_TEST(outcome(program, SYS_getppid) == error);
    }
    BOOST_TEST(sys::list_directory(cache.fd()).size() == max_cache_entries);
    BOOST_CHECK_NO_THROW(compile(denying("getppid"), cache.write("file", "") + "/cache"));
}

BOOST_AUTO_TEST_CASE(each_builtin_profile_narrows_the_one_before) {
    struct Row {
        std::uint32_t number;
        Arguments args;
        std::array<int, 3> expected;  // ordinary, vmm, vcpu
    };
    constexpr std::uint64_t anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    const std::vector<Row> rows{
        {SYS_gettid, {}, {0, 0, 0}},
        {SYS_ioctl, {no_fd, KVM_RUN}, {EBADF, EBADF, EBADF}},
        {SYS_mmap, {0, 1, PROT_READ, anonymous}, {0, 0, 0}},
        {SYS_mmap, {0, 1, PROT_EXEC, anonymous}, {0, 0, EPERM}},
        {SYS_ioctl, {no_fd, KVM_CREATE_VM}, {EBADF, EBADF, EPERM}},
        {SYS_openat, {}, {EFAULT, EFAULT, EPERM}},
        {SYS_clone3, {}, {ENOSYS, ENOSYS, EPERM}},
        {SYS_clone, {CLONE_THREAD}, {EINVAL, EINVAL, EPERM}},
        {SYS_socketpair, {AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC}, {EFAULT, EFAULT, EPERM}},
        {SYS_sendto, {no_fd}, {EBADF, EBADF, EPERM}},
        {SYS_sendto, {no_fd, 0, 0, MSG_FASTOPEN}, {EBADF, EPERM, EPERM}},
        {SYS_socketpair, {AF_UNIX, SOCK_DGRAM}, {EFAULT, EPERM, EPERM}},
        {SYS_clone, {CLONE_SIGHAND}, {EINVAL, EPERM, EPERM}},
        {SYS_execve, {}, {EFAULT, EPERM, EPERM}},
        {SYS_socket, {AF_UNIX, SOCK_STREAM}, {0, EPERM, EPERM}},
        {SYS_connect, {no_fd}, {EBADF, EPERM, EPERM}},
        {SYS_socket, {AF_VSOCK, SOCK_STREAM}, {EPERM, EPERM, EPERM}},
        {SYS_clone, {CLONE_NEWUSER | CLONE_FS}, {EPERM, EPERM, EPERM}},
        {SYS_ioctl, {no_fd, TIOCSTI}, {EPERM, EPERM, EPERM}},
        {SYS_ioctl, {no_fd, TIOCSTI | std::uint64_t{1} << 32}, {EPERM, EPERM, EPERM}},
        {SYS_process_vm_readv, {}, {EPERM, EPERM, EPERM}},
        {SYS_unshare, {}, {EPERM, EPERM, EPERM}},
        {470, {}, {EPERM, EPERM, EPERM}},  // listns, which the lists leave out on purpose.
        {472, {}, {ENOSYS, ENOSYS, ENOSYS}},
        {9999, {}, {ENOSYS, ENOSYS, ENOSYS}},
    };
    for (const Builtin which : {Builtin::ordinary, Builtin::vmm, Builtin::vcpu}) {
        const Filter filter = builtin_filter(which);
        for (const Row& row : rows) {
            const int result = outcome(filter.program, row.number, row.args);
            BOOST_TEST(
                result == row.expected.at(static_cast<size_t>(which)),
                filter.name << ": " << Abi::native().name_of(row.number) << " gave " << result);
        }
    }
}

BOOST_AUTO_TEST_CASE(a_builtin_profile_takes_a_cookie_and_extra_calls) {
    const LaunchCookie cookie = random_cookie();
    const auto program =
        builtin_filter(Builtin::vmm, {.extra_syscalls = {"connect"}, .launch_cookie = cookie})
            .program;
    BOOST_TEST(outcome(program, SYS_execve, {0, 0, 0, cookie[0], cookie[1]}) == EFAULT);
    BOOST_TEST(outcome(program, SYS_execve, {0, 0, 0, cookie[0], cookie[1] ^ 1}) == EPERM);
    BOOST_TEST(outcome(program, SYS_connect, {no_fd}) == EBADF);
    BOOST_TEST(test::error_of([] { builtin_filter(Builtin::vmm, {{"teleport"}}); }) ==
               "there is no system call 'teleport'");
}
