#!/bin/sh
# Builds the guest kernel. Usage: build.sh SOURCE_TARBALL CONFIG WORK_DIR
# Leaves WORK_DIR/vmlinux.
set -eu
source=$1 config=$2 work=$3

mkdir -p "$work/linux"
tar -xf "$source" -C "$work/linux" --strip-components=1
cd "$work/linux"

export KBUILD_BUILD_USER=tindra KBUILD_BUILD_HOST=tindra KBUILD_BUILD_VERSION=1
export KBUILD_BUILD_TIMESTAMP='Thu Jan  1 00:00:00 UTC 1970'
make -s tinyconfig >/dev/null
scripts/kconfig/merge_config.sh -m .config "$config" >/dev/null
make -s olddefconfig

# Kconfig drops an option whose dependencies are unmet, and does not say so.
if grep '^CONFIG_' "$config" | grep -vxFf .config; then
    echo "these options of the guest configuration do not apply to $source" >&2
    exit 1
fi

make -s -j"$(nproc)" vmlinux
strip -o ../vmlinux vmlinux
