// The untrusted half: a VMM that jails itself, and serves files to a guest on two CPUs.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <future>
#include <stockade/jail.hpp>
#include <system_error>
#include <thread>

#include "machine.hpp"

namespace {

constexpr size_t longest_name = 4096;

// A vCPU thread may not open files, so it asks the main thread.
struct Request {
    std::promise<std::string> name;
    std::promise<std::string> content;
};

// Not stdio, which also seeks and examines its file: calls that a vCPU thread may not make.
void print(int fd, const std::string& text) {
    if (::write(fd, text.data(), text.size()) < 0) ::_exit(1);
}

std::string try_to_open(const std::string& path) {
    const stockade::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    return file.get() >= 0 ? "allowed" : ::strerrorname_np(errno);
}

// Returns what the guest printed.
std::string run_guest(Vcpu& vcpu, Request& request) {
    std::string name;
    std::string content;
    std::string console;
    size_t sent = 0;
    while (const auto access = vcpu.run()) {
        const char written = static_cast<char>(*access->byte);
        if (access->port == Port::name && written == '\0') {
            request.name.set_value(name);
            content = request.content.get_future().get();
        } else if (access->port == Port::name && name.size() < longest_name) {
            name += written;
        } else if (access->port == Port::data) {
            *access->byte = sent < content.size() ? content[sent++] : 0;
        } else if (access->port == Port::console && console.size() < content.size()) {
            console += written;
        }
    }
    return console;
}

void vcpu_thread(size_t index, Vcpu vcpu, Request& request, const std::string& folder) try {
    stockade::confine_thread(stockade::Profile::vcpu);
    const std::string console = run_guest(vcpu, request);
    const std::string number = std::to_string(index);
    print(STDOUT_FILENO, "vcpu " + number + ": open: " + try_to_open(folder) + "\nguest " + number +
                             ": " + console + "\n");
} catch (const std::exception& error) {
    print(STDERR_FILENO, "example-vmm: vcpu " + std::to_string(index) + ": " + error.what() + "\n");
    ::_exit(1);
}

// The guest chose the name, and SharedDir keeps it inside the folder.
std::string first_line(const stockade::SharedDir& shared, const std::string& name) try {
    std::array<char, 256> start{};
    if (::read(shared.open(name).get(), start.data(), start.size() - 1) < 0) {
        throw std::system_error(errno, std::generic_category());
    }
    return {start.data(), std::strcspn(start.data(), "\n")};
} catch (const std::system_error& error) {
    return std::string("refused with ") + ::strerrorname_np(error.code().value());
}

}  // namespace

int main(int argc, char** argv) try {
    constexpr size_t vcpu_count = 2;
    const auto jail = stockade::enter_jail_from_parent();
    if (!jail || argc != 1 + vcpu_count) {
        throw std::runtime_error(
            "no jail config on descriptor 5, or not two file names; start me with "
            "example-vmm-spawner");
    }
    const std::string folder = jail->path_of("/shared");
    const stockade::SharedDir shared(folder);
    Machine machine(jail->path_of("/dev/kvm"));
    std::array<Vcpu, vcpu_count> vcpus{machine.add_vcpu(argv[1]), machine.add_vcpu(argv[2])};
    print(STDOUT_FILENO, "main: open: " + try_to_open(folder) + "\n");

    std::array<Request, vcpu_count> requests;
    std::array<std::thread, vcpu_count> threads;
    for (size_t i = 0; i < vcpu_count; ++i) {
        threads[i] =
            std::thread(vcpu_thread, i, std::move(vcpus[i]), std::ref(requests[i]), folder);
    }
    for (Request& request : requests) {
        request.content.set_value(first_line(shared, request.name.get_future().get()));
    }
    for (std::thread& thread : threads) thread.join();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "example-vmm: %s\n", error.what());
    return 1;
}
