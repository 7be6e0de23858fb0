#include "runtime/vm/guest/system.hpp"

#include <arpa/inet.h>
#include <linux/fib_rules.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>

#include "runtime/sys/child_task.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/vm/guest/layout.hpp"
#include "runtime/vm/guest/translation.hpp"
#include "runtime/vm/image.hpp"
#include "runtime/vm/links.hpp"
#include "runtime/vm/modules.hpp"
#include "runtime/vm/qemu.hpp"

namespace stockade::vm::guest {
namespace {

constexpr const char* interface_name = "eth0";

void mount(const char* source, const char* target, const char* type, unsigned long flags = 0) {
    sys::make_directory(FdRef::cwd(), target, 0755);
    sys::check(::mount(source, target, type, flags, nullptr), "mount '{}'", target);
}

// pivot_root refuses to leave the initramfs itself, but not a bind of it.
void leave_initramfs() {
    mount("/", "/root", nullptr, MS_BIND);
    sys::check(::chdir("/root"), "enter the new root");
    sys::check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    sys::check(::chroot("."), "change the root");
}

void insert_module(FdRef folder, const std::string& path) {
    constexpr int compressed_file = 4;  // MODULE_INIT_COMPRESSED_FILE, since Linux 5.17
    const Fd file = sys::open_at(folder, path, O_RDONLY);
    const int flags = path.ends_with(".ko") ? 0 : compressed_file;
    if (::syscall(SYS_finit_module, file.get(), "", flags) < 0 && errno != EEXIST) {
        throw SysError(errno, "load the module '{}'", path);
    }
}

void load_from(FdRef folder, const ModuleIndex& index, const std::string& name) {
    for (const std::string& file : index.files_of(name)) {
        if (sys::status_at(FdRef::cwd(), "/sys/module/" + module_name(file))) continue;
        for (const std::string& wanted : index.soft_dependencies(file)) {
            for (const std::string& each : index.resolve(wanted)) {
                // Of several that would do, some may be for a CPU that the guest does not have.
                for (const std::string& its : index.files_of(each)) {
                    log::attempt([&] { insert_module(folder, its); });
                }
            }
        }
        insert_module(folder, file);
    }
}

// The driver learns of the port from a message of the host's, a moment after it has loaded.
Fd open_port() {
    for (;;) {
        for (const std::string& name :
             sys::list_directory(sys::open_directory(FdRef::cwd(), "/dev"))) {
            if (!name.starts_with("vport")) continue;
            Fd port(::open(("/dev/" + name).c_str(), O_RDWR | O_CLOEXEC));
            if (port) return port;
        }
        sys::sleep_ms(1);
    }
}

// A container inherits these where its config sets none, and the kernel's own are very low.
void raise_limits() {
    constexpr rlim_t most_files = rlim_t{1} << 20;
    const rlimit files{1024, most_files};
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    sys::check(::setrlimit(RLIMIT_NOFILE, &files), "raise the limit on open files");
    sys::check(::setrlimit(RLIMIT_NPROC, &unlimited), "raise the limit on processes");
    // A config may ask for what its engine has, which can be far above the kernel's default.
    sys::write_control(FdRef::cwd(), "/proc/sys/fs/nr_open", "1073741816");
}

sys::NetlinkRequest routing_rule(int type, std::uint8_t table, std::uint32_t priority,
                                 std::uint8_t prefix = 0) {
    sys::NetlinkRequest request(
        type, type == RTM_NEWRULE ? NLM_F_CREATE : 0,
        fib_rule_hdr{
            .family = AF_INET, .dst_len = prefix, .table = table, .action = FR_ACT_TO_TBL});
    request.add(FRA_PRIORITY, &priority, sizeof priority);
    return request;
}

// A rule for port 53 of 127.0.0.0/8 has to come before the one for local addresses.
void relay_loopback_dns(Link& link, const std::string& source) {
    constexpr std::uint8_t table = 53;
    link.set_ipv4_option("accept_local", "1");
    link.add_route({"0.0.0.0", 0}, table, source);
    sys::NetlinkRequest to_host = routing_rule(RTM_NEWRULE, table, 1, 8);
    const in_addr_t loopback = ::inet_addr("127.0.0.0");
    const fib_rule_port_range dns{53, 53};
    to_host.add(FRA_DST, &loopback, sizeof loopback);
    to_host.add(FRA_DPORT_RANGE, &dns, sizeof dns);
    to_host.add(FRA_IIFNAME, std::string("lo"));
    constexpr std::string_view operation = "route DNS to the host";
    link.route_socket().ask(to_host, operation);
    link.route_socket().ask(routing_rule(RTM_NEWRULE, RT_TABLE_LOCAL, 2), operation);
    link.route_socket().ask(routing_rule(RTM_DELRULE, RT_TABLE_LOCAL, 0), operation);
}

}  // namespace

Fd boot() {
    leave_initramfs();
    mount("proc", "/proc", "proc");
    mount("sysfs", "/sys", "sysfs");
    mount("devtmpfs", "/dev", "devtmpfs");
    mount("cgroup2", "/sys/fs/cgroup", "cgroup2");
    sys::make_directory(FdRef::cwd(), "/run", 0755);
    raise_limits();

    const Fd modules = sys::open_directory(FdRef::cwd(), "/boot-modules");
    for (const std::string& file : sys::list_directory(modules)) {
        insert_module(modules, file);
        sys::remove_file(modules, file);
    }
    mount(share_tag, share, "virtiofs");
    mount(share, root, nullptr, MS_BIND);
    sys::write_control(FdRef::cwd(), "/proc/sys/kernel/modprobe", guest_modprobe_path);
    return open_port();
}

void load_module(const std::string& name) {
    const Fd folder = sys::open_in_root(sys::open_directory(FdRef::cwd(), share), modules_in_tree,
                                        O_RDONLY | O_DIRECTORY);
    const ModuleIndex index(folder);
    if (!index.files_of(name).empty()) return load_from(folder, index, name);
    for (const std::string& each : index.resolve(name)) load_from(folder, index, each);
}

void report_free_pages() {
    load_module("virtio_balloon");
    // Blocks of 32 KiB. With the default of 2 MiB an idle guest keeps over 10 MiB that are free.
    sys::write_control(FdRef::cwd(), "/sys/module/page_reporting/parameters/page_reporting_order",
                       "3");
}

// The file server shows owners by the container's ids, so those must be the guest kernel's too.
// Yet uid_map must read as on the host. So an outer namespace gives the ids the host's numbers, and
// the inner one maps these back.
void mirror_user_namespace(const sys::IdMaps& maps) {
    sys::IdMaps reversed = maps;
    for (auto* ranges : {&reversed.uids, &reversed.gids}) {
        for (sys::IdRange& range : *ranges) std::swap(range.inside, range.outside);
    }
    const Fd outer = sys::make_user_namespace(reversed);
    sys::ChildTask task([&](FdRef) {
        sys::check(::setns(outer.get(), CLONE_NEWUSER), "enter a user namespace");
        sys::ChildTask::Result result;
        result.descriptors.push_back(sys::make_user_namespace(maps));
        return result;
    });
    const Fd inner = std::move(task.finish().descriptors.at(0));
    sys::create_file(FdRef::cwd(), user_namespace, "");
    sys::check(
        ::mount(sys::descriptor_path(inner).c_str(), user_namespace, nullptr, MS_BIND, nullptr),
        "keep the user namespace");
}

void provide_device(mode_t mode, dev_t number) {
    if (!S_ISCHR(mode)) return;
    sys::make_directory(FdRef::cwd(), "/dev/char", 0755);
    const std::string path = fmt::format("/dev/char/{}:{}", major(number), minor(number));
    if (sys::status_at(FdRef::cwd(), path)) return;
    sys::check(::mknod(path.c_str(), S_IFCHR, number), "make '{}'", path);
    sys::check(::chmod(path.c_str(), mode & ALLPERMS), "set the mode of '{}'", path);
}

void configure_network(const GuestNetwork& network, pid_t init) {
    // virtio_net needs these, and a kernel folder without modules.dep does not say so.
    for (const char* name : {"failover", "net_failover"}) load_module(name);
    for (const char* name : network_modules) load_module(name);
    const Fd netns = sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/ns/net", init), O_RDONLY);
    Link outside(interface_name);
    outside.move_to(netns);
    sys::check(::setns(netns.get(), CLONE_NEWNET), "enter the container's network namespace");

    Link link(interface_name);
    // What dials the host namespace's loopback arrives here with that destination.
    link.set_ipv4_option("route_localnet", "1");
    translate_addresses(link, aliases_of(network));
    link.bring_up(network.mtu);
    for (const InterfaceAddress& address : network.addresses) link.add_address(address);
    const auto& all = network.addresses;
    if (std::ranges::any_of(all, &InterfaceAddress::is_ipv6)) link.add_route({"::", 0});
    const auto ipv4 = std::ranges::find(all, false, &InterfaceAddress::is_ipv6);
    if (ipv4 == all.end()) return;
    link.add_route({"0.0.0.0", 0});
    if (network.relays_loopback_dns) relay_loopback_dns(link, ipv4->text);
}

}  // namespace stockade::vm::guest
