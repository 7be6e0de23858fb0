#include "runtime/egress/proxy/authority.hpp"

#include <openssl/pem.h>
#include <openssl/rand.h>

#include "runtime/sys/file.hpp"

namespace stockade::egress {
namespace {

using openssl::check;
using openssl::own;
using openssl::Owned;

constexpr long day = 24L * 60 * 60;
constexpr size_t max_issued = 256;
constexpr unsigned char http1_only[] = "\x08http/1.1";

Owned<EVP_PKEY> make_key() {
    return own(::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
}

struct Extension {
    int id;
    std::string value;
};

// Without an `issuer`, the certificate signs itself. `title` has spaces, so that no client takes
// it for a host name.
Owned<X509> make_certificate(const std::string& title, EVP_PKEY* key, X509* issuer,
                             EVP_PKEY* issuer_key, std::initializer_list<Extension> extensions) {
    constexpr std::string_view step = "make a certificate";
    auto certificate = own(::X509_new());
    X509* made = certificate.get();
    if (issuer == nullptr) issuer = made;
    std::uint64_t serial = 0;
    check(::RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof serial), step);
    check(::X509_set_version(made, X509_VERSION_3), step);
    check(::ASN1_INTEGER_set_uint64(::X509_get_serialNumber(made), serial | 1), step);
    // The key exists only while the monitor runs, so a short life would only break long-running
    // containers.
    ::X509_gmtime_adj(::X509_getm_notBefore(made), -day);
    ::X509_gmtime_adj(::X509_getm_notAfter(made), 3650 * day);
    check(::X509_NAME_add_entry_by_txt(::X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                       reinterpret_cast<const unsigned char*>(title.c_str()), -1,
                                       -1, 0),
          step);
    check(::X509_set_issuer_name(made, ::X509_get_subject_name(issuer)), step);
    check(::X509_set_pubkey(made, key), step);
    X509V3_CTX context{};
    ::X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
    for (const auto& [id, value] : extensions) {
        const auto extension = own(::X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
        check(::X509_add_ext(made, extension.get(), -1), step);
    }
    check(::X509_sign(made, issuer_key, ::EVP_sha256()), step);
    return certificate;
}

std::string name_constraints(const CertifiedHosts& hosts) {
    std::string value = "critical,excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::";
    if (hosts.all) return value;
    for (const std::string& domain : hosts.domains) value += ",permitted;DNS:" + domain;
    return value;
}

int choose_http1(SSL* /*session*/, const unsigned char** chosen, unsigned char* size,
                 const unsigned char* offered, unsigned offered_size, void* /*unused*/) {
    const int outcome =
        ::SSL_select_next_proto(const_cast<unsigned char**>(chosen), size, http1_only,
                                sizeof http1_only - 1, offered, offered_size);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

Owned<SSL_CTX> make_context(const SSL_METHOD* method) {
    auto context = own(::SSL_CTX_new(method));
    check(SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION), "set up TLS");
    ::SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    ::SSL_CTX_set_num_tickets(context.get(), 0);
    SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
    return context;
}

Owned<SSL_CTX> make_client_context(const std::string& trusted) {
    auto context = make_context(::TLS_client_method());
    const auto bundle = own(::BIO_new_mem_buf(trusted.data(), static_cast<int>(trusted.size())));
    while (const Owned<X509> root{::PEM_read_bio_X509(bundle.get(), nullptr, nullptr, nullptr)}) {
        ::X509_STORE_add_cert(::SSL_CTX_get_cert_store(context.get()), root.get());
    }
    ::ERR_clear_error();
    ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
    ::SSL_CTX_set_alpn_protos(context.get(), http1_only, sizeof http1_only - 1);
    return context;
}

}  // namespace

Authority::Authority(const CertifiedHosts& hosts) {
    if (hosts.empty()) return;
    key_ = make_key();
    certificate_ = make_certificate("Stockade egress authority " + sys::random_hex(8), key_.get(),
                                    nullptr, key_.get(),
                                    {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                     {NID_key_usage, "critical,keyCertSign"},
                                     {NID_subject_key_identifier, "hash"},
                                     {NID_name_constraints, name_constraints(hosts)}});
}

std::string Authority::certificate() const {
    if (!certificate_) return {};
    const auto pem = own(::BIO_new(::BIO_s_mem()));
    check(::PEM_write_bio_X509(pem.get(), certificate_.get()), "write a certificate");
    return openssl::drain(pem.get());
}

Owned<X509> Authority::issue(const std::string& name) const {
    return make_certificate("Stockade egress proxy", server_key_.get(), certificate_.get(),
                            key_.get(),
                            {{NID_basic_constraints, "critical,CA:FALSE"},
                             {NID_key_usage, "critical,digitalSignature"},
                             {NID_ext_key_usage, "serverAuth"},
                             {NID_authority_key_identifier, "keyid"},
                             {NID_subject_alt_name, "DNS:" + name}});
}

Owned<SSL> Authority::accept_as(const std::string& name) {
    if (!key_) throw Error("the container was created without the proxy's certificate");
    if (!server_context_) {
        server_key_ = make_key();
        server_context_ = make_context(::TLS_server_method());
        ::SSL_CTX_set_alpn_select_cb(server_context_.get(), choose_http1, nullptr);
    }
    if (issued_.size() >= max_issued) issued_.clear();
    Owned<X509>& leaf = issued_[name];
    if (!leaf) leaf = issue(name);
    auto session = own(::SSL_new(server_context_.get()));
    check(::SSL_use_certificate(session.get(), leaf.get()), "use a certificate");
    check(::SSL_use_PrivateKey(session.get(), server_key_.get()), "use a key");
    ::SSL_set_accept_state(session.get());
    return session;
}

Owned<SSL> Authority::connect_to(const std::string& name) {
    if (!client_context_) client_context_ = make_client_context(std::exchange(trusted_, {}));
    auto session = own(::SSL_new(client_context_.get()));
    check(SSL_set_tlsext_host_name(session.get(), name.c_str()), "name the server");
    check(::SSL_set1_host(session.get(), name.c_str()), "name the server");
    ::SSL_set_hostflags(session.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    ::SSL_set_connect_state(session.get());
    return session;
}

}  // namespace stockade::egress
