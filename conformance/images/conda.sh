#!/bin/bash
# From conda-forge, what Debian 12 lacks: Kubernetes in OUT_DIR/kubernetes, Podman 5 in
# OUT_DIR/podman5.
set -euo pipefail
create() {
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}
create "$1/kubernetes" etcd 'kubernetes-server=1.34' 'kubernetes-node=1.34' 'kubernetes-client=1.34'
create "$1/podman5" 'podman=5'
