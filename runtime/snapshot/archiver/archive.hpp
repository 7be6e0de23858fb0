// Trees of changes as OCI layers: tar archives in which ".wh." entries stand for deletions.
#pragma once

#include "runtime/snapshot/archiver/tar_writer.hpp"
#include "runtime/snapshot/budget.hpp"
#include "runtime/snapshot/owners.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

inline constexpr std::string_view whiteout_prefix = ".wh.";
inline constexpr std::string_view opaque_entry = ".wh..wh..opq";

struct ArchiveContent {
    ExportHeader header;
    std::vector<std::string> baselines;  // One for each of the header's volumes.
    Trees trees;
    // If it has any, only what leads from these to `trees` is written.
    Trees since;
    // Whether `trees` is a later state of the writes that `since` was saved from. Only then is a
    // file that `trees` lacks known to be deleted, rather than as in the image.
    bool continues = false;
};

void write_archive(const ArchiveContent& content, const IdTranslator& ids,
                   const ArchiveOutput& output);

struct Unpacked {
    ExportHeader header;  // Its volumes include the parent's.
    bool has_implied = false;
};

// Unpacks an untrusted archive into the folder of a new snapshot layer, whose ancestors have
// the changes `parent`.
Unpacked read_archive(FdRef input, const IdTranslator& ids, FdRef folder, Budget& budget,
                      const Trees& parent = {}, bool shows_progress = false);

}  // namespace stockade::snapshot
