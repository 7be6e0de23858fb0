#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

struct yajl_gen_t;

namespace stockade::json {

// Writes one JSON document:
//   out.object([&] { out.field("id", id); out.key("args").list(args); });
class Writer {
public:
    enum class Style { compact, indented };

    explicit Writer(Style style = Style::compact);
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    ~Writer();

    Writer& key(std::string_view name) { return value(name); }

    Writer& null();
    Writer& value(std::string_view text);
    Writer& value(const char* text) { return value(std::string_view(text)); }
    Writer& value(bool flag);
    Writer& value(double number);
    template <std::integral Integer>
    Writer& value(Integer number) {
        return digits(std::to_string(number));
    }

    template <class Value>
    Writer& field(std::string_view name, const Value& content) {
        return key(name).value(content);
    }
    // Writes nothing for an empty optional.
    template <class Value>
    Writer& field(std::string_view name, const std::optional<Value>& content) {
        return content ? field(name, *content) : *this;
    }

    template <class Body>
    Writer& object(const Body& body) {
        mark('{');
        body();
        return mark('}');
    }
    template <class Body>
    Writer& array(const Body& body) {
        mark('[');
        body();
        return mark(']');
    }
    // An array of strings or numbers.
    template <class Values>
    Writer& list(const Values& values) {
        return array([&] {
            for (const auto& each : values) value(each);
        });
    }

    // The document, without and with a final newline.
    std::string text() const;
    std::string line() const { return text() + '\n'; }

private:
    Writer& digits(std::string_view number);
    Writer& mark(char bracket);

    yajl_gen_t* generator_;
};

}  // namespace stockade::json
