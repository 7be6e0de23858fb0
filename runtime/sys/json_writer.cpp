#include "runtime/sys/json_writer.hpp"

#include <yajl/yajl_gen.h>

#include "runtime/sys/error.hpp"

namespace stockade::json {
namespace {

void expect_ok(yajl_gen_status status) {
    if (status != yajl_gen_status_ok) throw Error("write JSON: yajl status {}", int{status});
}

}  // namespace

Writer::Writer(Style style) : generator_(yajl_gen_alloc(nullptr)) {
    if (generator_ == nullptr) throw std::bad_alloc();
    if (style == Style::indented) {
        yajl_gen_config(generator_, yajl_gen_beautify, 1);
        yajl_gen_config(generator_, yajl_gen_indent_string, "  ");
    }
}

Writer::~Writer() {
    yajl_gen_free(generator_);
}

Writer& Writer::null() {
    expect_ok(yajl_gen_null(generator_));
    return *this;
}

Writer& Writer::value(std::string_view text) {
    const char* bytes = text.empty() ? "" : text.data();
    expect_ok(
        yajl_gen_string(generator_, reinterpret_cast<const unsigned char*>(bytes), text.size()));
    return *this;
}

Writer& Writer::value(bool flag) {
    expect_ok(yajl_gen_bool(generator_, flag ? 1 : 0));
    return *this;
}

// yajl would print a double with twenty digits.
Writer& Writer::value(double number) {
    return digits(fmt::format("{}", number));
}

Writer& Writer::digits(std::string_view number) {
    expect_ok(yajl_gen_number(generator_, number.data(), number.size()));
    return *this;
}

Writer& Writer::mark(char bracket) {
    if (bracket == '{') expect_ok(yajl_gen_map_open(generator_));
    if (bracket == '}') expect_ok(yajl_gen_map_close(generator_));
    if (bracket == '[') expect_ok(yajl_gen_array_open(generator_));
    if (bracket == ']') expect_ok(yajl_gen_array_close(generator_));
    return *this;
}

std::string Writer::text() const {
    const unsigned char* bytes = nullptr;
    size_t size = 0;
    expect_ok(yajl_gen_get_buf(generator_, &bytes, &size));
    if (size > 0 && bytes[size - 1] == '\n') --size;
    return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace stockade::json
