#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <boost/test/unit_test.hpp>

#include "bundle/compile/compile.hpp"
#include "bundle/spec/decode.hpp"
#include "bundle/spec/kernel_names.hpp"
#include "bundle/spec/mount_options.hpp"
#include "bundle/validate/validate.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;
using namespace stockade::bundle;

namespace {

constexpr sys::CapabilityMask all = ~sys::CapabilityMask{0};
constexpr sys::CapabilityMask cap_chown = sys::capability_bit(0);
constexpr sys::CapabilityMask cap_kill = sys::capability_bit(5);
constexpr Host root_host{.is_root = true, .kernel_capabilities = all, .own_capabilities = all};

// JSON with single quotes, which need no escapes here.
std::string quoted(std::string text) {
    for (char& c : text) c = c == '\'' ? '"' : c;
    return text;
}

Spec spec_with(const std::string& members) {
    const Spec spec = decode_spec(
        quoted("{'ociVersion': '1.3.0', 'root': {'path': 'rootfs'}, " + members + "}"), "c.json");
    require_valid(spec, "c.json");
    return spec;
}

std::string process_with(const std::string& members) {
    return "'process': {'args': ['sh'], 'cwd': '/', " + members + "}";
}

Options options() {
    return {.id = "box", .bundle_dir = "/bundle", .source = "c.json"};
}

jail::Plan plan_of(const std::string& members, const Host& host = root_host) {
    return compile(spec_with(members), host, options());
}

jail::Mount mount_with(const std::string& members) {
    return plan_of("'mounts': [{'destination': '/m', " + members + "}]").root->mounts.at(0);
}

std::string notes_of(const jail::Plan& plan) {
    std::string notes;
    for (const jail::Note& note : plan.notes) notes += note.text + "\n";
    return notes;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(config)

BOOST_AUTO_TEST_CASE(every_resource_reaches_its_field) {
    const cgroup::Resources r = decode_resources(quoted(R"({
        'devices': [{'allow': false}, {'allow': true, 'type': 'c', 'major': 1, 'access': 'rw'}],
        'memory': {'limit': 1, 'reservation': 2, 'swap': -1, 'kernel': 4, 'kernelTCP': 5,
                   'swappiness': 6, 'disableOOMKiller': true, 'useHierarchy': false,
                   'checkBeforeUpdate': true},
        'cpu': {'shares': 7, 'quota': 8, 'burst': 9, 'period': 10, 'realtimeRuntime': 11,
                'realtimePeriod': 12, 'cpus': '0-1', 'mems': '0', 'idle': 1},
        'pids': {'limit': 0},
        'blockIO': {'weight': 13, 'leafWeight': 14,
                    'weightDevice': [{'major': 8, 'minor': 16, 'leafWeight': 15}],
                    'throttleReadBpsDevice': [{'rate': 16}],
                    'throttleWriteBpsDevice': [{'rate': 17}],
                    'throttleReadIOPSDevice': [{'rate': 18}],
                    'throttleWriteIOPSDevice': [{'rate': 19}]},
        'hugepageLimits': [{'pageSize': '2MB', 'limit': 20}],
        'network': {'classID': 21, 'priorities': [{'name': 'lo', 'priority': 22}]},
        'rdma': {'mlx5_1': {'hcaObjects': 23}},
        'unified': {'memory.high': 'max'}})"),
                                                 "r.json");
    BOOST_CHECK(r.devices.at(0).type == 'a' && !r.devices[0].allow && !r.devices[0].major);
    BOOST_CHECK(r.devices.at(1).type == 'c' && r.devices[1].allow && r.devices[1].major == 1 &&
                !r.devices[1].minor && r.devices[1].access == "rw");
    const cgroup::Memory& m = r.memory;
    BOOST_CHECK(m.limit == 1 && m.reservation == 2 && m.swap == -1 && m.kernel == 4 &&
                m.kernel_tcp == 5 && m.swappiness == 6U);
    BOOST_CHECK(m.disable_oom_killer == true && m.use_hierarchy == false && m.check_before_update);
    const cgroup::Cpu& c = r.cpu;
    BOOST_CHECK(c.shares == 7U && c.quota == 8 && c.burst == 9U && c.period == 10U &&
                c.realtime_runtime == 11 && c.realtime_period == 12U);
    BOOST_CHECK(c.cpus == "0-1" && c.mems == "0" && c.idle == 1 && r.pids_limit == 0);
    const cgroup::BlockIo& io = r.block_io;
    BOOST_CHECK(io.weight == 13 && io.leaf_weight == 14 && io.device_weights.at(0).minor == 16 &&
                !io.device_weights[0].weight && io.device_weights[0].leaf_weight == 15);
    BOOST_CHECK(io.read_bps.at(0).rate == 16 && io.write_bps.at(0).rate == 17 &&
                io.read_iops.at(0).rate == 18 && io.write_iops.at(0).rate == 19);
    BOOST_CHECK(r.hugepage_limits.at(0).page_size == "2MB" && r.hugepage_limits[0].limit == 20);
    BOOST_CHECK(r.network.class_id == 21U && r.network.priorities.at(0).priority == 22);
    BOOST_CHECK(r.rdma.at(0).device == "mlx5_1" && !r.rdma[0].hca_handles &&
                r.rdma[0].hca_objects == 23U);
    BOOST_CHECK(r.unified.at(0).first == "memory.high" && r.unified[0].second == "max");
}

BOOST_AUTO_TEST_CASE(lists_of_cpus_become_bits) {
    const std::pair<const char*, jail::BitSet> cases[] = {
        {"", {}},
        {"0-3,7", {0x8f}},
        {" 1 , 2 - 3 ", {0xe}},
        {"63-64", {1ULL << 63, 1}},
        {"1-129", {~1ULL, ~0ULL, 3}},
    };
    for (const auto& [list, bits] : cases) {
        const Spec spec =
            spec_with(process_with(fmt::format("'execCPUAffinity': {{'final': '{}'}}", list)));
        BOOST_TEST(spec.process->exec_cpu_affinity->final == bits);
    }
}

BOOST_AUTO_TEST_CASE(the_later_of_two_mount_options_counts) {
    const std::pair<const char*, unsigned long> cases[] = {
        {"'defaults'", 0},
        {"'ro', 'nosuid', 'rw'", MS_NOSUID},
        {"'sync', 'dirsync', 'iversion', 'lazytime', 'silent', 'mand', 'nosymfollow'",
         MS_SYNCHRONOUS | MS_DIRSYNC | MS_I_VERSION | MS_LAZYTIME | MS_SILENT | MS_MANDLOCK |
             MS_NOSYMFOLLOW},
        {"'sync', 'async', 'silent', 'loud', 'noexec', 'exec', 'nodev', 'dev'", 0},
        {"'strictatime', 'noatime'", MS_NOATIME},
        {"'noatime', 'atime'", 0},
        {"'strictatime', 'norelatime'", MS_STRICTATIME},
    };
    for (const auto& [words, flags] : cases) {
        const jail::Mount mount =
            mount_with(fmt::format("'type': 'tmpfs', 'options': [{}]", words));
        BOOST_TEST(mount.flags == flags, words);
        BOOST_TEST(mount.data == "");
    }
}

BOOST_AUTO_TEST_CASE(a_bind_changes_only_the_attributes_that_it_names) {
    const jail::Mount plain = mount_with("'source': 'a/../b', 'options': ['bind']");
    BOOST_TEST(plain.source == "/bundle/a/../b");
    BOOST_TEST((plain.attributes.set | plain.attributes.clear) == 0U);

    const jail::Mount mount = mount_with(
        "'source': '/s', 'options': ['rbind', 'ro', 'exec', 'rnosuid', 'rnoatime', 'rslave']");
    BOOST_TEST((mount.flags & MS_REC) != 0U);
    BOOST_TEST(mount.attributes.set == unsigned{MOUNT_ATTR_RDONLY});
    BOOST_TEST(mount.attributes.clear == unsigned{MOUNT_ATTR_NOEXEC});
    BOOST_TEST(mount.recursive_attributes.set == unsigned{MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOATIME});
    BOOST_TEST(mount.recursive_attributes.clear == unsigned{MOUNT_ATTR__ATIME});
    BOOST_TEST(text::join(name_mount_options(mount), ",") == "ro,exec,rnosuid,rnoatime,rslave");
}

BOOST_AUTO_TEST_CASE(no_known_mount_option_reaches_the_filesystem) {
    for (const std::string_view word : known_mount_options()) {
        const Mount mount{.options = {std::string(word), "size=1k"}};
        BOOST_TEST(text::join(parse_mount_options(mount).data, ",") == "size=1k");
    }
    BOOST_TEST(mount_with("'type': 'tmpfs'").inherit_mode);
    BOOST_TEST(!mount_with("'type': 'tmpfs', 'options': ['mode=700']").inherit_mode);
}

BOOST_AUTO_TEST_CASE(the_mount_label_goes_on_filesystems_that_take_one) {
    Host host = root_host;
    host.selinux = true;
    const jail::Plan plan = plan_of(R"('linux': {'mountLabel': 'u:r:t:s0:c1,c2'}, 'mounts': [
        {'destination': '/a', 'type': 'tmpfs', 'options': ['size=1k']},
        {'destination': '/b', 'type': 'tmpfs', 'options': ['context=own']},
        {'destination': '/proc', 'type': 'proc'}, {'destination': '/q', 'type': 'mqueue'}])",
                                    host);
    BOOST_TEST(plan.root->mounts[0].data == "size=1k,context=\"u:r:t:s0:c1,c2\"");
    BOOST_TEST(plan.root->mounts[1].data == "context=own");
    BOOST_TEST(plan.root->mounts[2].data == "");
    BOOST_TEST(plan.root->mounts[3].data == "");
    BOOST_TEST(plan.root->mounts[3].label == "u:r:t:s0:c1,c2");
    BOOST_TEST(plan.root->mask_data == "context=\"u:r:t:s0:c1,c2\"");

    const jail::Plan nested = plan_of(R"('linux': {'mountLabel': 'u:r:t:s0'},
        'annotations': {'run.oci.mount_context_type': 'rootcontext'},
        'mounts': [{'destination': '/a', 'type': 'tmpfs'}])",
                                      host);
    BOOST_TEST(nested.root->mounts[0].data == "rootcontext=\"u:r:t:s0\"");
}

