#include "runtime/snapshot/archiver/tar_writer.hpp"

#include "runtime/sys/error.hpp"

namespace stockade::snapshot {
namespace {

// GNU tar warns of each of these, and no reader needs them: all take a name that is not UTF-8 as
// bytes, and an attribute has a SCHILY record too, which is exact unless its name needs escapes.
bool is_needless(std::string_view key) {
    return key == "hdrcharset" ||
           (key.starts_with("LIBARCHIVE.xattr.") && key.find('%') == std::string_view::npos);
}

// Turns a copy of a header block into that of `size` bytes of pax records.
std::string pax_block(std::string block, size_t size) {
    constexpr size_t size_offset = 124;
    constexpr size_t checksum_offset = 148;
    constexpr size_t checksum_width = 8;
    constexpr size_t type_offset = 156;
    if (std::exchange(block[type_offset], 'x') != 'x') {
        constexpr size_t name_width = 100;
        std::string name = "PaxHeader/first";
        name.resize(name_width);
        block.replace(0, name_width, name);
    }
    const std::string digits = fmt::format("{:011o} ", size);
    block.replace(size_offset, digits.size(), digits);
    block.replace(checksum_offset, checksum_width, checksum_width, ' ');
    unsigned sum = 0;
    for (const char byte : block) sum += static_cast<unsigned char>(byte);
    block.replace(checksum_offset, checksum_width - 1, fmt::format("{:06o}", sum) + '\0');
    return block;
}

// `header` is the entry's ustar block, after a pax block and its records if it needs any.
// libarchive has no way to choose the records.
std::string adjust_header(const std::string& header, std::string_view comment) {
    std::string records = comment.empty() ? "" : pax_record("comment", comment);
    const std::string_view written =
        std::string_view(header).substr(tar_block, pax_records_size(header));
    for (const PaxRecord& record : split_pax_records(written)) {
        if (!is_needless(record.key)) records += record.whole;
    }
    std::string entry_block = header.substr(header.size() - tar_block);
    if (records.empty()) return entry_block;
    const std::string block = pax_block(header.substr(0, tar_block), records.size());
    records.resize((records.size() + tar_block - 1) / tar_block * tar_block);
    return block + records + entry_block;
}

}  // namespace

TarWriter::TarWriter(const ArchiveOutput& output, const ExportHeader& header)
    : compressor_(output.file, output.compression),
      observe_(output.observe_tar),
      comment_(header.comment()) {
    check(archive_write_set_format_pax(tar_.get()));
    // File names are bytes, not text in the locale's encoding.
    check(archive_write_set_format_option(tar_.get(), "pax", "hdrcharset", "BINARY"));
    check(archive_write_set_bytes_per_block(tar_.get(), 0));
    check(archive_write_open(tar_.get(), this, nullptr, forward, nullptr));
}

// libarchive writes the end mark when an archive is freed, which would hide that it is incomplete.
TarWriter::~TarWriter() {
    is_abandoned_ = true;
}

// An exception must not pass through libarchive, so check() throws it later.
la_ssize_t TarWriter::forward(archive*, void* self, const void* bytes, size_t size) {
    auto& writer = *static_cast<TarWriter*>(self);
    if (writer.is_abandoned_) return ARCHIVE_FATAL;
    try {
        const std::string_view part(static_cast<const char*>(bytes), size);
        if (writer.pending_header_) {
            writer.pending_header_->append(part);
        } else {
            writer.emit(part);
        }
        return static_cast<la_ssize_t>(size);
    } catch (...) {
        writer.failure_ = std::current_exception();
        return ARCHIVE_FATAL;
    }
}

void TarWriter::emit(std::string_view bytes) {
    checksum_.add(bytes);
    if (observe_) observe_(bytes);
    compressor_.write(bytes);
}

void TarWriter::check(la_ssize_t result) const {
    if (failure_) std::rethrow_exception(failure_);
    if (result >= 0) return;
    const char* message = archive_error_string(tar_.get());
    throw Error("write the archive: {}", message != nullptr ? message : "libarchive gave no cause");
}

void TarWriter::begin(archive_entry* entry) {
    check(archive_write_finish_entry(tar_.get()));
    pending_header_.emplace();
    check(archive_write_header(tar_.get(), entry));
    const std::string header = adjust_header(*pending_header_, std::exchange(comment_, {}));
    pending_header_.reset();
    emit(header);
}

void TarWriter::write(std::string_view data) {
    check(archive_write_data(tar_.get(), data.data(), data.size()));
}

void TarWriter::close() {
    check(archive_write_close(tar_.get()));
    emit(checksum_.trailer());
    compressor_.finish();
}

}  // namespace stockade::snapshot
