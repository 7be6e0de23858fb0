// The "version" member that every stored format carries.
#pragma once

#include "runtime/sys/error.hpp"
#include "runtime/sys/json_reader.hpp"

namespace stockade {

// A later release wrote the file. Unlike a damaged file, it must not be discarded.
class NewerFormat : public Error {
public:
    using Error::Error;
};

namespace json {

// Returns the version of the record `object`, from 1 to `newest`. Throws NewerFormat above that.
int read_version(const Node& object, int newest);

}  // namespace json
}  // namespace stockade
