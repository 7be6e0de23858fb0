#include "oci/lifecycle/create.hpp"

#include "oci/checkpoint/externals.hpp"
#include "oci/lifecycle/delete.hpp"
#include "runtime/jail/foreground.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

void fill_folder(const Prepared& prepared, const Container& container) {
    const Folder& folder = container.folder();
    sys::create_file(folder.fd(), file::config, prepared.config_text);
    save_operator_file(container, prepared.operator_file);
    if (!prepared.plan.root->mount_point.empty()) {
        sys::make_directory(folder.fd(), file::mount_point, 0700);
    }
    container.save();
    // The next save replaces the file, and leaves this content under the second name.
    sys::check(::linkat(folder.fd().get(), file::state, folder.fd().get(), file::spare_state, 0),
               "make '{}'", file::spare_state);
}

}  // namespace

Created create(const Settings& settings, const CreateRequest& request,
               jail::Foreground* foreground) {
    Prepared prepared = prepare(settings, request);
    if (foreground != nullptr) {
        // A signal that ended us from here on would leave the container behind.
        foreground->block_signals();
        if (prepared.plan.program && !prepared.plan.program->terminal) foreground->offer_pipes();
    }
    prepared.record.streams = name_streams();
    Container container(Folder::claim(settings.root, request.id), prepared.record);
    Undo release_id([&] { container.folder().remove(); });
    fill_folder(prepared, container);
    release_id.commit();

    Undo discard([&] { destroy(container); });
    for (const auto& setup : prepared.setups) setup->acquire(container, prepared);
    for (const auto& setup : prepared.setups) setup->before_fork(container, prepared);
    Fd terminal = executor_of(container.record()).create(settings, request, prepared, container);
    discard.commit();
    return {std::move(container), std::move(terminal),
            !prepared.spec.hooks.start_container.empty()};
}

}  // namespace stockade::oci
