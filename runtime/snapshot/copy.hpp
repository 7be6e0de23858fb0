#pragma once

#include "runtime/snapshot/budget.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

// Writes the tree as `name` in `folder`, with reflinks where the filesystem has them.
void copy_tree(const Node& root, FdRef folder, Budget& budget, const std::string& name = "fs");

// Copies a regular file's data and holes into the empty file `to`.
void copy_content(const Node& file, FdRef to);

// Charges for a file's entry, its attributes, and its first block of data.
void charge_entry(Budget& budget, const Attributes& attributes);

}  // namespace stockade::snapshot
