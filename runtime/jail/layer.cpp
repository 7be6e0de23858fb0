#include "runtime/jail/layer.hpp"

#include "runtime/sys/error.hpp"

namespace stockade::jail {

void Context::skip(std::string_view layer, std::string_view reason) {
    if (supervisor) {
        supervisor.send(Message::Kind::skipped, 0, fmt::format("{}\n{}", layer, reason));
    } else {
        report.record(layer, Report::Outcome::skipped, reason);
    }
}

Fd Context::request(Message::Kind kind, int value, std::string_view text) const {
    supervisor.send(kind, value, text);
    auto answer = supervisor.receive();
    if (!answer || !answer->attached) throw Error("the runtime has ended");
    return std::move(answer->attached);
}

}  // namespace stockade::jail
