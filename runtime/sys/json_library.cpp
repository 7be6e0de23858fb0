// The one copy of Boost.JSON's implementation. Debian's archive of it is a single section, of
// which the linker could drop nothing.
#include <boost/json/src.hpp>
