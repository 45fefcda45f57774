# Sourced by the other scripts: moves to the project's root and installs what is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(g++ cmake ninja-build ccache flatbuffers-compiler libabsl-dev libcli11-dev
  libflatbuffers-dev libfmt-dev libhwy-dev libminizip-dev libonnx-dev libprotobuf-dev libxxhash-dev
  nlohmann-json3-dev zlib1g-dev)

# Installs Debian packages on Debian 12. Elsewhere it lists them, and the build goes on in case
# they are there under other names.
need_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ! grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
    echo "This is not Debian 12, so nothing is installed for you. Install the equivalents of:" >&2
    printf '  %s\n' "${missing[@]}" >&2
    return 0
  fi
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Leaves the Python packages of requirements-dev.txt in build/venv.
need_python() {
  need_packages python3 python3-venv
  if ! cmp -s requirements-dev.txt build/venv/installed.txt; then
    python3 -m venv build/venv
    build/venv/bin/pip install -q -r requirements-dev.txt
    cp requirements-dev.txt build/venv/installed.txt
  fi
}

# Leaves CUTLASS's headers in build/cutlass, if there is an nvcc to compile them with.
need_cutlass() {
  PATH=$PATH:/usr/local/cuda/bin command -v "${CUDACXX:-nvcc}" >/dev/null || return 0
  ! cmp -s requirements-cuda.txt build/cutlass/installed.txt || return 0
  need_packages python3 python3-venv
  python3 -m venv build/venv
  if build/venv/bin/pip install -q --no-deps --no-compile --upgrade --target build/cutlass \
    -r requirements-cuda.txt; then
    cp requirements-cuda.txt build/cutlass/installed.txt
  else
    echo "CUTLASS could not be installed, so the cuda target is left out." >&2
  fi
}

# The runtimes that bench/runtime compares with. Debian has no Taskflow, so that comes from
# conda-forge if micromamba is installed, and is left out otherwise.
PEERS=$PWD/build/peers
need_peers() {
  need_packages libtbb-dev
  [[ ! -d $PEERS/include/taskflow ]] && command -v micromamba >/dev/null || return 0
  micromamba create -q -y -p "$PEERS" -c conda-forge --no-deps taskflow=4 ||
    echo "Taskflow could not be installed, and is left out." >&2
}
