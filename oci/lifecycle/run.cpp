#include "oci/lifecycle/run.hpp"

#include <sys/prctl.h>

#include "oci/lifecycle/create.hpp"
#include "oci/lifecycle/delete.hpp"
#include "oci/lifecycle/start.hpp"
#include "runtime/jail/foreground.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {

int run(const Settings& settings, const RunRequest& request) {
    const bool detach = request.create.handover.detach;
    if (!detach && request.subreaper) {
        sys::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
    }
    jail::Foreground foreground;
    Created created = create(settings, request.create, detach ? nullptr : &foreground);
    Container& container = created.container;
    Undo discard([&] { destroy_if_present(container); });
    const auto readiness = listen_for_readiness(container);
    const auto launch = [&] {
        // Restored processes are running already.
        if (request.create.restore != nullptr) return container.folder().unlock();
        start(container, /*watches_interrupts=*/!detach && created.has_start_hooks);
    };
    if (detach) {
        launch();
        if (readiness) await_readiness(container, *readiness);
        discard.commit();
        return 0;
    }

    foreground.attach(std::move(created.terminal));
    launch();
    log::flush_warnings();
    const int status = foreground.await(container.record().init.pid,
                                        readiness ? readiness->socket() : FdRef(), [&] {
                                            log::attempt([&] { readiness->relay(::getpid()); });
                                            return readiness->socket();
                                        });
    if (request.keep) discard.commit();
    return sys::exit_code(status);
}

}  // namespace stockade::oci
