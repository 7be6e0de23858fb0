// The least that KVM needs to run a guest: a little memory, and x86 CPUs in real mode.
#pragma once

#include <cstdint>
#include <stockade/jail.hpp>
#include <string>

struct kvm_run;

// The guest sends a file's name to `name`, reads the file from `data` and copies it to `console`.
// A zero byte ends the name, and the file.
enum class Port : std::uint16_t { name = 0x10, data = 0x11, console = 0x12 };

class Vcpu {
public:
    struct Access {
        Port port;
        std::uint8_t* byte;  // What the guest wrote, or what it is to read.
    };

    // Runs the guest up to its next use of a port. Empty once it has halted.
    std::optional<Access> run();

private:
    friend class Machine;
    stockade::Descriptor fd_;
    kvm_run* state_ = nullptr;
};

class Machine {
public:
    explicit Machine(const std::string& kvm_path);

    // A CPU whose guest code asks for `file`.
    Vcpu add_vcpu(const std::string& file);

private:
    stockade::Descriptor kvm_;
    stockade::Descriptor vm_;
    char* memory_ = nullptr;
    unsigned vcpus_ = 0;
};
