#include "oci/version.hpp"

namespace stockade::oci {

std::string_view version() {
    return STOCKADE_VERSION;
}

std::string_view commit() {
    return STOCKADE_COMMIT;
}

}  // namespace stockade::oci
