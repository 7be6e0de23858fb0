#include "runtime/cgroup/limits.hpp"

#include <boost/test/unit_test.hpp>

#include "bundle/spec/decode.hpp"
#include "runtime/cgroup/devices.hpp"
#include "runtime/cgroup/systemd.hpp"
#include "runtime/cgroup/unit_properties.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/mount_table.hpp"
#include "runtime/sys/quantities.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;
using namespace stockade::cgroup;

namespace {

using Row = std::pair<const char*, const char*>;

// Each row is an input and what `describe` makes of it, or "! " and the error.
template <class Describe>
void check_table(const Describe& describe, std::initializer_list<Row> rows) {
    for (const auto& [input, expected] : rows) {
        std::string result;
        try {
            result = describe(input);
        } catch (const Error& error) {
            result = std::string("! ") + error.what();
        }
        BOOST_TEST_CONTEXT(input) {
            BOOST_CHECK_EQUAL(result, expected);
        }
    }
}

Resources resources(const char* members) {
    return bundle::decode_resources(fmt::format("{{{}}}", members), "test");
}

std::string describe(const std::vector<Setting>& settings) {
    std::vector<std::string> parts;
    for (const Setting& each : settings) {
        parts.push_back(fmt::format("{}{}={}", each.file, each.optional ? "?" : "", each.value));
        if (!each.other_file.empty())
            parts.back() += "|" + each.other_file + "=" + each.other_value;
    }
    return text::join(parts, "; ");
}

std::string describe(const systemd::Variant& value) {
    return value.signature + " " + text::join(value.words, " ");
}

std::string describe(const std::vector<systemd::Property>& properties) {
    std::vector<std::string> parts;
    parts.reserve(properties.size());
    for (const auto& each : properties) parts.push_back(each.name + " " + describe(each.value));
    return text::join(parts, "; ");
}

// One rule a word, such as "+c:1:*:rw" or "-a:*:*:".
std::vector<DeviceRule> rules(const char* written) {
    std::vector<DeviceRule> all;
    for (const std::string_view word : text::words(written)) {
        const auto parts = text::split(word, ':');
        all.push_back({word[0] == '+', word[1], text::to_integer<std::int64_t>(parts[1]),
                       text::to_integer<std::int64_t>(parts[2]), std::string(parts[3])});
    }
    return all;
}

constexpr const char* docker_zeros =
    R"("memory":{"limit":0,"reservation":0,"kernel":0,"swap":0,"disableOOMKiller":false},
       "cpu":{"shares":0,"quota":0,"period":0},"blockIO":{"weight":0})";

}  // namespace

BOOST_AUTO_TEST_CASE(v1_files) {
    check_table(
        [](const char* input) { return describe(v1_settings(resources(input))); },
        {{docker_zeros, ""},
         {R"("memory":{"limit":-1})", "memory.limit_in_bytes=-1; memory.memsw.limit_in_bytes?=-1"},
         {R"("memory":{"swappiness":0})", "memory.swappiness=0"},
         {R"("cpu":{"realtimeRuntime":5,"realtimePeriod":9})",
          "cpu.rt_period_us=9; cpu.rt_runtime_us=5"},
         {R"("cpu":{"shares":1})", "! linux.resources.cpu.shares: must be from 2 to 262144"},
         {R"("pids":{"limit":0})", "pids.max=0"},
         {R"("blockIO":{"weightDevice":[{"major":8,"minor":0,"weight":500,"leafWeight":30}]})",
          "blkio.weight_device=8:0 500|blkio.bfq.weight_device=8:0 500; "
          "blkio.leaf_weight_device=8:0 30"},
         {R"("hugepageLimits":[{"pageSize":"2MB","limit":0}])",
          "hugetlb.2MB.limit_in_bytes=0; hugetlb.2MB.rsvd.limit_in_bytes?=0"},
         {R"("network":{"classID":7,"priorities":[{"name":"eth0","priority":5}]})",
          "net_cls.classid=7; net_prio.ifpriomap=eth0 5"},
         {R"("rdma":{"mlx5_1":{"hcaHandles":3,"hcaObjects":9}})",
          "rdma.max=mlx5_1 hca_handle=3 hca_object=9"},
         {R"("unified":{"pids.max":"1"})", "! linux.resources.unified: needs a cgroup v2 host"}});
}

