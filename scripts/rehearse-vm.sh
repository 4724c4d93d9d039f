#!/bin/sh
# Boots hosts in a virtual machine, under real cloud-init, systemd and Docker. Arguments go to pytest.
# It needs root on x86-64 Debian 12, and the packages that .ci/run installs.
set -eu
cd "$(dirname "$0")/.."
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
  e2fsprogs genisoimage mmdebstrap qemu-system-x86 qemu-utils socat
CI=true exec python3 scripts/run.py --dev pytest tests/vm --durations 0 "$@"
