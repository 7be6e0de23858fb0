// gzip and zstd streams. libarchive's own filters would do, but those of version 3.6 neither check
// gzip's CRC nor write zstd's checksum.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::snapshot {

enum class Compression { none, gzip, zstd };

class Codec;

// The same input gives the same bytes.
class Compressor {
public:
    Compressor(FdRef output, Compression compression);
    Compressor(const Compressor&) = delete;
    Compressor& operator=(const Compressor&) = delete;
    ~Compressor();

    void write(std::string_view bytes);
    void finish();

private:
    void flush(bool is_last);

    FdRef output_;
    std::unique_ptr<Codec> codec_;  // Null without compression.
    std::string pending_;
    std::string buffer_;
};

// Recognises the compression by its first bytes.
class Decompressor {
public:
    explicit Decompressor(FdRef input);
    Decompressor(const Decompressor&) = delete;
    Decompressor& operator=(const Decompressor&) = delete;
    ~Decompressor();

    // The next bytes, valid until the next call. Empty at the end, when every checksum has matched.
    std::string_view read();
    bool is_compressed() const { return codec_ != nullptr; }
    std::uint64_t bytes_read() const { return bytes_read_; }

private:
    bool refill(size_t at_least = 1);

    FdRef input_;
    std::unique_ptr<Codec> codec_;
    std::string input_buffer_;
    std::string_view unread_;
    std::string buffer_;
    std::uint64_t bytes_read_ = 0;
    bool at_frame_end_ = false;
};

}  // namespace stockade::snapshot
