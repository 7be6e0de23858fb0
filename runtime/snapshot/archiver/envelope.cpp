#include "runtime/snapshot/archiver/envelope.hpp"

#include <zlib.h>

#include "runtime/snapshot/volumes.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

constexpr int header_format = 1;
constexpr size_t max_image_name = 1024;
constexpr std::string_view comment_prefix = "stockade ";
constexpr std::string_view trailer_prefix = "stockade crc32 ";

std::uint32_t extend(std::uint32_t crc, std::string_view bytes) {
    if (bytes.empty()) return crc;
    return static_cast<std::uint32_t>(
        crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string trailer_for(std::uint32_t crc) {
    std::string block = fmt::format("{}{:08x}\n", trailer_prefix, crc);
    block.resize(tar_block);
    return block;
}

}  // namespace

std::string ExportHeader::comment() const {
    json::Writer out;
    out.object([&] {
        out.field("version", header_format).field("image", image).key("volumes").list(volumes);
    });
    return std::string(comment_prefix) + out.text();
}

std::optional<ExportHeader> ExportHeader::from_comment(std::string_view comment) {
    if (!comment.starts_with(std::string(comment_prefix) + "{")) return std::nullopt;
    const json::Document document(comment.substr(comment_prefix.size()), "the archive's comment",
                                  json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, header_format);
    ExportHeader header{.image = root["image"].string().substr(0, max_image_name)};
    const std::vector<std::string> listed = root["volumes"].strings();
    for (const std::string& path : listed) add_volume_path(header.volumes, path);
    if (header.volumes != listed) root["volumes"].reject("not a sorted list of clean paths");
    return header;
}

void Checksum::add(std::string_view bytes) {
    if (bytes.size() >= tar_block) {
        const size_t body = bytes.size() - tar_block;
        crc_ = extend(extend(crc_, tail_), bytes.substr(0, body));
        tail_ = bytes.substr(body);
        return;
    }
    tail_ += bytes;
    if (tail_.size() <= tar_block) return;
    const size_t excess = tail_.size() - tar_block;
    crc_ = extend(crc_, std::string_view(tail_).substr(0, excess));
    tail_.erase(0, excess);
}

std::string Checksum::trailer() const {
    return trailer_for(extend(crc_, tail_));
}

Checksum::Verdict Checksum::verify() const {
    if (!tail_.starts_with(trailer_prefix)) return Verdict::absent;
    return tail_ == trailer_for(crc_) ? Verdict::right : Verdict::wrong;
}

size_t pax_records_size(std::string_view block) {
    constexpr size_t size_offset = 124;
    constexpr size_t size_digits = 11;
    constexpr size_t type_offset = 156;
    if (block.size() < tar_block || block[type_offset] != 'x') return 0;
    return text::to_integer<size_t>(block.substr(size_offset, size_digits), 8).value_or(0);
}

// A record starts with its own length, those digits included.
std::string pax_record(std::string_view key, std::string_view value) {
    const std::string rest = fmt::format(" {}={}\n", key, value);
    size_t length = rest.size();
    while (length != rest.size() + std::to_string(length).size()) ++length;
    return std::to_string(length) + rest;
}

std::vector<PaxRecord> split_pax_records(std::string_view records) {
    std::vector<PaxRecord> found;
    for (;;) {
        const size_t space = records.find(' ');
        const size_t length = text::to_integer<size_t>(records.substr(0, space)).value_or(0);
        const std::string_view whole = records.substr(0, length);
        const size_t equals = whole.find('=');
        if (whole.size() != length || equals == whole.npos || !whole.ends_with('\n')) return found;
        found.push_back({whole.substr(space + 1, equals - space - 1),
                         whole.substr(equals + 1, length - equals - 2), whole});
        records.remove_prefix(length);
    }
}

}  // namespace stockade::snapshot
