#include <boost/test/unit_test.hpp>

#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;

namespace {

template <class Integer>
Integer read_n(const std::string& text) {
    return json::Document(text, "f.json").root()["n"].integer<Integer>();
}

std::string refusal(const std::string& text) {
    return test::error_of([&] { read_n<std::uint16_t>(text); });
}

}  // namespace

BOOST_AUTO_TEST_SUITE(json_input)

BOOST_AUTO_TEST_CASE(files_as_people_save_them_give_the_same_value) {
    for (const char* text : {R"({"n":1000})", "\xef\xbb\xbf{\r\n\"n\": 1000\r\n}\r\n",
                             R"({"n":1000.0})", R"({"n":1e3})", R"({"N":0.1E+4})"}) {
        BOOST_CHECK_EQUAL(read_n<int>(text), 1000);
    }
}

BOOST_AUTO_TEST_CASE(integers_keep_all_their_bits) {
    BOOST_CHECK_EQUAL(read_n<std::uint64_t>(R"({"n":18446744073709551615.0})"), UINT64_MAX);
    BOOST_CHECK_EQUAL(read_n<std::int64_t>(R"({"n":-9223372036854775808})"), INT64_MIN);
}

BOOST_AUTO_TEST_CASE(each_refusal_names_the_place_and_the_cause) {
    const std::pair<std::string, std::string> cases[] = {
        {R"({"n":"1"})", "f.json: n: expected a number, found a string"},
        {R"({"n":65536})", "f.json: n: 65536 is out of range (0 to 65535)"},
        {R"({"n":-1})", "f.json: n: -1 is out of range (0 to 65535)"},
        {R"({"n":1.5})", "f.json: n: expected a whole number, found 1.5"},
        {R"({"a":[0,{"b":1,"b":2}]})", "f.json: a[1].b: the key is repeated"},
        {R"({"n":1,"N":2})", "f.json: N: repeats the key 'n'"},
        {"{\n  \"n\": 1,\n}", "f.json: line 3, column 1: syntax error: a comma before '}'"},
        {"{\"n\"", "f.json: line 1, column 5: syntax error: the text ends too early"},
        {std::string(100, '['), "f.json: line 1, column 65: nested deeper than 64 levels"},
        {"[]", "f.json: expected an object, found an array"},
    };
    for (const auto& [text, message] : cases) BOOST_CHECK_EQUAL(refusal(text), message);
}

BOOST_AUTO_TEST_CASE(a_collecting_document_lists_problems_and_misspelt_keys) {
    const json::Document document(R"({"a":1,"b":2,"hostnmae":""})", "f", json::Encoding::utf8,
                                  true);
    for (const char* key : {"a", "b", "hostname"}) document.root()[key].string();
    const json::Findings found = document.findings();
    BOOST_CHECK_EQUAL(found.problems.size(), 2);
    BOOST_CHECK_EQUAL(text::join(found.unknown_keys, "|"),
                      "f: hostnmae: unknown key (did you mean 'hostname'?)");
}

BOOST_AUTO_TEST_CASE(any_bytes_that_we_write_are_read_back) {
    const std::string awkward = "\"\\\n\x1b\xff";
    json::Writer out;
    out.object([&] { out.field("s", awkward); });
    const json::Document document(out.text(), "f", json::Encoding::any_bytes);
    BOOST_CHECK_EQUAL(document.root()["s"].string(), awkward);
}

BOOST_AUTO_TEST_CASE(printable_text_holds_no_control_character) {
    BOOST_CHECK_EQUAL(text::printable("é\n\x1b[0m\xc2\x9b\xff"), "é\\n\\x1b[0m\\xc2\\x9b\\xff");
}

BOOST_AUTO_TEST_SUITE_END()
