#!/bin/bash
# Debian's Docker, unpacked in OUT_DIR: installing it would replace a Docker that the machine has.
set -euo pipefail
mkdir -p "$1"
cd "$1"
apt-get -qq -o APT::Sandbox::User=root download docker.io tini
for package in *.deb; do
  dpkg-deb --extract "$package" .
  rm "$package"
done
ln -sf tini-static usr/bin/docker-init
