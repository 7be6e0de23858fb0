#define BOOST_TEST_MODULE stockade
#include <boost/test/unit_test.hpp>
