// Calls the library through its public header, as its arguments say: each is a step, "NAME" or
// "NAME=OPERAND", and gives one line of output.
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <future>
#include <stockade/jail.hpp>
#include <system_error>
#include <thread>

namespace {

using stockade::JailConfig;
using Text = const std::string&;

std::optional<stockade::JailReport> report;
std::optional<stockade::SharedDir> shared;
std::optional<stockade::Child> child;
std::promise<void> wake_thread;
std::future<std::string> thread_result;

std::string outcome(int result) {
    return result < 0 ? ::strerrorname_np(errno) : "ok";
}

std::string try_open(Text path) {
    return outcome(stockade::Descriptor(::open(path.c_str(), O_RDONLY)).get());
}

std::string try_socket() {
    return outcome(stockade::Descriptor(::socket(AF_UNIX, SOCK_STREAM, 0)).get());
}

std::string show_report() {
    if (!report) return "no config";
    std::string json = report->to_json();
    std::erase(json, '\n');
    return json;
}

// "A:B" as A and B.
std::pair<std::string, std::string> halves(Text text, char separator = ':') {
    const size_t at = text.find(separator);
    return {text.substr(0, at), at == std::string::npos ? "" : text.substr(at + 1)};
}

// The config, then after each '|' the program and its arguments. It gets our output as 7 too.
std::string spawn(Text operand) {
    auto [config, rest] = halves(operand, '|');
    std::vector<std::string> words;
    for (; !rest.empty(); rest = halves(rest, '|').second) words.push_back(halves(rest, '|').first);
    stockade::SpawnConfig spawn_config(words.at(0), {words.begin() + 1, words.end()});
    if (!config.empty()) spawn_config.with_jail_config(JailConfig::from_json(config));
    child = stockade::spawn(spawn_config.with_descriptor(7, STDOUT_FILENO));
    return "";
}

std::string jail_step(Text name, Text operand) {
    if (name == "enter") {
        report = stockade::enter_jail(JailConfig::from_json(operand));
        return show_report();
    }
    if (name == "enter-from-parent") {
        report = stockade::enter_jail_from_parent();
        return show_report();
    }
    if (name == "json") return halves(JailConfig::from_json(operand).to_json(), '\n').first;
    if (name == "open") return try_open(report ? report->path_of(operand) : operand);
    if (name == "hold") return outcome(::open(operand.c_str(), O_RDONLY | O_CLOEXEC));
    if (name == "socket") return try_socket();
    if (name == "signal") return outcome(::kill(std::stoi(operand), 0));
    if (name == "ids") return std::to_string(::getuid()) + ":" + std::to_string(::getgid());
    if (name == "no-new-privs") return std::to_string(::prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
    if (name == "start-thread") {
        thread_result = std::async(std::launch::async, [woken = wake_thread.get_future()] {
            woken.wait();
            return try_socket();
        });
        return "ok";
    }
    if (name == "thread-socket") {
        wake_thread.set_value();
        return thread_result.get();
    }
    if (name == "vcpu-open") {
        return std::async(std::launch::async,
                          [&] {
                              const auto [path, extra] = halves(operand);
                              std::vector<std::string> extras;
                              if (!extra.empty()) extras.push_back(extra);
                              stockade::confine_thread(stockade::Profile::vcpu, extras);
                              return try_open(path);
                          })
            .get();
    }
    if (name == "spawn") return spawn(operand);
    if (name == "wait") return std::to_string(child->wait());

    if (name == "filter") {
        stockade::apply_process_filter();
    } else if (name == "ignore-children") {
        std::signal(SIGCHLD, SIG_IGN);
    } else if (name == "terminate") {
        child->signal(SIGTERM);
    } else if (name == "drop-child") {
        child.reset();
    } else {
        throw std::runtime_error("unknown step");
    }
    return "ok";
}

std::string shared_step(Text name, std::string path) {
    std::ranges::replace(path, '~', '\0');
    if (name == "dir") shared.emplace(path);
    if (name == "create") shared->create(path, 06755);
    if (name == "truncate") shared->open(path, O_WRONLY | O_CREAT | O_TRUNC);
    if (name == "mkdir") shared->make_directory(path);
    if (name == "rename") shared->rename(halves(path).first, halves(path).second);
    if (name == "remove") shared->remove(path);
    if (name == "read") {
        char content[64] = {};
        return ::read(shared->open(path).get(), content, sizeof content - 1) < 0 ? outcome(-1)
                                                                                 : content;
    }
    if (name != "list") return "ok";
    std::string names;
    for (Text each : shared->list(path)) names += (names.empty() ? "" : " ") + each;
    return names;
}

std::string run_step(Text step) try {
    const auto [name, operand] = halves(step, '=');
    if (name.starts_with("shared-")) return shared_step(halves(name, '-').second, operand);
    return jail_step(name, operand);
} catch (const std::system_error& error) {
    return ::strerrorname_np(error.code().value());
} catch (const std::runtime_error& error) {
    return std::string("error: ") + error.what();
}

}  // namespace

int main(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
        const std::string line = run_step(argv[i]);
        if (!line.empty()) ::dprintf(STDOUT_FILENO, "%s\n", line.c_str());
    }
    child.reset();
    // A leak checker needs ptrace and /proc, which the jail denies.
    ::_exit(0);
}
