#pragma once

#include <archive.h>

#include <exception>
#include <memory>

#include "runtime/snapshot/archiver/compression.hpp"
#include "runtime/snapshot/archiver/envelope.hpp"

namespace stockade::snapshot {

// Reads an untrusted tar archive, plain or compressed, and checks that it is whole.
class TarReader {
public:
    explicit TarReader(FdRef input);
    TarReader(const TarReader&) = delete;
    TarReader& operator=(const TarReader&) = delete;
    ~TarReader() = default;

    // Present if it is an export of ours.
    const std::optional<ExportHeader>& header() const { return header_; }
    // Null after the last entry, once the rest of the input has been read and verified.
    archive_entry* next_entry();
    bool entry_is_pax() const;

    struct Block {
        std::string_view bytes;
        std::int64_t offset = 0;
    };
    // The next part of the entry's data. Nothing at its end.
    std::optional<Block> next_block();

    std::uint64_t input_bytes() const { return input_.bytes_read(); }

private:
    static la_ssize_t supply(archive* tar, void* self, const void** bytes);
    std::string_view pull();
    std::string_view next_bytes();
    void read_header();
    void check(int result) const;
    void require_real_bytes(std::int64_t end) const;
    void verify_rest();

    Decompressor input_;
    Checksum checksum_;
    std::optional<ExportHeader> header_;
    std::string start_;  // What read_header() took.
    bool start_supplied_ = false;
    std::string padding_;
    std::int64_t size_ = 0;  // Of the uncompressed input so far.
    std::int64_t data_end_ = 0;
    std::exception_ptr failure_;
    std::unique_ptr<archive, decltype(&archive_read_free)> tar_{archive_read_new(),
                                                                archive_read_free};
};

}  // namespace stockade::snapshot
