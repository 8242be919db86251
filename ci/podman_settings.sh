#!/bin/sh
# Prints the path of ci/containers.conf if podman starts containers only with it, for use as
# CONTAINERS_CONF. Otherwise it prints nothing.

# No image is needed: in an empty root, status 127 means that only the program was missing.
starts() {
  root=$(mktemp -d)
  env "$@" podman run --rm --network=none --rootfs "$root" /true >/dev/null 2>&1
  status=$?
  rm -rf "$root"
  [ "$status" = 127 ]
}

settings=$(cd "$(dirname "$0")" && pwd)/containers.conf
if [ -z "$CONTAINERS_CONF" ] && command -v podman >/dev/null; then
  starts || { starts CONTAINERS_CONF="$settings" && echo "$settings"; }
fi
exit 0