BOOST_AUTO_TEST_CASE(no_device_is_made_in_a_bound_dev) {
    const std::string devices = R"('linux': {'devices': [
        {'path': '/dev/fuse', 'type': 'c', 'major': 10, 'minor': 229, 'fileMode': 8576},
        {'path': '/pipe', 'type': 'p'}]})";
    const jail::Root own = *plan_of(devices).root;
    BOOST_TEST(own.standard_devices);
    BOOST_TEST(own.devices.at(0).mode == mode_t{S_IFCHR | 0600});
    BOOST_TEST(own.devices.at(0).number == makedev(10, 229));

    const jail::Root bound =
        *plan_of(devices +
                 ", 'mounts': [{'destination': '/dev/', 'type': 'bind', 'source': '/dev'}]")
             .root;
    BOOST_TEST(!bound.standard_devices);
    BOOST_TEST(bound.devices.size() == 1U);
    BOOST_TEST(bound.devices.at(0).mode == mode_t{S_IFIFO | 0666});
}

BOOST_AUTO_TEST_CASE(capabilities_that_cannot_be_granted_are_dropped_with_a_note) {
    Host host = root_host;
    host.own_capabilities = cap_chown | cap_kill;
    const std::string process = process_with(R"('capabilities': {
        'bounding': ['CAP_KILL', 'CAP_SYS_ADMIN', 'CAP_NEW'], 'permitted': ['CAP_KILL', 'CAP_NEW'],
        'effective': ['CAP_KILL', 'CAP_CHOWN'], 'inheritable': ['CAP_CHOWN'],
        'ambient': ['CAP_KILL']})");
    const jail::Plan plan = plan_of(process, host);
    const sys::CapabilitySets& sets = plan.capabilities;
    BOOST_CHECK(sets.bounding == cap_kill && sets.permitted == cap_kill &&
                sets.effective == cap_kill && sets.inheritable == 0 && sets.ambient == 0);
    BOOST_TEST(notes_of(plan) ==
               "ignoring unknown capabilities: CAP_NEW\n"
               "ignoring capabilities that the runtime does not have: CAP_SYS_ADMIN\n"
               "ignoring effective capabilities that are not permitted: CAP_CHOWN\n"
               "ignoring inheritable capabilities outside the bounding set: CAP_CHOWN\n"
               "ignoring ambient capabilities that are not both permitted and inheritable: "
               "CAP_KILL\n");

    const jail::Plan in_user_namespace =
        plan_of(process + ", 'linux': {'namespaces': [{'type': 'user', 'path': '/u'}]}", host);
    BOOST_TEST(in_user_namespace.capabilities.bounding == (cap_kill | sys::capability_bit(21)));
}

