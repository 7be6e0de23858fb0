#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::oci {

// The files of a container's folder.
namespace file {
inline constexpr const char* state = "state.json";
// The state as it was first saved, which is enough to clean up if the other is damaged.
inline constexpr const char* spare_state = "spare.json";
inline constexpr const char* config = "config.json";  // A copy, which later commands use.
inline constexpr const char* operator_config = "operator.json";  // Likewise, if there was one.
inline constexpr const char* report = "report.json";             // Written last by create.
inline constexpr const char* start_fifo = "start.fifo";
inline constexpr const char* result_fifo = "result.fifo";
// Exists from just before start lets the program go, if an extension has something to release.
inline constexpr const char* started = "started";
inline constexpr const char* mount_point = "root";  // For a container without a mount namespace.
}  // namespace file

// ROOT/ID, where all that belongs to one container is kept. The root's other content, such as
// caches, is in folders whose names start with a dot.
class Folder {
public:
    // Makes and locks it; if several callers race, only one succeeds.
    static Folder claim(const std::string& root, const std::string& id);
    static std::optional<Folder> find(const std::string& root, const std::string& id);
    // The ids under `root`, sorted.
    static std::vector<std::string> list(const std::string& root);

    const std::string& path() const { return path_; }
    FdRef fd() const { return fd_; }

    // Commands that change a container hold the lock. Those that hooks call, such as state,
    // take none.
    void lock();
    void unlock() { lock_.reset(); }
    // Whether another command holds the lock.
    bool is_busy() const;

    // Whether another command has removed it since we opened it.
    bool is_gone() const;
    void remove();

private:
    Folder(std::string path, Fd fd) : path_(std::move(path)), fd_(std::move(fd)) {}

    std::string path_;
    Fd fd_;
    Fd lock_;
};

}  // namespace stockade::oci
