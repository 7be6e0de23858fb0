#include "oci/lifecycle/policies.hpp"

#include "bundle/annotations/apply.hpp"
#include "oci/lifecycle/landlock.hpp"
#include "runtime/jail/harden.hpp"
#include "runtime/jail/landlock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {

policy::OperatorFile current_operator_file(const Settings& settings) {
    return policy::read_operator_file(settings.operator_config, settings.invoked_as);
}

void save_operator_file(const Container& container, const policy::OperatorFile& file) {
    if (file.content.empty()) return;
    sys::create_file(container.folder().fd(), file::operator_config, file.content);
}

bundle::Policies saved_policies(const Container& container) {
    const Folder& folder = container.folder();
    const policy::OperatorFile copy{
        .path = sys::join_path(folder.path(), file::operator_config),
        .content = sys::read_file_if_exists(folder.fd(), file::operator_config).value_or("")};
    return bundle::read_annotations(container.record().annotations,
                                    policy::decode_operator_config(copy));
}

void reapply_policies(jail::Plan& plan, const Container& container,
                      const bundle::Policies& policies) {
    jail::harden(plan, policies.config.floor.jail, policies.jail);
    const bool learning = bundle::is_learning(policies);
    if (policies.config.floor.landlock || (policies.landlock && !learning)) {
        for (landlock::Ruleset& ruleset : saved_rulesets(container)) {
            jail::add_ruleset(plan, std::move(ruleset));
        }
    }
    if (learning) jail::add_learning(plan, policies.landlock->origin);
}

}  // namespace stockade::oci
