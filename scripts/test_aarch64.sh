#!/bin/sh
# Cross-compiles the library for AArch64 on Debian 12, and runs the CPU kernels' tests under qemu-user.
# The target's libraries are unpacked into the build folder, so the system needs no second architecture.
set -eu
cd "$(dirname "$0")/.."
scripts/install_packages.sh requirements/build.apt requirements/aarch64.apt
build=$PWD/build-aarch64
root=$build/root

if [ ! -d "$root" ]; then
  mkdir -p "$build/apt/lists/partial" "$build/apt/cache"
  (
    cd "$build/apt"
    : >status
    apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=$(id -un)
         -o Dir::State::Lists=$PWD/lists -o Dir::State::status=$PWD/status -o Dir::Cache=$PWD/cache"
    $apt update
    $apt download libfmt-dev libfmt9 libhwy-dev libhwy1 libjpeg62-turbo-dev libjpeg62-turbo libpng-dev libpng16-16 \
      zlib1g-dev zlib1g libxxhash-dev libxxhash0 libgtest-dev libgmock-dev libflatbuffers-dev libprotozero-dev \
      nlohmann-json3-dev libcli11-dev libgif-dev libtiff-dev libwebp-dev libexpat1-dev libminizip-dev
    for package in *.deb; do dpkg-deb --extract "$package" root; done
    # This link is absolute, so it would point at the host's library.
    ln -sf ../../../lib/aarch64-linux-gnu/libz.so.1 root/usr/lib/aarch64-linux-gnu/libz.so
    ln -s /usr/include/boost root/usr/include/boost # Headers alone, the same for every processor.
    mv root "$root"
  )
fi

libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu
cmake -S . -B "$build" -G Ninja --log-level=WARNING \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_FIND_ROOT_PATH="$root" -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY \
  -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY \
  -DCMAKE_CXX_FLAGS="-Wno-psabi -isystem $root/usr/include/aarch64-linux-gnu" \
  -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$libraries" "$@"
cmake --build "$build" --parallel "${JOBS:-$(nproc)}" --target ingot cpu_test
qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$libraries" "$build/bin/cpu_test" --gtest_brief=1
