#include "oci/extensions/snapshot/jail_volumes.hpp"

#include "oci/extensions/policies.hpp"
#include "oci/extensions/snapshot/mounts.hpp"
#include "oci/extensions/snapshot/use.hpp"
#include "runtime/library/config.hpp"
#include "runtime/registry/settings.hpp"
#include "runtime/snapshot/archiver_request.hpp"
#include "runtime/snapshot/save.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

constexpr const char* flag = "--snapshot";

class JailVolumes final : public library::JailSetup {
public:
    JailVolumes(snapshot::Policy policy, const policy::OperatorConfig& config)
        : policy_(std::move(policy)),
          store_(snapshot::own_store(config, "")),
          registries_(registry::Settings::read(config)) {
        require_free_name(store_, policy_.save_on_exit);
    }

    ~JailVolumes() override {
        log::attempt([&] {
            discard();
            snapshot::collect_briefly(store_);
        });
    }

    void adjust(jail::Plan& plan) override {
        discard();
        if (!plan.root) throw Error("{} needs the jail's own mount namespace", flag);
        in_context(flag, [&] { attach(plan); });
    }

    void on_started() override { has_run_ = true; }

    void on_exit(int /*exit_code*/) override {
        if (!has_run_ || policy_.save_on_exit.empty()) return;
        const snapshot::IdleWork writes = std::exchange(writes_, {}).value();
        try {
            snapshot::Draft draft(store_, policy_.save_on_exit, snapshot::Effort::brief);
            snapshot::save_idle(store_, writes.work, draft);
        } catch (const Error& error) {
            // Unlike in a job, a name that was taken meanwhile does not discard a person's work.
            snapshot::keep_work(store_, writes.work);
            throw Error(
                "save-on-exit: {}; the writes are kept for 'stockade snapshot save {} NAME'",
                error.what(), writes.work.container_id());
        }
        log::attempt([&] { snapshot::discard_work(store_, writes.work.key); });
    }

private:
    void attach(jail::Plan& plan) {
        const jail::Namespaces& namespaces = plan.namespaces;
        // A jail has no state folder. The lock on its writes keeps gc away from them instead.
        const std::string state_dir = store_.path_of("jail-" + sys::random_hex(4));
        const bool is_ephemeral = policy_.save_on_exit.empty();
        snapshot::Work work{.key = snapshot::Work::key_for(state_dir, ""),
                            .state_dir = state_dir,
                            .anchor = snapshot::Anchor::at(store_.options().path),
                            .from = policy_.from,
                            .owners = snapshot::Owners::of_container(namespaces.maps.uids.empty()
                                                                         ? namespaces.last_maps
                                                                         : namespaces.maps),
                            .ephemeral = is_ephemeral,
                            .volumes = volumes_of(policy_),
                            .provisional = !is_ephemeral};
        snapshot::Chain pulled;
        if (registry::is_reference(work.from)) {
            pulled = snapshot::pull_to_cache(store_, work.from, work.owners, registries_.access);
            work.parent = pulled.layers[0].id;
        }
        const snapshot::Store::Lock lock(store_);
        const snapshot::Attached attached =
            snapshot::attach(store_, work, {}, source_finder(*plan.root));
        writes_ = snapshot::lock_idle(store_, work.key);
        if (attached.volumes.empty())
            throw Error("name a bind to make copy-on-write, as in 'volume=/work'");
        add_volume_overlays(*plan.root, attached, "", is_ephemeral);
    }

    void discard() {
        if (const auto writes = std::exchange(writes_, {}))
            snapshot::discard_work(store_, writes->work.key);
    }

    snapshot::Policy policy_;
    snapshot::Store store_;
    registry::Settings registries_;
    std::optional<snapshot::IdleWork> writes_;
    bool has_run_ = false;
};

}  // namespace

std::unique_ptr<library::JailSetup> plan_jail_volumes(const Settings& settings,
                                                      const std::string& words,
                                                      JailConfig& config) {
    if (library::is_switched_off(config))
        throw Error("{} needs a jail, and that is switched off", flag);
    const policy::OperatorConfig operator_config = current_config(settings);
    policy::Written written = policy::expand_profiles(policy::read_policy(flag, words),
                                                      snapshot::policy_key, operator_config);
    // A project is shown at its own path, so "volume=." can name it.
    for (std::string& word : written.words) {
        const auto path = policy::after(word, "volume=");
        if (!path || path->empty() || path->starts_with('/')) continue;
        word = "volume=" + sys::clean_path(sys::join_path(sys::real_path("."), *path));
    }
    snapshot::Policy wanted = snapshot::read_policy(written);
    return in_context(
        flag, [&] { return std::make_unique<JailVolumes>(std::move(wanted), operator_config); });
}

}  // namespace stockade::oci
