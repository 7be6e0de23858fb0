// stockade-systemd: the runtime's calls to systemd; see runtime/cgroup/systemd_link.hpp.
// Its argument is "system" or "user", the bus. It connects at once, and then serves these requests:
//
//   cgroup                        replies with the manager's cgroup
//   start|set UNIT PROPERTY...    see encode.hpp
//   attach UNIT SUBGROUP PID
//   stop UNIT
#include <systemd/sd-bus.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <span>

#include "runtime/cgroup/companion/encode.hpp"
#include "runtime/cgroup/systemd_link.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::cgroup::systemd {
namespace {

constexpr const char* service = "org.freedesktop.systemd1";
constexpr const char* object = "/org/freedesktop/systemd1";
constexpr const char* interface = "org.freedesktop.systemd1.Manager";
constexpr int timeout_ms = 30'000;

using Bus = std::unique_ptr<sd_bus, decltype(&sd_bus_close_unref)>;
using Message = std::unique_ptr<sd_bus_message, decltype(&sd_bus_message_unref)>;

// An error that systemd or the bus sent.
class BusError : public Error {
public:
    explicit BusError(const sd_bus_error& error)
        : Error("{}", error.message != nullptr ? error.message : error.name), name_(error.name) {}

    bool is(std::string_view kind) const { return name_ == fmt::format("{}.{}", service, kind); }

private:
    std::string name_;
};

Bus connect(bool user) {
    sd_bus* bus = nullptr;
    const int result = user ? sd_bus_open_user(&bus) : sd_bus_open_system(&bus);
    if (result >= 0) return {bus, sd_bus_close_unref};
    if (user) {
        throw SysError(-result,
                       "connect to the user's bus (is there a login session, with "
                       "XDG_RUNTIME_DIR and dbus-user-session?)");
    }
    // A host may have no D-Bus daemon. Root can then use systemd's private socket.
    check(sd_bus_new(&bus), "connect to the system bus");
    Bus direct(bus, sd_bus_close_unref);
    if (sd_bus_set_address(bus, "unix:path=/run/systemd/private") < 0 || sd_bus_start(bus) < 0) {
        throw SysError(-result, "connect to the system bus");
    }
    return direct;
}

class Manager {
public:
    // The handshake is done here, while the runtime is still preparing its first request.
    explicit Manager(bool user) : bus_(connect(user)) {
        const char* sender = sd_bus_is_bus_client(bus_.get()) > 0 ? service : nullptr;
        check(sd_bus_match_signal_async(bus_.get(), nullptr, sender, object, interface,
                                        "JobRemoved", on_job_removed, nullptr, this),
              "watch for the end of jobs");
        check(sd_bus_flush(bus_.get()), "connect to the bus");
    }
    Manager(const Manager&) = delete;
    Manager& operator=(const Manager&) = delete;

    std::string cgroup() {
        const Message request = method("Get", "org.freedesktop.DBus.Properties");
        append(request, "ss", interface, "ControlGroup");
        const Message reply = call(request);
        const char* path = nullptr;
        check(sd_bus_message_read(reply.get(), "v", "s", &path), "read the manager's cgroup");
        return path;
    }

    void start(const char* unit, const Words& properties) {
        const auto attempt = [&] {
            const Message request = method("StartTransientUnit");
            append(request, "ss", unit, "replace");
            append_properties(request.get(), properties);
            append(request, "a(sa(sv))", 0);
            return run_job(request);
        };
        std::string result;
        try {
            result = attempt();
        } catch (const BusError& error) {
            if (!error.is("UnitExists")) throw;
            reset_failed(unit);
            result = attempt();
        }
        if (result == "done") return;
        reset_failed(unit);
        throw Error("starting {} ended as '{}'", unit, result);
    }

    void set(const char* unit, const Words& properties) {
        const Message request = method("SetUnitProperties");
        append(request, "sb", unit, /*runtime=*/1);
        append_properties(request.get(), properties);
        call(request);
    }

    void attach(const char* unit, const char* subgroup, std::uint32_t pid) {
        const Message request = method("AttachProcessesToUnit");
        append(request, "ssau", unit, subgroup, 1, pid);
        call(request);
    }

