// Snapshots as OCI layers: tar archives in which ".wh." entries stand for deletions.
#pragma once

#include "runtime/snapshot/owners.hpp"
#include "runtime/snapshot/progress.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

inline constexpr std::string_view whiteout_prefix = ".wh.";
inline constexpr std::string_view opaque_entry = ".wh..wh..opq";

enum class Compression { none, gzip, zstd };

void write_archive(const Node& root, const IdTranslator& ids, FdRef output,
                   Compression compression);

// Unpacks an untrusted archive, of any of those compressions, as the new layer "fs" in `folder`.
void read_archive(FdRef input, const IdTranslator& ids, FdRef folder, Budget& budget);

}  // namespace stockade::snapshot
