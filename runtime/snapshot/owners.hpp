// Who owns a snapshot's files. They have the host's ids, so a snapshot suits one id mapping only.
#pragma once

#include <optional>
#include <string>

#include "runtime/jail/plan.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade::snapshot {

enum class IdKind { user, group };

// A mapping from a container's ids to the host's.
class Owners {
public:
    // Maps each id to itself.
    Owners() = default;
    // For a container whose `maps` lead into our user namespace. Empty maps mean that it shares it.
    static Owners of_container(const jail::IdMaps& maps);
    // For a container in the user namespace at `path`.
    static Owners of_namespace(const std::string& path);
    // For the containers that this user starts by default.
    static Owners usual();

    static Owners read(json::Node record);
    void write(json::Writer& out) const;

    std::optional<std::uint32_t> to_host(IdKind kind, std::uint32_t id) const;
    std::optional<std::uint32_t> to_container(IdKind kind, std::uint32_t id) const;

    // As in "uids 0:100000:65536, gids 0:100000:65536". Equal mappings have equal descriptions.
    std::string describe() const;

private:
    explicit Owners(jail::IdMaps maps);
    const std::vector<jail::IdRange>& ranges(IdKind kind) const {
        return kind == IdKind::user ? maps_.uids : maps_.gids;
    }

    jail::IdMaps maps_;
};

// Converts between a container's ids and those that this process sees on a snapshot's files.
class IdTranslator {
public:
    explicit IdTranslator(Owners owners) : stored_(std::move(owners)) {}

    // An id that the container has no number for is "nobody", as the container sees it.
    std::uint32_t to_container(IdKind kind, std::uint32_t id) const;
    // Throws for an id that the mapping lacks.
    std::uint32_t to_file(IdKind kind, std::int64_t id) const;

    // An extended attribute's value with the ids in it converted: ACLs and file capabilities.
    std::string xattr_to_container(std::string_view name, std::string value) const;
    std::string xattr_to_file(std::string_view name, std::string value) const;

private:
    Owners stored_;
    Owners ours_ = Owners::of_container({});
};

// Reads "INSIDE:OUTSIDE:COUNT".
jail::IdRange parse_id_range(std::string_view written);

}  // namespace stockade::snapshot
