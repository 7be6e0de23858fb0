#include <boost/test/unit_test.hpp>
#include <random>

#include "runtime/snapshot/archiver/layers.hpp"
#include "runtime/snapshot/draft.hpp"
#include "runtime/snapshot/quota.hpp"
#include "runtime/sys/file.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::snapshot;

namespace {

std::string noise(size_t size, unsigned seed) {
    std::mt19937 random(seed);
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>('a' + random() % 16);
    return bytes;
}

std::string content_of(FdRef file) {
    ::lseek(file.get(), 0, SEEK_SET);
    return sys::read_all(file, "test");
}

std::string compress(std::string_view bytes, Compression compression, size_t piece) {
    const Fd file = sys::make_memory_file("test", "");
    Compressor compressor(file, compression);
    for (size_t at = 0; at < bytes.size(); at += piece) compressor.write(bytes.substr(at, piece));
    compressor.finish();
    return content_of(file);
}

std::string decompress(std::string_view bytes) {
    const Fd file = sys::make_memory_file("test", bytes);
    Decompressor decompressor(file);
    std::string all;
    for (std::string_view part; !(part = decompressor.read()).empty();) all += part;
    return all;
}

// A snapshot without a name, of about 100 KiB.
Chain add_snapshot(const Store& store) {
    Draft draft(store, "");
    sys::make_directory(draft.folder(), "fs", 0700);
    sys::create_file(draft.folder(), "fs/file", noise(100'000, 1));
    draft.charge_for("fs");
    return store.chain(draft.publish({}));
}

}  // namespace

BOOST_AUTO_TEST_CASE(compression_round_trips_and_does_not_depend_on_the_pieces) {
    for (const Compression compression :
         {Compression::none, Compression::gzip, Compression::zstd}) {
        for (const size_t size : {0, 1, 128 << 10, 300'000}) {
            const std::string bytes = noise(size, 1);
            const std::string packed = compress(bytes, compression, 777);
            BOOST_CHECK(packed == compress(bytes, compression, 1 << 20));
            BOOST_CHECK(decompress(packed) == bytes);
        }
    }
}

BOOST_AUTO_TEST_CASE(no_flipped_bit_or_cut_gives_other_bytes) {
    const std::string bytes = noise(200, 2);
    for (const Compression compression : {Compression::gzip, Compression::zstd}) {
        const std::string packed = compress(bytes, compression, 200);
        // Without its magic number, the input counts as a plain tar.
        for (size_t at = 4; at < packed.size(); ++at) {
            BOOST_CHECK_THROW(decompress(packed.substr(0, at)), Error);
            std::string damaged = packed;
            damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 8));
            try {
                BOOST_CHECK(decompress(damaged) == bytes);
            } catch (const Error& error) {
                BOOST_CHECK(std::string_view(error.what()).find("archive") !=
                            std::string_view::npos);
            }
        }
    }
}

BOOST_AUTO_TEST_CASE(a_checksum_is_verified_however_the_stream_is_cut) {
    const std::string bytes = noise(3000, 3);
    Checksum written;
    written.add(bytes);
    const auto verify = [](std::string_view stream, size_t piece) {
        Checksum read;
        for (size_t at = 0; at < stream.size(); at += piece) read.add(stream.substr(at, piece));
        return read.verify();
    };
    for (const size_t piece : {1, 511, 512, 513, 9999}) {
        BOOST_CHECK(verify(bytes + written.trailer(), piece) == Checksum::Verdict::right);
        BOOST_CHECK(verify("x" + bytes + written.trailer(), piece) == Checksum::Verdict::wrong);
        BOOST_CHECK(verify(bytes, piece) == Checksum::Verdict::absent);
    }
}

BOOST_AUTO_TEST_CASE(a_manifest_is_read_from_its_pax_record) {
    for (size_t length = 40; length < 60; ++length) {
        const ExportHeader header{std::string(length, 'i'), {"/a=b", "/w\n"}};
        const std::string text = pax_record("comment", header.comment()) + "9 cut";
        const std::vector<PaxRecord> records = split_pax_records(text);
        BOOST_REQUIRE_EQUAL(records.size(), 1U);
        BOOST_CHECK_EQUAL(ExportHeader::from_comment(records[0].value).value().comment(),
                          header.comment());
    }
    BOOST_CHECK(!ExportHeader::from_comment("made by git"));
    for (const char* bad :
         {R"(stockade {"version": 2})", R"(stockade {"version": 1, "volumes": ["/.."]})",
          R"(stockade {"version": 1, "volumes": ["/b", "/a"]})"}) {
        BOOST_CHECK_THROW(ExportHeader::from_comment(bad), Error);
    }
}

BOOST_AUTO_TEST_CASE(the_cache_is_evicted_by_last_use_and_only_for_room) {
    const test::TempDir temp;
    const Store store({.path = temp.path() + "/store", .max_bytes = 350'000});
    long seconds = 0;
    for (const char* key : {"in-use", "used-again", "oldest"}) {
        store.cache(key, add_snapshot(store).layers[0].id);
        const timespec times[] = {{++seconds, 0}, {seconds, 0}};
        ::utimensat(store.folder().get(), (std::string("cache/") + key).c_str(), times,
                    AT_SYMLINK_NOFOLLOW);
    }
    store.add_name("named", store.cache_entries().at(0).id);
    BOOST_CHECK(store.find_cached("used-again"));
    BOOST_CHECK_EQUAL(discard_unused(store).layers, 0U);

    const Chain newest = add_snapshot(store);
    BOOST_CHECK(store.find_cached("in-use") && store.find_cached("used-again"));
    BOOST_CHECK(!store.find_cached("oldest"));
    BOOST_CHECK_LE(stored_bytes(store), 350'000U);
    BOOST_CHECK_EQUAL(collect(store).layers, 1U);
    BOOST_CHECK(store.find_cached("in-use") && !store.find_cached("used-again"));
}