    void stop(const char* unit) {
        const Message request = method("StopUnit");
        append(request, "ss", unit, "replace");
        try {
            run_job(request);
        } catch (const BusError& error) {
            if (!error.is("NoSuchUnit")) throw;
        }
        reset_failed(unit);
    }

private:
    Message method(const char* name, const char* of = interface) {
        sd_bus_message* message = nullptr;
        check(sd_bus_message_new_method_call(bus_.get(), &message, service, object, of, name),
              name);
        return {message, sd_bus_message_unref};
    }

    template <class... Values>
    static void append(const Message& message, const char* signature, Values... values) {
        check(sd_bus_message_append(message.get(), signature, values...), "encode a request");
    }

    Message call(const Message& request) {
        sd_bus_error error{};
        const std::unique_ptr<sd_bus_error, decltype(&sd_bus_error_free)> owner(&error,
                                                                                sd_bus_error_free);
        sd_bus_message* reply = nullptr;
        if (sd_bus_call(bus_.get(), request.get(), timeout_ms * 1000ULL, &error, &reply) < 0) {
            throw BusError(error);
        }
        return {reply, sd_bus_message_unref};
    }

    // A failed unit keeps its name until it is reset.
    void reset_failed(const char* unit) {
        const Message request = method("ResetFailedUnit");
        append(request, "s", unit);
        try {
            call(request);
        } catch (const BusError& error) {
            if (!error.is("NoSuchUnit")) throw;
        }
    }

    static int on_job_removed(sd_bus_message* signal, void* context, sd_bus_error*) {
        auto& self = *static_cast<Manager*>(context);
        const char* job = nullptr;
        const char* result = nullptr;
        if (sd_bus_message_read(signal, "uoss", nullptr, &job, nullptr, &result) > 0 &&
            self.job_ == job) {
            self.result_ = result;
        }
        return 0;
    }

    // Sends a request that queues a job, and returns how the job ended.
    std::string run_job(const Message& request) {
        const Message reply = call(request);
        const char* job = nullptr;
        check(sd_bus_message_read(reply.get(), "o", &job), "read the name of a job");
        job_ = job;
        const std::int64_t deadline = sys::monotonic_ms() + timeout_ms;
        while (result_.empty()) {
            const std::int64_t left = deadline - sys::monotonic_ms();
            if (left <= 0) throw Error("a job did not end within {} s", timeout_ms / 1000);
            if (check(sd_bus_process(bus_.get(), nullptr), "wait for a job") > 0) continue;
            check(sd_bus_wait(bus_.get(), left * 1000), "wait for a job");
        }
        return std::exchange(result_, {});
    }

    Bus bus_;
    std::string job_;
    std::string result_;
};

std::string perform(Manager& manager, Words words) {
    const std::string_view verb = words.take();
    if (verb == "cgroup") return manager.cgroup();
    const char* unit = words.take();
    if (verb == "start") {
        manager.start(unit, words);
    } else if (verb == "set") {
        manager.set(unit, words);
    } else if (verb == "stop") {
        manager.stop(unit);
    } else if (verb == "attach") {
        const char* subgroup = words.take();
        manager.attach(unit, subgroup, words.take_integer<std::uint32_t>());
    } else {
        throw Error("unknown request '{}'", verb);
    }
    return {};
}

std::string reply_to(Manager& manager, std::string request) {
    std::vector<char*> words;
    for (size_t at = 0; at < request.size(); at += std::strlen(words.back()) + 1) {
        words.push_back(&request[at]);
    }
    try {
        return Link::success + perform(manager, Words(words));
    } catch (const Error& error) {
        return Link::failure + std::string(error.what());
    }
}

void run(Words arguments) {
    Manager manager(std::string_view(arguments.take()) == "user");
    // The first release gives its request as arguments, and its `run` may outlast an upgrade.
    if (!arguments.empty()) return sys::print(perform(manager, arguments));
    const FdRef runtime(STDIN_FILENO);
    char byte = 0;
    while (const Fd request = sys::receive_message(runtime, {&byte, 1}).attached) {
        const std::string reply = reply_to(manager, sys::read_all(request, "a request"));
        sys::send_message(runtime, std::string_view(reply).substr(0, Link::max_reply_size));
    }
}

}  // namespace
}  // namespace stockade::cgroup::systemd

int main(int argc, char** argv) {
    namespace systemd = stockade::cgroup::systemd;
    try {
        systemd::run(systemd::Words(std::span(argv, argc).subspan(argc > 0 ? 1 : 0)));
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
