// Turns the words of a request into the values of a D-Bus message.
#pragma once

#include <systemd/sd-bus.h>

#include <span>
#include <string_view>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup::systemd {

// sd-bus returns a negated errno.
inline int check(int result, std::string_view action) {
    if (result < 0) throw SysError(-result, "{}", action);
    return result;
}

class Words {
public:
    explicit Words(std::span<char*> words) : rest_(words) {}

    bool empty() const { return rest_.empty(); }
    const char* take() {
        if (empty()) throw Error("too few arguments; this program is for stockade to run");
        const char* word = rest_.front();
        rest_ = rest_.subspan(1);
        return word;
    }
    template <class Integer>
    Integer take_integer() {
        const char* word = take();
        const auto number = text::to_integer<Integer>(word);
        if (!number) throw Error("'{}' is not a number of its type", word);
        return *number;
    }

private:
    std::span<char*> rest_;
};

// Appends the array of a unit's properties. Each is NAME SIGNATURE WORD..., see variant.hpp.
void append_properties(sd_bus_message* message, Words words);

}  // namespace stockade::cgroup::systemd