BOOST_AUTO_TEST_CASE(the_last_value_of_a_variable_wins) {
    const jail::Plan plan = plan_of(process_with("'env': ['A=1', 'AB=2', 'A=3=x', 'C=']"));
    BOOST_TEST(text::join(plan.program->env, " ") == "AB=2 A=3=x C=");
}

BOOST_AUTO_TEST_CASE(what_the_host_cannot_give_is_an_error) {
    const Host user{};
    const Host joins_own{.is_root = true, .own_namespaces = CLONE_NEWNET};
    const Host able{.is_root = true, .apparmor = true, .selinux = true};
    const std::string user_namespace = "'namespaces': [{'type': 'user', 'path': '/u'}";
    const std::tuple<std::string, Host, std::string> cases[] = {
        {process_with("'apparmorProfile': 'p'"), root_host, "process.apparmorProfile: AppArmor"},
        {process_with("'selinuxLabel': 'l'"), root_host, "process.selinuxLabel: SELinux"},
        {"'linux': {'mountLabel': 'l'}", root_host, "linux.mountLabel: SELinux"},
        {"'linux': {}", user, "linux.namespaces: without root"},
        {"'linux': {'netDevices': {'a': {}}, " + user_namespace + ", {'type': 'network'}]}", user,
         "linux.netDevices: only root"},
        {"'mounts': [{'destination': '/m', 'source': '/s', 'options': ['bind', 'idmap']}], "
         "'linux': {" +
             user_namespace + "]}",
         user, "mounts[0]: only root"},
        {"'linux': {'sysctl': {'net.a': '1'}, 'namespaces': [{'type': 'network', 'path': '/n'}]}",
         joins_own, "linux.sysctl.net.a: would change the host"},
    };
    for (const auto& each : cases) {
        const std::string& members = std::get<0>(each);
        const std::string error = test::error_of([&] { plan_of(members, std::get<1>(each)); });
        BOOST_TEST(error.starts_with("c.json: " + std::get<2>(each)), error);
        BOOST_CHECK_NO_THROW(plan_of(members, able));
    }
    BOOST_TEST(plan_of(process_with("'apparmorProfile': 'unconfined'")).apparmor_profile == "");
}