BOOST_AUTO_TEST_CASE(v2_files) {
    check_table(
        [](const char* input) { return describe(v2_settings(resources(input))); },
        {{docker_zeros, ""},
         {R"("memory":{"limit":100,"swap":250})", "memory.swap.max=150; memory.max=100"},
         {R"("memory":{"limit":100,"swap":100})", "memory.swap.max?=0; memory.max=100"},
         {R"("memory":{"limit":-1})", "memory.swap.max?=max; memory.max=max"},
         {R"("memory":{"swap":100})", "! linux.resources.memory.swap: needs a memory.limit"},
         {R"("memory":{"swappiness":0})",
          "! linux.resources.memory.swappiness: has no equivalent on cgroup v2"},
         {R"("cpu":{"shares":2})", "cpu.weight=1"},
         {R"("cpu":{"shares":512})", "cpu.weight=59"},
         {R"("cpu":{"shares":1024})", "cpu.weight=100"},
         {R"("cpu":{"shares":262144})", "cpu.weight=10000"},
         {R"("cpu":{"quota":-1,"period":5000})", "cpu.max=max 5000"},
         {R"("blockIO":{"weight":1000})", "io.bfq.weight=1000|io.weight=10000"},
         {R"("blockIO":{"throttleWriteIOPSDevice":[{"major":8,"minor":16,"rate":0}]})",
          "io.max=8:16 wiops=max"},
         {R"("rdma":{"rxe3":{"hcaObjects":9}})", "rdma.max=rxe3 hca_object=9"},
         {R"("unified":{"io.max":"8:0 rbps=1\n8:1 wbps=2"})",
          "io.max=8:0 rbps=1; io.max=8:1 wbps=2"}});
}

BOOST_AUTO_TEST_CASE(a_name_cannot_reach_another_file_or_line) {
    const auto error = [](const Resources& each) {
        return test::error_of([&] { v2_settings(each); });
    };
    BOOST_CHECK_EQUAL(error({.unified = {{"../memory.max", "1"}}}),
                      "linux.resources.unified: '../memory.max' is not a valid name");
    BOOST_CHECK_EQUAL(error({.rdma = {{"a hca_handle=max", 1}}}),
                      "linux.resources.rdma: 'a hca_handle=max' is not a valid name");
}

BOOST_AUTO_TEST_CASE(device_rules_reduce_in_order) {
    const auto beyond_standard = [](const char* input) {
        const DevicePolicy policy = device_policy(rules(input));
        std::string result = policy.allow_by_default ? "all but" : "only";
        const std::vector<DeviceSet> standard = device_policy({}).exceptions;
        for (const DeviceSet& each : policy.exceptions) {
            if (std::ranges::count(standard, each) == 0) result += ", " + each.text();
        }
        return result;
    };
    check_table(beyond_standard,
                {{"", "only"},
                 {"+a:*:*:rwm", "all but"},
                 {"+c:60:1:r -a:*:*:", "only"},
                 {"+c:60:1:r +c:60:1:w", "only, c 60:1 rw"},
                 {"+c:60:1:rw +c:60:2:w -c:60:*:w", "only, c 60:1 r"},
                 {"+a:60:*:r", "only, b 60:* r, c 60:* r"},
                 {"+a:*:*: -b:8:*:rwm -c:1:3:w", "all but, b 8:* rw"},
                 {"+c:60:*:rw -c:60:1:w",
                  "! linux.resources.devices[1]: cannot deny 'c 60:1 w', which is a part of the "
                  "earlier 'c 60:* rw'"}});
}

BOOST_AUTO_TEST_CASE(limits_as_unit_properties) {
    check_table(
        [](const char* input) {
            return describe(systemd::limit_properties(resources(input), true));
        },
        {{R"("memory":{"limit":100,"swap":-1})",
          "MemorySwapMax t 18446744073709551615; MemoryMax t 100"},
         {R"("cpu":{"quota":12345,"period":100000,"cpus":"0-2,9"})",
          "CPUQuotaPeriodUSec t 100000; CPUQuotaPerSecUSec t 130000; AllowedCPUs ay 2 7 2"},
         {R"("pids":{"limit":0})", "TasksMax t 1"},
         {R"("unified":{"memory.high":"2M","memory.oom.group":"1"})",
          "MemoryHigh t 2097152; OOMPolicy s kill"},
         {R"("unified":{"memory.oom.group":"0","cpu.idle":"0"})", ""},
         {R"("cpu":{"shares":1024,"idle":1})", "CPUWeight t 0"},
         {R"("cpu":{"shares":1024,"idle":1},"unified":{"cpu.idle":"0"})", "CPUWeight t 100"},
         {R"("unified":{"memory.zswap.max":"0","io.weight":"default 7\n8:0 9"})",
          "MemoryZSwapMax t 0; IOWeight t 7"},
         {R"("unified":{"io.max":"8:0 riops=5"})", "IOReadIOPSMax a(st) 1 /dev/block/8:0 5"}});
    BOOST_CHECK_EQUAL(
        describe(systemd::limit_properties(resources(R"("cpu":{"shares":9,"quota":5000})"), false)),
        "CPUShares t 9; CPUQuotaPerSecUSec t 50000");
}

