// A snapshot's files belong to the container's users and have the modes that it gave them, so even
// the store's owner needs privilege to read or remove them.
#pragma once

#include <functional>
#include <string>

namespace stockade::snapshot {

// Runs `work` with that privilege, and returns its result. Root runs it directly. An ordinary user
// runs it in a child, in a user namespace where their own and subordinate ids keep their numbers.
std::string ask_with_file_access(const std::function<std::string()>& work);
void with_file_access(const std::function<void()>& work);

}  // namespace stockade::snapshot
