#include "runtime/snapshot/archiver/tar_reader.hpp"

#include <archive_entry.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {

TarReader::TarReader(FdRef input) : input_(input) {
    read_header();
    check(archive_read_support_format_tar(tar_.get()));
    check(archive_read_open(tar_.get(), this, nullptr, supply, nullptr));
}

std::string_view TarReader::pull() {
    const std::string_view bytes = input_.read();
    checksum_.add(bytes);
    size_ += std::ssize(bytes);
    return bytes;
}

// libarchive skips pax comments, so this looks at the first header before it does.
void TarReader::read_header() {
    constexpr size_t max_records_size = size_t{1} << 20;
    const auto records_size = [&] { return std::min(pax_records_size(start_), max_records_size); };
    while (start_.size() < tar_block + records_size()) {
        const std::string_view more = pull();
        if (more.empty()) return;
        start_ += more;
    }
    for (const PaxRecord& record :
         split_pax_records(std::string_view(start_).substr(tar_block, records_size()))) {
        if (record.key == "comment") header_ = ExportHeader::from_comment(record.value);
    }
}

// umoci and others end a layer right after the last file's data, without padding or end mark, and
// Go's reader accepts that. We do where the compression proves that nothing was cut off.
std::string_view TarReader::next_bytes() {
    if (!std::exchange(start_supplied_, true) && !start_.empty()) return start_;
    const std::string_view bytes = pull();
    if (!bytes.empty() || !input_.is_compressed() || !padding_.empty()) return bytes;
    constexpr size_t end_mark = 2 * tar_block;
    padding_.resize((tar_block - size_ % tar_block) % tar_block + end_mark);
    return padding_;
}

// An exception must not pass through libarchive, so check() throws it later.
la_ssize_t TarReader::supply(archive*, void* self, const void** bytes) {
    auto& reader = *static_cast<TarReader*>(self);
    try {
        const std::string_view next = reader.next_bytes();
        *bytes = next.data();
        return std::ssize(next);
    } catch (...) {
        reader.failure_ = std::current_exception();
        return ARCHIVE_FATAL;
    }
}

void TarReader::check(int result) const {
    if (failure_) std::rethrow_exception(failure_);
    if (result >= 0) return;
    const char* message = archive_error_string(tar_.get());
    throw Error("not a sound tar, tar.gz or tar.zst archive: {}",
                text::lower(message != nullptr ? message : "damaged"));
}

// The padding that we add must not become part of a header or a file.
void TarReader::require_real_bytes(std::int64_t end) const {
    if (!padding_.empty() && end > size_) throw Error("the archive ends inside an entry");
}

archive_entry* TarReader::next_entry() {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(tar_.get(), &entry);
    require_real_bytes(data_end_);
    const std::int64_t position = archive_filter_bytes(tar_.get(), 0);
    if (result == ARCHIVE_EOF) {
        // libarchive takes input that ends between two entries for a whole archive.
        if (position == archive_read_header_position(tar_.get())) {
            throw Error("the archive has no end mark, so it may have been cut short");
        }
        verify_rest();
        return nullptr;
    }
    // A name that is not text in our locale comes with a warning, and as the bytes we want.
    const char* message = result == ARCHIVE_WARN ? archive_error_string(tar_.get()) : nullptr;
    if (message == nullptr ||
        std::string_view(message).find("can't be converted") == std::string_view::npos) {
        check(result);
    }
    require_real_bytes(position);
    data_end_ = 0;
    // A sparse entry stores less than its size. No builder that omits the padding writes one.
    if (archive_entry_sparse_count(entry) == 0) {
        data_end_ = position + std::min(archive_entry_size(entry), INT64_MAX - position);
    }
    return entry;
}

bool TarReader::entry_is_pax() const {
    return archive_format(tar_.get()) == ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE;
}

std::optional<TarReader::Block> TarReader::next_block() {
    const void* bytes = nullptr;
    size_t count = 0;
    la_int64_t offset = 0;
    const int result = archive_read_data_block(tar_.get(), &bytes, &count, &offset);
    if (result == ARCHIVE_EOF) {
        if (data_end_ == 0) require_real_bytes(archive_filter_bytes(tar_.get(), 0));
        return std::nullopt;
    }
    check(result);
    return Block{{static_cast<const char*>(bytes), count}, offset};
}

// The checksums come last, after the end mark at which libarchive stops.
void TarReader::verify_rest() {
    while (!pull().empty()) {
    }
    const Checksum::Verdict verdict = checksum_.verify();
    if (verdict == Checksum::Verdict::wrong)
        throw Error("the archive is damaged: its checksum is wrong");
    if (verdict == Checksum::Verdict::absent && header_) {
        throw Error("the archive is damaged or was cut short: its checksum is missing");
    }
}

}  // namespace stockade::snapshot
