# The lab's tests and the restore benchmark on a runner's own KVM, with the official Firecracker.
name: microVM

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  lab:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    # The guest kernel is built from Debian's source package. The jailer needs root and /dev/kvm.
    container:
      image: rust:bookworm
      options: --privileged --cgroupns=host --init --volume /mnt:/mnt
    env:
      TINDRA_STRICT_SKIPS: "1"
      TINDRA_CACHE_DIR: /mnt/tindra
      TMPDIR: /mnt
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: /mnt/tindra/kernel
          key: guest-kernel-${{ hashFiles('images/kernel/**') }}
      - name: Require hardware virtualisation
        run: grep -qwE 'vmx|svm' /proc/cpuinfo && test -c /dev/kvm
      - name: Show KVM's counters to the benchmark
        run: mount -t debugfs debugfs /sys/kernel/debug
      # Tindra downloads the official Firecracker, and checks it against its pinned checksum.
      - name: Test
        run: cargo xtask lab
      - name: Measure restores
        shell: bash
        run: cargo xtask lab --bench | tee --append "$GITHUB_STEP_SUMMARY"
