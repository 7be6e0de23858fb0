// Reading the log, drafting a policy from it, and what the container is told to trust.
#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <cstdio>
#include <random>

#include "runtime/egress/log_reader.hpp"
#include "runtime/egress/suggest.hpp"
#include "runtime/egress/trust.hpp"
#include "runtime/policy/log_files.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/temp_dir.hpp"

namespace stockade::egress {
namespace {

Event request(std::string method, const std::string& path, int status = 200) {
    return {.kind = "http",
            .name = "a.test",
            .port = 443,
            .method = std::move(method),
            .path = path,
            .status = status};
}

// As `suggest` does it, through the log's own encoding.
std::string draft_of(const std::vector<Event>& events) {
    Draft draft;
    for (const Event& event : events) draft.add(Event::decode(event.encode(), "log"));
    return text::join(draft.words(), " ");
}

BOOST_AUTO_TEST_CASE(a_draft_has_the_narrowest_words) {
    const auto connection = [](const char* name, const char* address, const char* kind = "tls") {
        return Event{.kind = kind, .name = name, .address = Address::parse(address), .port = 443};
    };
    Event judged = connection("a.test", "10.1.2.3");
    judged.by_request = true;
    Event through_proxy = connection("a.test", "");
    through_proxy.via = "proxy.test:3128";
    Event denied = connection("a.test", "203.0.113.1");
    denied.decision.verdict = Verdict::deny;
    const std::pair<std::vector<Event>, std::string> cases[] = {
        {{connection("a.test", "203.0.113.1", "tcp")}, "tcp:a.test:443"},
        {{connection("a.test", "10.1.2.3")}, "a.test:443 private:10.1.2.0/24"},
        {{connection("", "10.1.2.3")}, "10.1.2.3:443"},
        {{through_proxy}, "a.test:443"},
        {{denied, connection("unresolved.test", ""), {.kind = "secret", .secrets = {"s"}}}, ""},
        {{judged, request("HEAD", "/x")}, "private:10.1.2.0/24 read:a.test/x"},
        {{connection("a.test", "203.0.113.1"), request("GET", "/x")}, "a.test:443"},
        {{request("GET", "/socket", 101)}, "GET:a.test/socket"},
        {{request("POST", "/*,b.test")}, "POST:a.test/%2A%2Cb.test"},
        {{request("GET", "/blob/" + std::string(600, 'x'))}, "read:a.test/blob/*"},
    };
    for (const auto& [events, words] : cases) BOOST_TEST(draft_of(events) == words);
}

BOOST_AUTO_TEST_CASE(a_draft_allows_the_requests_that_it_was_made_from) {
    constexpr const char* methods[] = {"GET", "HEAD", "POST"};
    constexpr const char* segments[] = {"a", "b",     "c", "d",   "e",   "f",  "g",
                                        "",  "x%2Fy", "*", "p;q", "%41", "m,n"};
    std::mt19937 random(1);
    for (int round = 0; round < 40; ++round) {
        std::vector<Event> events(1 + random() % 40);
        for (Event& event : events) {
            std::string path;
            for (auto depth = 1 + random() % 3; depth > 0; --depth) {
                path.append("/").append(segments[random() % std::size(segments)]);
            }
            event = request(methods[random() % std::size(methods)], path);
        }
        const std::string words = draft_of(events);
        const Policies policies{.own = Policy::parse(policy::read_policy("draft", words))};
        for (const Event& event : events) {
            Request again{event.name, event.port, {event.method}, RequestPath::parse(event.path)};
            BOOST_TEST(policies.judge_request(again).passes(), event.path + " under " + words);
            again.methods = {"DELETE"};
            BOOST_TEST(!policies.judge_request(again).passes());
        }
    }
}

BOOST_AUTO_TEST_CASE(a_reader_sees_each_line_once_however_the_log_rotates) {
    std::mt19937 random(1);
    const test::TempDir folder;
    const std::string path = policy::log_path(folder.path(), "id", policy::LogKind::egress);
    LogReader reader(path);
    std::uint64_t written = 0;
    std::uint64_t seen = 0;
    const auto append = [&] {
        const Fd file = sys::open_at(FdRef::cwd(), path, O_WRONLY | O_CREAT | O_APPEND, 0600);
        for (auto count = random() % 200; count > 0; --count, ++written) {
            const Event event{.time = fmt::format("{:030}", written), .port = 1, .sent = written};
            sys::write_all(file, event.encode(), path);
        }
    };
    for (int round = 0; round < 60; ++round) {
        append();
        if (const auto way = random() % 3; way == 1) {
            BOOST_REQUIRE(std::rename(path.c_str(), policy::older_log_path(path).c_str()) == 0);
        } else if (way == 2) {
            // The first release's proxy copies the file and empties it.
            sys::replace_file(FdRef::cwd(), policy::older_log_path(path),
                              sys::read_file(FdRef::cwd(), path));
            BOOST_REQUIRE(::truncate(path.c_str(), 0) == 0);
        }
        append();
        for (; const Event* event = reader.peek(); reader.pop()) {
            BOOST_REQUIRE_EQUAL(event->sent, seen++);
            if (random() % 50 == 0) reader.shrink();
        }
        BOOST_REQUIRE_EQUAL(seen, written);
    }
}

BOOST_AUTO_TEST_CASE(only_certificates_are_taken_from_a_file) {
    const std::string one = "-----BEGIN CERTIFICATE-----\nAA\n-----END CERTIFICATE-----\n";
    const std::string key = "-----BEGIN PRIVATE KEY-----\nKK\n-----END PRIVATE KEY-----\n";
    const std::pair<std::string, std::string> cases[] = {
        {"# comment\n" + one + key + one, one + one},
        {"\xef\xbb\xbf-----BEGIN CERTIFICATE-----\r\nAA\r\n-----END CERTIFICATE-----", one},
        {"-----BEGIN CERTIFICATE-----\n" + key + "-----END CERTIFICATE-----\n", ""},
        {"-----BEGIN CERTIFICATE-----\ncut short\n" + one, one},
    };
    for (const auto& [content, certificates] : cases) {
        BOOST_TEST(certificates_in(content) == certificates);
    }
}

}  // namespace
}  // namespace stockade::egress