BOOST_AUTO_TEST_CASE(systemd_is_never_told_to_allow_more_devices) {
    const auto told = [](const char* input) {
        return describe(systemd::device_properties(rules(input)));
    };
    BOOST_CHECK_EQUAL(told("+a:*:*:"), "");
    BOOST_CHECK(told("+b:8:1:r").find("/dev/block/8:1 r char-* m") != std::string::npos);
    BOOST_CHECK_EQUAL(told("+a:*:*: -b:8:*:"), told(""));
    BOOST_CHECK_EQUAL(told("+c:*:9:r"), told(""));
}

BOOST_AUTO_TEST_CASE(variants) {
    check_table([](const char* input) { return describe(systemd::parse_variant(input)); },
                {{"true", "b true"},
                 {" -15 ", "i -15"},
                 {"uint64 0x10", "t 16"},
                 {"1.5", "d 1.5"},
                 {R"('it\'s, [so]')", "s it's, [so]"},
                 {"@as []", "as 0"},
                 {"[uint32 1, 2]", "au 2 1 2"},
                 {"@a(st) [('a', 1), (\"b\", 2)]", "a(st) 2 a 1 b 2"},
                 {"[]", "! an empty array needs its type, as in '@as []'"},
                 {"[1, 'a']", "! a value of type 's' where 'i' belongs"},
                 {"[1", "! an array lacks ',' or ']'"},
                 {"byte 256", "! '256' is not a valid byte"},
                 {"uint64 -1", "! '-1' is not a valid uint64"},
                 {"word", "! 'word' is not a value; text goes in quotes"},
                 {"'open", "! a string lacks its closing quote"},
                 {"@a() []", "! 'a()' is no type"},
                 {"1 2", "! unexpected '2'"},
                 {"[[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]", "! nested too deeply"}});
}

BOOST_AUTO_TEST_CASE(annotations_as_unit_properties) {
    const auto property = [](const char* input) {
        const auto parts = text::split(input, '=');
        return describe(systemd::annotated_properties(
            {{"other", "x"},
             {fmt::format("org.systemd.property.{}", parts[0]), std::string(parts[1])}}));
    };
    check_table(
        property,
        {{"TimeoutStopSec=1.5", "TimeoutStopUSec t 1500000"},
         {"TimeoutStopUSec=uint64 7", "TimeoutStopUSec t 7"},
         {"TimeoutStopSec='x'",
          R"(! annotations["org.systemd.property.TimeoutStopSec"]: must be a number of seconds)"},
         {"PIDs=[uint32 1]",
          R"(! annotations["org.systemd.property.PIDs"]: is the runtime's to set)"}});
}

BOOST_AUTO_TEST_CASE(scope_names) {
    check_table(
        [](const char* input) { return systemd::scope_name(input, "a+b", false).path; },
        {{"", "/system.slice/stockade-a\\x2bb.scope"},
         {"a-b.slice:p:n", "/a.slice/a-b.slice/p-n.scope"},
         {"-.slice:p:n", "/p-n.scope"},
         {"cpu.slice:_p:../n", "/_cpu.slice/__p-..\\x2fn.scope"},
         {"a--b.slice:p:n", "! linux.cgroupsPath: 'a--b.slice' is not a slice"},
         {"../a.slice:p:n", "! linux.cgroupsPath: '../a.slice' is not a slice"},
         {"/a", "! linux.cgroupsPath: systemd takes the form SLICE:PREFIX:NAME, not '/a'"}});
}

BOOST_AUTO_TEST_CASE(quantities) {
    const auto shown = [](auto number) { return number ? std::to_string(*number) : "none"; };
    check_table([&](const char* input) { return shown(text::parse_bytes(input)); },
                {{"9223372036854775807", "9223372036854775807"},
                 {"1.5k", "1536"},
                 {"2 MiB", "2097152"},
                 {"1GB", "1073741824"},
                 {"-2", "none"},
                 {"1x", "none"},
                 {"m", "none"},
                 {"99999999p", "none"}});
    check_table([&](const char* input) { return shown(text::parse_duration_ms(input)); },
                {{"1m30.5s", "90500"}, {"1ns", "1"}, {"5", "none"}, {"-1s", "none"}, {"", "none"}});
}

BOOST_AUTO_TEST_CASE(mount_table) {
    const auto first = [](const char* input) {
        const sys::MountInfo mount = sys::parse_mount_table(input).at(0);
        return fmt::format("{}|{}|{}", mount.mount_point, mount.type, mount.super_options);
    };
    check_table(first,
                {{"3 2 0:3 / /a\\040b\\040 rw shared:1 - cgroup  rw,cpu\n", "/a b |cgroup|rw,cpu"},
                 {"3 2 0:3 / /a rw", "! mountinfo: cannot read the line '3 2 0:3 / /a rw'"}});
}
