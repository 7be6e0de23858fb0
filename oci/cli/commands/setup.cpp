#include "oci/cli/command.hpp"
#include "oci/reports/engines.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::cli {
namespace {

int run(const oci::Settings& /*settings*/, const Arguments& arguments) {
    sys::print(oci::engine_setup(arguments.operands()[0]));
    return 0;
}

}  // namespace

extern constexpr Command setup_command{
    .name = "setup",
    .summary = "Print an engine's configuration for this install",
    .operands = "podman|containerd|docker|buildkit|cri-o",
    .details =
        "It changes nothing. The output goes here:\n"
        "\n"
        "  podman      save as /etc/containers/containers.conf.d/stockade.conf\n"
        "  containerd  append to /etc/containerd/config.toml, and restart it\n"
        "  docker      merge into /etc/docker/daemon.json, and restart it\n"
        "  buildkit    save as /etc/systemd/system/docker.service.d/stockade.conf, and\n"
        "              restart Docker; without it 'docker build' runs runc\n"
        "  cri-o       save as /etc/crio/crio.conf.d/90-stockade.conf, and restart it\n"
        "\n"
        "The steps of an image build get no annotations. Only a floor confines them.",
    .min_operands = 1,
    .max_operands = 1,
    .run = run};

}  // namespace stockade::cli
