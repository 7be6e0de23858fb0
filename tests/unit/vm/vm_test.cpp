#include <arpa/inet.h>
#include <sys/socket.h>

#include <boost/test/unit_test.hpp>
#include <random>

#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/vm/limits.hpp"
#include "runtime/vm/modules.hpp"
#include "runtime/vm/network.hpp"
#include "runtime/vm/oom.hpp"
#include "runtime/vm/relay.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;

namespace {

constexpr std::int64_t mib = 1 << 20;

std::array<Fd, 2> make_link() {
    int ends[2];
    BOOST_REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    return {Fd(ends[0]), Fd(ends[1])};
}

void serve(vm::Relay& relay) {
    vm::Poller poller;
    relay.watch(poller);
    poller.run(0);
}

// The sum of an address's 16-bit words, in the arithmetic of the Internet checksum.
unsigned checksum_of(const std::string& address) {
    std::uint16_t words[8] = {};
    const int family = vm::InterfaceAddress{address}.is_ipv6() ? AF_INET6 : AF_INET;
    BOOST_REQUIRE(::inet_pton(family, address.c_str(), words) == 1);
    unsigned sum = 0;
    for (const std::uint16_t word : words) sum += word;
    return sum % UINT16_MAX;
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_stalled_stream_takes_its_window_and_delays_no_other) {
    auto [near, far] = make_link();
    vm::Relay sender(std::move(near), vm::max_guest_payload, nullptr);
    vm::Relay receiver(std::move(far), vm::max_guest_payload, nullptr);
    std::mt19937 dice(1);
    std::string content(3 * mib, '\0');
    for (char& byte : content) byte = static_cast<char>(dice());

    const Fd stalled_input = sys::make_memory_file("stalled", content);
    const Fd output = sys::make_memory_file("output", "");
    sys::Pipe unread = sys::make_pipe();
    const int pipe_size = ::fcntl(unread.reader.get(), F_GETPIPE_SZ);
    sender.add_source(1, 1, Fd(::dup(stalled_input.get())));
    sender.add_source(2, 1, sys::make_memory_file("flowing", content));
    receiver.add_sink(1, 1, std::move(unread.writer));
    receiver.add_sink(2, 1, Fd(::dup(output.get())));
    for (int round = 0; round < 10'000 && receiver.has_sinks(2); ++round) {
        serve(sender);
        serve(receiver);
    }

    ::lseek(output.get(), 0, SEEK_SET);
    BOOST_TEST((sys::read_all(output, "output") == content));
    BOOST_TEST(::lseek(stalled_input.get(), 0, SEEK_CUR) <= off_t{vm::stream_window} + pipe_size);
    BOOST_TEST(receiver.has_sinks(1));
}

BOOST_AUTO_TEST_CASE(data_beyond_the_credit_is_refused) {
    auto [near, far] = make_link();
    vm::Relay relay(std::move(near), vm::max_guest_payload, nullptr);
    sys::Pipe unread = sys::make_pipe();
    relay.add_sink(0, 1, std::move(unread.writer));
    serve(relay);
    const std::string quarter(vm::stream_window / 4, 'x');
    const std::string frame =
        vm::encode({.kind = vm::Frame::Kind::data, .index = 1, .payload = quarter});
    for (int i = 0; i < 4; ++i) relay.receive(frame);
    BOOST_CHECK_THROW(relay.receive(frame), Error);
}

BOOST_AUTO_TEST_CASE(an_alias_has_the_checksum_of_its_address) {
    std::mt19937 dice(1);
    const auto word = [&] { return dice() % 65536; };
    for (size_t i = 0; i < 200; ++i) {
        const std::string own =
            i % 2 == 0 ? fmt::format("10.{}.{}.{}", word() % 256, word() % 256, word() % 256)
                       : fmt::format("2001:db8:{:x}::{:x}:{:x}", word(), word(), word());
        const auto aliases = vm::aliases_of({std::vector(2 + i % 63, vm::InterfaceAddress{own})});
        for (const vm::Alias& each : aliases) {
            BOOST_REQUIRE(checksum_of(each.alias.text) == checksum_of(each.own.text));
        }
        BOOST_TEST(aliases[0].alias.text != aliases[1].alias.text);
    }
}

BOOST_AUTO_TEST_CASE(the_size_follows_the_limits) {
    const auto size = [](const cgroup::Resources& resources, const vm::Policy& asked = {}) {
        const vm::Size chosen = vm::choose_size(asked, resources);
        return fmt::format("{} {}", chosen.cpus, chosen.memory >> 20);
    };
    BOOST_TEST(size({}) == "1 1024");
    BOOST_TEST(size({}, {3, 301 * mib}) == "3 302");
    BOOST_TEST(size({.memory = {.limit = -1}, .cpu = {.quota = -1}}) == "1 1024");
    BOOST_TEST(size({.memory = {.limit = 6 * mib}, .cpu = {.quota = 1000}}) == "1 160");
    BOOST_TEST(size({.memory = {.limit = 512 * mib}, .cpu = {.quota = 200'001}}) == "3 624");
    BOOST_TEST(size({.cpu = {.cpus = "0-3,7"}, .unified = {{"memory.max", "512M"}}}) == "5 624");
    BOOST_TEST(size({.cpu = {.quota = 400, .period = 100, .cpus = "0-1"}}) == "2 1024");
    BOOST_TEST(size({.memory = {.limit = INT64_MAX}, .cpu = {.quota = INT64_MAX}}) == "64 1048576");
    BOOST_TEST(size({.memory = {.limit = 512 * mib}}, {.memory = 512 * mib}) == "1 512");
    BOOST_CHECK_THROW(size({.memory = {.limit = 512 * mib}}, {.memory = 700 * mib}), Error);
}

BOOST_AUTO_TEST_CASE(the_guest_gets_the_limits_on_memory_and_processes) {
    const cgroup::Resources asked{
        .pids_limit = 10,
        .unified = {
            {"cpu.weight", "7"}, {"memory.high", "1M"}, {"memory.max", "2M"}, {"pids.max", "20"}}};
    using Files = decltype(asked.unified);
    const cgroup::Resources guest = vm::guest_limits(asked);
    BOOST_TEST((guest.memory.limit == 2 * mib && guest.pids_limit == 10));
    BOOST_TEST((guest.unified == Files{{"memory.high", "1M"}, {"pids.max", "20"}}));
    const cgroup::Resources host = vm::host_limits(asked, {.cpus = 2});
    BOOST_TEST((host.pids_limit == 76));
    BOOST_TEST((host.unified == Files{{"cpu.weight", "7"}, {"pids.max", "86"}}));
    const Files unlimited{{"pids.max", "max"}};
    BOOST_TEST((vm::host_limits({.unified = unlimited}, {}).unified == unlimited));
}

BOOST_AUTO_TEST_CASE(an_oom_kill_is_caused_only_under_the_limit_and_with_limited_swap) {
    const test::TempDir folder;
    const Fd top = sys::open_directory(FdRef::cwd(), folder.path());
    const cgroup::Directory v2{"", folder.path()};
    const cgroup::Directory v1{"memory", folder.path()};
    constexpr std::uint64_t much_swap = 1000;
    BOOST_TEST(!vm::can_exhaust(v2, 100, 0));
    sys::replace_file(top, "memory.max", "max\n");
    BOOST_TEST(!vm::can_exhaust(v2, 100, 0));
    sys::replace_file(top, "memory.max", "100\n");
    sys::replace_file(top, "memory.swap.max", "max\n");
    BOOST_TEST(vm::can_exhaust(v2, 100, 0));
    BOOST_TEST(!vm::can_exhaust(v2, 100, much_swap));
    sys::replace_file(top, "memory.swap.max", "100\n");
    BOOST_TEST(vm::can_exhaust(v2, 100, much_swap));

    sys::replace_file(top, "memory.limit_in_bytes", "100\n");
    BOOST_TEST(!vm::can_exhaust(v1, 100, much_swap));
    sys::replace_file(top, "memory.memsw.limit_in_bytes", "200\n");
    BOOST_TEST(vm::can_exhaust(v1, 100, much_swap));
    BOOST_TEST(!vm::can_exhaust(v1, 150, 0));
}

BOOST_AUTO_TEST_CASE(modules_are_found_with_and_without_an_index) {
    const test::TempDir folder;
    const Fd top = sys::open_directory(FdRef::cwd(), folder.path());
    sys::make_directory(top, "k", 0700);
    for (const char* file : {"k/net-a.ko.xz", "k/net.ko.xz", "k/base.ko.xz"}) {
        sys::create_file(top, file, "");
    }
    using Names = std::vector<std::string>;
    sys::create_file(top, "modules.order", "k/net-a.ko\nk/net.ko\nk/base.ko\n");
    sys::create_file(top, "modules.builtin", "k/virtio_ring.ko\n");
    BOOST_TEST(vm::ModuleIndex(top).files_of("net") == Names{"k/net.ko.xz"});
    BOOST_TEST(vm::ModuleIndex(top).is_built_in("virtio-ring"));
    BOOST_TEST(!vm::ModuleIndex(top).is_built_in("virtio"));

    sys::create_file(top, "modules.dep",
                     "k/net.ko.xz: k/base.ko.xz\nk/net-a.ko.xz: k/net.ko.xz k/base.ko.xz\n");
    sys::create_file(top, "modules.alias", "# Aliases\nalias link-* net_a\n");
    const vm::ModuleIndex index(top);
    BOOST_TEST(index.files_of("net_a") == (Names{"k/base.ko.xz", "k/net.ko.xz", "k/net-a.ko.xz"}));
    BOOST_TEST(index.files_of("other").empty());
    BOOST_TEST(index.resolve("link-7") == Names{"net_a"});
}
