#!/bin/sh
# Runs make targets on the committed tree inside a minimal Debian that has only make added, which
# proves that they install all they need. Needs root, debootstrap and about 2 GB in $TMPDIR.
# Usage: scripts/test-fresh.sh SUITE TARGET...     (MIRROR chooses the Debian mirror)
# PYTEST_OPTIONS is passed on, to narrow the tests.
set -eu

if [ "$(id -u)" != 0 ]; then
    echo "$0: debootstrap and chroot need root; run this with sudo" >&2
    exit 2
fi
suite=$1
shift
checkout=$(cd "$(dirname "$0")/.." && pwd)
root=$(mktemp -d -t bitfront-fresh-XXXXXX)
trap 'rm -rf --one-file-system "$root"' EXIT
trap 'exit 130' INT TERM
chmod 755 "$root"

echo "Making a minimal Debian $suite in $root"
debootstrap --variant=minbase --include=make "$suite" "$root" ${MIRROR:+"$MIRROR"} >"$root/log" ||
    { tail "$root/log" >&2 && exit 1; }
git -c safe.directory="$checkout/.git" clone --quiet "file://$checkout" "$root/bitfront"

# The guest reaches the network as the host does: by the same names, settings and certificates.
cp /etc/hosts "$root/etc/hosts"
cp -Rn /etc/apt/apt.conf.d/99* "$root/etc/apt/apt.conf.d/" 2>/dev/null || true
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/host-certificates.crt"

# The mounts live in a namespace of their own, so they end with the command.
# shellcheck disable=SC2016 # expanded by the inner shell
unshare --mount sh -euc '
    root=$1
    shift
    mount --rbind /proc "$root/proc"
    mount --rbind /dev "$root/dev"
    mount --rbind /sys "$root/sys" # PoCL reads the CPUs and the memory there
    exec chroot "$root" env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin \
        PIP_CERT=/etc/host-certificates.crt ${PIP_INDEX_URL:+"PIP_INDEX_URL=$PIP_INDEX_URL"} \
        ${PYTEST_OPTIONS:+"PYTEST_OPTIONS=$PYTEST_OPTIONS"} \
        ${http_proxy:+"http_proxy=$http_proxy"} ${https_proxy:+"https_proxy=$https_proxy"} \
        sh -euc "cd /bitfront; for goal; do make \"\$goal\"; done" sh "$@"
' sh "$root" "$@"
echo "Passed in a fresh Debian $suite: make $*"
