#pragma once

#include "runtime/snapshot/progress.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

// Writes the tree as "fs" in `folder`, with reflinks where the filesystem has them.
void copy_tree(const Node& root, FdRef folder, Budget& budget);

// Charges for a file's entry, its attributes, and its first block of data.
void charge_entry(Budget& budget, const Attributes& attributes);

}  // namespace stockade::snapshot
