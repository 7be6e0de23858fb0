#pragma once

#include <archive.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/snapshot/archiver/archive.hpp"

namespace stockade::snapshot {

// A pax archive on its way to a file. Unless close() is called, it gets no end mark.
class TarWriter {
public:
    TarWriter(FdRef output, Compression compression);
    TarWriter(const TarWriter&) = delete;
    TarWriter& operator=(const TarWriter&) = delete;
    ~TarWriter();

    void begin(archive_entry* entry);
    // Returns how much of it was taken. The bytes of a hole must be given too, and are dropped.
    size_t write(std::string_view data);
    void close();

private:
    using Archive = std::unique_ptr<archive, decltype(&archive_write_free)>;

    static la_ssize_t forward(archive* tar, void* self, const void* bytes, size_t size);
    void check(la_ssize_t result) const;

    // Two stages, so that a header can be adjusted between them.
    Archive file_{archive_write_new(), archive_write_free};
    Archive tar_{archive_write_new(), archive_write_free};
    std::optional<std::string> pending_header_;
};

}  // namespace stockade::snapshot
