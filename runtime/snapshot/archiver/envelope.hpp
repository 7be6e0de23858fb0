// What our exports add to an ordinary OCI layer, in two places that other readers skip: a pax
// comment on the first entry, and a block with a checksum after the end mark.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::snapshot {

inline constexpr size_t tar_block = 512;

// The content of the comment.
struct ExportHeader {
    std::string image;
    // Their changes lie at these paths. The archive starts with the baseline of each, in order.
    std::vector<std::string> volumes;

    std::string comment() const;
    // Nothing if the comment is another program's.
    static std::optional<ExportHeader> from_comment(std::string_view comment);
};

// A CRC-32 of all that comes before the last block of a stream.
class Checksum {
public:
    void add(std::string_view bytes);
    // The block to append to what was added.
    std::string trailer() const;

    enum class Verdict { absent, right, wrong };
    // Takes the last block that was added for the trailer.
    Verdict verify() const;

private:
    std::uint32_t crc_ = 0;  // Of all but `tail_`.
    std::string tail_;
};

// The size of the pax records that follow the header `block`; 0 for any other kind of header.
size_t pax_records_size(std::string_view block);
std::string pax_record(std::string_view key, std::string_view value);

struct PaxRecord {
    std::string_view key;
    std::string_view value;
    std::string_view whole;
};
// Stops at the first that is malformed.
std::vector<PaxRecord> split_pax_records(std::string_view records);

}  // namespace stockade::snapshot
