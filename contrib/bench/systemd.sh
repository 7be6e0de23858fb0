#!/bin/bash
# Races Stockade against Debian 13's crun under systemd, in the lane. Arguments go to run.py.
set -euo pipefail
cd "$(dirname "$0")/../.."
/usr/bin/python3 -m conformance.support.images crun >/dev/null
exec conformance/lane.py --shell "contrib/bench/run.py --only systemd --rounds 20 ${*@Q}"
