#!/bin/sh
# Installs those of the Debian or Ubuntu packages in the given lists that are missing.
set -eu
packages=$(sed 's/#.*//' "$@")
if ! command -v apt-get >/dev/null; then
  echo "There is no apt-get here, so install the equivalents of these yourself:" $packages >&2
  exit 0
fi

missing=""
for package in $packages; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing$missing" >&2
as_root=""
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
