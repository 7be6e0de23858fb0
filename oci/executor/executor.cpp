#include "oci/executor/executor.hpp"

#include "oci/executor/native/native.hpp"

namespace stockade::oci {

const Executor& executor_of(const Record& /*record*/) {
    return native::executor;
}

}  // namespace stockade::oci
