#include "runtime/snapshot/archiver/tar_writer.hpp"

#include <archive_entry.h>

#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

constexpr size_t tar_block = 512;
constexpr size_t size_offset = 124;
constexpr size_t size_digits = 11;
constexpr size_t checksum_offset = 148;
constexpr size_t checksum_width = 8;

// A record starts with its own length, those digits included.
std::string pax_record(std::string_view key, std::string_view value) {
    const std::string rest = fmt::format(" {}={}\n", key, value);
    size_t length = rest.size();
    while (length != rest.size() + std::to_string(length).size()) ++length;
    return std::to_string(length) + rest;
}

// GNU tar warns of each of these, and no reader needs them: all take a name that is not UTF-8 as
// bytes, and an attribute has a SCHILY record too, which is exact unless its name needs escapes.
bool is_needless(std::string_view key) {
    return key == "hdrcharset" ||
           (key.starts_with("LIBARCHIVE.xattr.") && key.find('%') == std::string_view::npos);
}

std::string needed_records(std::string_view records) {
    std::string kept;
    while (!records.empty()) {
        const size_t key = records.find(' ') + 1;
        const auto record =
            records.substr(0, text::to_integer<size_t>(records.substr(0, key - 1)).value());
        if (!is_needless(record.substr(key, record.find('=') - key))) kept += record;
        records.remove_prefix(record.size());
    }
    return kept;
}

// `header` is the entry's ustar block, after a pax block and its records if it needs any.
std::string adjust_header(const std::string& header, archive_entry* entry) {
    if (header.size() == tar_block) return header;
    std::string block = header.substr(0, tar_block);
    const auto size = text::to_integer<size_t>(block.substr(size_offset, size_digits), 8);
    std::string records = needed_records(std::string_view(header).substr(tar_block, size.value()));
    // libarchive 3.6 cuts the name of a sparse file to what ustar holds. A later record overrides.
    if (archive_entry_sparse_count(entry) > 0) {
        records += pax_record("GNU.sparse.name", archive_entry_pathname(entry));
    }
    block.replace(size_offset, size_digits, fmt::format("{:011o}", records.size()));
    block.replace(checksum_offset, checksum_width, checksum_width, ' ');
    unsigned sum = 0;
    for (const char byte : block) sum += static_cast<unsigned char>(byte);
    block.replace(checksum_offset, checksum_width - 1, fmt::format("{:06o}", sum) + '\0');
    records.resize((records.size() + tar_block - 1) / tar_block * tar_block);
    return block + records + header.substr(header.size() - tar_block);
}

}  // namespace

TarWriter::TarWriter(FdRef output, Compression compression) {
    check(archive_write_set_format_raw(file_.get()));
    if (compression == Compression::gzip) {
        check(archive_write_add_filter_gzip(file_.get()));
        check(archive_write_set_filter_option(file_.get(), "gzip", "timestamp", nullptr));
    }
    if (compression == Compression::zstd) check(archive_write_add_filter_zstd(file_.get()));
    check(archive_write_set_bytes_per_block(file_.get(), 64 << 10));
    check(archive_write_set_bytes_in_last_block(file_.get(), 1));
    check(archive_write_open_fd(file_.get(), output.get()));
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> stream(archive_entry_new(),
                                                                               archive_entry_free);
    archive_entry_set_filetype(stream.get(), AE_IFREG);
    check(archive_write_header(file_.get(), stream.get()));

    check(archive_write_set_format_pax(tar_.get()));
    // File names are bytes, not text in the locale's encoding.
    check(archive_write_set_format_option(tar_.get(), "pax", "hdrcharset", "BINARY"));
    check(archive_write_set_bytes_per_block(tar_.get(), 0));
    check(archive_write_open(tar_.get(), this, nullptr, forward, nullptr));
}

// libarchive writes the end mark when an archive is freed, which would hide that it is incomplete.
TarWriter::~TarWriter() {
    archive_write_fail(tar_.get());
    archive_write_fail(file_.get());
}

la_ssize_t TarWriter::forward(archive*, void* self, const void* bytes, size_t size) {
    auto& writer = *static_cast<TarWriter*>(self);
    if (!writer.pending_header_) return archive_write_data(writer.file_.get(), bytes, size);
    writer.pending_header_->append(static_cast<const char*>(bytes), size);
    return static_cast<la_ssize_t>(size);
}

void TarWriter::check(la_ssize_t result) const {
    if (result >= 0) return;
    for (archive* stage : {file_.get(), tar_.get()}) {
        const int number = archive_errno(stage);
        if (number > 0 && number != EILSEQ) throw SysError(number, "write the archive");
        if (const char* message = archive_error_string(stage)) {
            throw Error("write the archive: {}", message);
        }
    }
    throw Error("write the archive: libarchive gave no cause");
}

void TarWriter::begin(archive_entry* entry) {
    check(archive_write_finish_entry(tar_.get()));
    pending_header_.emplace();
    check(archive_write_header(tar_.get(), entry));
    const std::string header = adjust_header(*pending_header_, entry);
    pending_header_.reset();
    check(archive_write_data(file_.get(), header.data(), header.size()));
}

size_t TarWriter::write(std::string_view data) {
    const la_ssize_t taken = archive_write_data(tar_.get(), data.data(), data.size());
    check(taken);
    return taken;
}

void TarWriter::close() {
    check(archive_write_close(tar_.get()));
    check(archive_write_close(file_.get()));
}

}  // namespace stockade::snapshot