BOOST_AUTO_TEST_CASE(exec_takes_from_the_container_what_its_process_leaves_out) {
    const Spec spec = spec_with(process_with(R"(
        'capabilities': {'bounding': ['CAP_KILL']}, 'oomScoreAdj': 5, 'user': {'umask': 63},
        'execCPUAffinity': {'initial': '1'}, 'rlimits': [{'type': 'RLIMIT_CORE'}])") +
                                R"(, 'hostname': 'h', 'linux': {
        'namespaces': [{'type': 'uts'}, {'type': 'ipc', 'path': '/i'}],
        'seccomp': {'defaultAction': 'SCMP_ACT_ALLOW'}})");
    Process process{.args = {"id"}, .cwd = "/"};
    const jail::Plan plan = compile_exec(spec, process, root_host, options());
    BOOST_TEST(plan.namespaces.enter == (CLONE_NEWUTS | CLONE_NEWIPC));
    BOOST_CHECK(plan.namespaces.create == 0 && !plan.root && plan.hostname.empty());
    BOOST_CHECK(plan.capabilities.bounding == cap_kill && plan.oom_score_adj == 5 &&
                plan.umask == 077U && plan.resource_limits.size() == 1 && plan.filters.size() == 1);
    BOOST_TEST(plan.scheduling.initial_cpus == jail::BitSet{2});
    BOOST_TEST(compile(spec, root_host, options()).scheduling.initial_cpus.empty());

    process.capabilities.emplace();
    BOOST_TEST(compile_exec(spec, process, root_host, options()).capabilities.bounding == 0U);
}

BOOST_AUTO_TEST_CASE(a_cgroup_is_handed_over_only_with_its_namespace_and_a_writable_mount) {
    const auto owner = [](const char* namespaces, const char* option) {
        return cgroup_owner(spec_with(fmt::format(
            R"({}, 'mounts': [{{'destination': '/sys/fs/cgroup', 'type': 'cgroup',
                'source': 'cgroup', 'options': ['{}']}}],
            'linux': {{'namespaces': [{{'type': 'user'}}{}],
                'uidMappings': [{{'hostID': 1000, 'size': 10}}],
                'gidMappings': [{{'hostID': 1000, 'size': 10}}]}})",
            process_with("'user': {'uid': 7}"), option, namespaces)));
    };
    BOOST_CHECK(owner(", {'type': 'cgroup'}", "rw") == 1007U);
    BOOST_CHECK(!owner(", {'type': 'cgroup'}", "ro"));
    BOOST_CHECK(!owner(", {'type': 'cgroup', 'path': '/c'}", "rw"));
    BOOST_CHECK(!owner("", "rw"));
}

BOOST_AUTO_TEST_CASE(the_first_separator_of_a_sysctl_decides) {
    BOOST_TEST(sysctl_path("net.ipv4.conf.eth0/7.rp_filter") == "net/ipv4/conf/eth0.7/rp_filter");
    BOOST_TEST(sysctl_path("net/ipv4/conf/eth0.7/rp_filter") == "net/ipv4/conf/eth0.7/rp_filter");
}

BOOST_AUTO_TEST_SUITE_END()
