#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace stockade::policy {

// Reads a log line by line while it is written and rotated. Every line must start with its
// "version" and its "time". No file stays open, so there may be a reader for every log of a node.
class LogLines {
public:
    explicit LogLines(const std::string& path);

    // If the log was named by a link, this is the link's target.
    const std::string& path() const { return path_; }
    // The next line, valid until the next call, or nothing if none has been written yet.
    std::optional<std::string_view> next();
    // Frees the lines that were read ahead.
    void shrink();

private:
    bool fill();

    std::string path_;
    // The first bytes of the file being read. They identify it after a rotation.
    std::string start_;
    size_t offset_ = 0;  // In that file, of the end of `buffer_`.
    std::string buffer_;
    size_t used_ = 0;  // Of `buffer_`.
};

}  // namespace stockade::policy
