#include "oci/executor/executor.hpp"

#include "oci/executor/native/native.hpp"
#include "oci/executor/vm/vm.hpp"

namespace stockade::oci {

const Executor& executor_of(const Record& record) {
    return record.in_vm ? in_vm::executor : native::executor;
}

}  // namespace stockade::oci
