#include "runtime/snapshot/archiver/compression.hpp"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {

// One direction of one compression.
class Codec {
public:
    struct Step {
        size_t written = 0;
        bool frame_ended = false;
    };

    Codec() = default;
    Codec(const Codec&) = delete;
    Codec& operator=(const Codec&) = delete;
    virtual ~Codec() = default;

    // Removes from `input` what it has used. With `is_last`, a compressor ends its frame.
    virtual Step step(std::string_view& input, std::string& output, bool is_last) = 0;
};

namespace {

constexpr size_t buffer_size = size_t{128} << 10;

class Gzip final : public Codec {
public:
    explicit Gzip(bool compresses) : compresses_(compresses) {
        constexpr int with_gzip_header = MAX_WBITS + 16;
        constexpr int memory_level = 8;
        const int result = compresses
                               ? deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                                              with_gzip_header, memory_level, Z_DEFAULT_STRATEGY)
                               : inflateInit2(&stream_, with_gzip_header);
        if (result != Z_OK) throw Error("start zlib: {}", zError(result));
    }
    ~Gzip() override { compresses_ ? deflateEnd(&stream_) : inflateEnd(&stream_); }

    Step step(std::string_view& input, std::string& output, bool is_last) override {
        stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
        stream_.avail_in = static_cast<uInt>(input.size());
        stream_.next_out = reinterpret_cast<Bytef*>(output.data());
        stream_.avail_out = static_cast<uInt>(output.size());
        const int result = compresses_ ? deflate(&stream_, is_last ? Z_FINISH : Z_NO_FLUSH)
                                       : inflate(&stream_, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
            throw Error("the gzip archive is damaged: {}",
                        stream_.msg != nullptr ? stream_.msg : zError(result));
        }
        input.remove_prefix(input.size() - stream_.avail_in);
        const Step step{output.size() - stream_.avail_out, result == Z_STREAM_END};
        // Another member may follow, as in an eStargz layer.
        if (step.frame_ended && !compresses_) inflateReset(&stream_);
        return step;
    }

private:
    bool compresses_;
    z_stream stream_{};
};

class Zstd final : public Codec {
public:
    explicit Zstd(bool compresses)
        : compressor_(compresses ? ZSTD_createCCtx() : nullptr, ZSTD_freeCCtx),
          decompressor_(compresses ? nullptr : ZSTD_createDCtx(), ZSTD_freeDCtx) {
        if (!compressor_ && !decompressor_) throw SysError(ENOMEM, "start zstd");
        if (compresses) ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_checksumFlag, 1);
    }

    Step step(std::string_view& input, std::string& output, bool is_last) override {
        ZSTD_inBuffer in{input.data(), input.size(), 0};
        ZSTD_outBuffer out{output.data(), output.size(), 0};
        const size_t left = compressor_
                                ? ZSTD_compressStream2(compressor_.get(), &out, &in,
                                                       is_last ? ZSTD_e_end : ZSTD_e_continue)
                                : ZSTD_decompressStream(decompressor_.get(), &out, &in);
        if (ZSTD_isError(left) != 0) {
            throw Error("the zstd archive is damaged: {}", text::lower(ZSTD_getErrorName(left)));
        }
        input.remove_prefix(in.pos);
        return {out.pos, left == 0 && (is_last || decompressor_)};
    }

private:
    std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> compressor_;
    std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decompressor_;
};

std::unique_ptr<Codec> make_codec(Compression compression, bool compresses) {
    if (compression == Compression::gzip) return std::make_unique<Gzip>(compresses);
    if (compression == Compression::zstd) return std::make_unique<Zstd>(compresses);
    return nullptr;
}

Compression compression_of(std::string_view start) {
    if (start.starts_with("\x1f\x8b\x08")) return Compression::gzip;
    const bool is_skippable_frame =
        start.size() >= 4 && (start[0] & 0xf0) == 0x50 && start.substr(1, 3) == "\x2a\x4d\x18";
    return start.starts_with("\x28\xb5\x2f\xfd") || is_skippable_frame ? Compression::zstd
                                                                       : Compression::none;
}

}  // namespace

Compressor::Compressor(FdRef output, Compression compression)
    : output_(output), codec_(make_codec(compression, true)), buffer_(buffer_size, '\0') {}

Compressor::~Compressor() = default;

// The codec always gets pieces of one size, since its output may depend on how its input is cut.
void Compressor::write(std::string_view bytes) {
    while (!bytes.empty()) {
        const size_t count = std::min(bytes.size(), buffer_size - pending_.size());
        pending_.append(bytes.substr(0, count));
        bytes.remove_prefix(count);
        if (pending_.size() == buffer_size) flush(false);
    }
}

void Compressor::finish() {
    flush(true);
}

void Compressor::flush(bool is_last) {
    if (!codec_) sys::write_all(output_, pending_, "the archive");
    for (std::string_view rest = pending_; codec_;) {
        const Codec::Step step = codec_->step(rest, buffer_, is_last);
        sys::write_all(output_, {buffer_.data(), step.written}, "the archive");
        if (is_last ? step.frame_ended : rest.empty()) break;
    }
    pending_.clear();
}

Decompressor::Decompressor(FdRef input)
    : input_(input), input_buffer_(buffer_size, '\0'), buffer_(buffer_size, '\0') {
    constexpr size_t magic_size = 4;
    refill(magic_size);
    codec_ = make_codec(compression_of(unread_), false);
}

Decompressor::~Decompressor() = default;

bool Decompressor::refill(size_t at_least) {
    size_t size = 0;
    while (size < at_least) {
        const ssize_t count = sys::check(
            sys::retry([&] {
                return ::read(input_.get(), input_buffer_.data() + size, buffer_size - size);
            }),
            "read the archive");
        if (count == 0) break;
        size += count;
    }
    bytes_read_ += size;
    unread_ = {input_buffer_.data(), size};
    return size > 0;
}

std::string_view Decompressor::read() {
    for (;;) {
        const bool has_input = !unread_.empty() || refill();
        if (!codec_) return std::exchange(unread_, {});
        if (at_frame_end_) {
            if (!has_input) return {};
            // Archivers that write in blocks pad the last one with zeros.
            unread_.remove_prefix(std::min(unread_.find_first_not_of('\0'), unread_.size()));
            if (unread_.empty()) continue;
        }
        const Codec::Step step = codec_->step(unread_, buffer_, false);
        at_frame_end_ = step.frame_ended;
        if (step.written > 0) return {buffer_.data(), step.written};
        if (!has_input && !at_frame_end_) throw Error("the compressed archive was cut short");
    }
}

}  // namespace stockade::snapshot
