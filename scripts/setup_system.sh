#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that the build lacks, or prints the command that would. With the
# argument `test`, those that only the tests need, and with `fuzz`, the fuzzers.
#
# It looks for what a package provides, not for the package, so a CMake from pip or a pyenv Python counts. What it
# can't install isn't fatal here: CMake has the last word, and may find it under CMAKE_PREFIX_PATH.
set -euo pipefail

python=${PYTHON:-python3}
cxx=${CXX:-g++}

has_command() { command -v "$1" >/dev/null; }
has_header() { printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | "$cxx" -E -x c++ - &>/dev/null; }
has_library() { [[ $("$cxx" -print-file-name="$1" 2>/dev/null) == /* ]]; }
python_says() { "$python" -c "import importlib.util, os, sys, sysconfig; sys.exit(not ($1))" 2>/dev/null; }

missing=()
need() { "${@:2}" || missing+=("$1"); }
if [[ ${1:-} == test ]]; then
  stake="Tests of the serving page or of the profiler's will be skipped. To have them"
  need curl has_command curl
  # Ubuntu has it only as a snap, which can't read the tests' temporary files.
  if grep -qsx ID=debian /etc/os-release; then need chromium has_command chromium; fi
  ((${#missing[@]})) || exit 0
elif [[ ${1:-} == fuzz ]]; then
  stake="If the fuzzers don't build"
  clang=${FUZZ_CXX:-clang++-19}
  has_fuzzer() { [[ $("$clang" -print-file-name="libclang_rt.fuzzer-$(uname -m).a" 2>/dev/null) == /* ]]; }
  has_llvm_cov() { has_command "$("$clang" -print-prog-name=llvm-cov 2>/dev/null)"; }
  if [[ $clang =~ ^clang\+\+(-[0-9]+)$ ]]; then
    version=${BASH_REMATCH[1]}
    need "clang$version" has_command "$clang"
    need "libclang-rt$version-dev" has_fuzzer
    need "llvm$version" has_llvm_cov
  fi
  ((${#missing[@]})) || exit 0
else
  stake="If the build fails"
  need g++ has_command "$cxx"
  need cmake has_command cmake
  need ninja-build has_command ninja
  need protobuf-compiler has_command protoc
  need libprotobuf-dev has_header google/protobuf/message_lite.h
  need libfmt-dev has_header fmt/core.h
  need libboost-dev has_header boost/process/child.hpp
  need libisal-dev has_header isa-l/crc.h
  need libmd-dev has_header sha2.h
  need libcli11-dev has_header CLI/CLI.hpp
  need nlohmann-json3-dev has_header nlohmann/json.hpp
  need libgtest-dev has_header gtest/gtest.h
  need libopenblas-dev has_library libopenblas.so
  need python3-dev python_says 'os.path.exists(sysconfig.get_path("include") + "/Python.h")'
  need python3-venv python_says 'importlib.util.find_spec("ensurepip") or importlib.util.find_spec("pip")'
  ((${#missing[@]})) || exit 0
fi

give_up() {
  echo "setup: $1, so going on with what is installed. $stake, run:" >&2
  echo "    sudo apt-get update && sudo apt-get install ${missing[*]}" >&2
  exit 0
}

[[ -z ${OFFLINE:-} ]] || give_up "OFFLINE is set"
has_command apt-get || give_up "this system has no apt"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
echo "setup: installing ${missing[*]}" >&2
if ((EUID != 0)); then
  # sudo may ask for a password only where someone can type it.
  sudo -n true 2>/dev/null || { [[ -t 0 ]] && has_command sudo && sudo -v; } || give_up "apt needs root"
  apt=(sudo "${apt[@]}")
fi

# One unreachable source needn't stop the install, but it is a reason not to wait long for the others.
impatient=(-o Acquire::Retries=0 -o Acquire::http::Timeout=8 -o Acquire::https::Timeout=8)
"${apt[@]}" "${impatient[@]}" -o APT::Update::Error-Mode=any update &>/dev/null || apt+=("${impatient[@]}")
if ! log=$("${apt[@]}" install --yes --no-install-recommends "${missing[@]}" 2>&1); then
  give_up "apt failed (${log##*$'\n'})"
fi
