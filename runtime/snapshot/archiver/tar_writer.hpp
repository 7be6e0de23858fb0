#pragma once

#include <archive.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "runtime/snapshot/archiver/compression.hpp"
#include "runtime/snapshot/archiver/envelope.hpp"

namespace stockade::snapshot {

struct ArchiveOutput {
    FdRef file;
    Compression compression = Compression::none;
    std::function<void(std::string_view)> observe_tar;  // If set, sees the uncompressed bytes.
    bool shows_progress = false;
};

// Writes a pax archive in our envelope. Unless close() is called, it gets no end mark.
class TarWriter {
public:
    TarWriter(const ArchiveOutput& output, const ExportHeader& header);
    TarWriter(const TarWriter&) = delete;
    TarWriter& operator=(const TarWriter&) = delete;
    ~TarWriter();

    void begin(archive_entry* entry);
    void write(std::string_view data);
    void close();

private:
    static la_ssize_t forward(archive* tar, void* self, const void* bytes, size_t size);
    void emit(std::string_view bytes);
    void check(la_ssize_t result) const;

    Compressor compressor_;
    std::function<void(std::string_view)> observe_;
    Checksum checksum_;
    std::string comment_;  // Empty once it is written.
    std::optional<std::string> pending_header_;
    std::exception_ptr failure_;
    bool is_abandoned_ = false;
    std::unique_ptr<archive, decltype(&archive_write_free)> tar_{archive_write_new(),
                                                                 archive_write_free};
};

}  // namespace stockade::snapshot
