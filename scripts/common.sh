# shellcheck shell=bash
# What the other scripts share: making pinned environments, and building in one.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { printf '== %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

# Prints the calling script's opening comment.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

fetch_micromamba() {
  local file=$1
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
  local sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
  say "Fetching $url"
  mkdir -p "$(dirname "$file")"
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 3 --output "$file.part" "$url"
  else
    wget --quiet --output-document "$file.part" "$url"
  fi || fail "could not fetch micromamba; put micromamba, mamba or conda on PATH"
  sha256sum --check --status <<<"$sha256  $file.part" || fail "$url does not have the expected checksum"
  chmod +x "$file.part"
  mv "$file.part" "$file"
}

run_conda() {
  local tool
  for tool in micromamba mamba conda; do
    if command -v "$tool" >/dev/null; then
      "$tool" "$@"
      return
    fi
  done
  tool=$root/.env-tools/micromamba
  [[ -x $tool ]] || fetch_micromamba "$tool"
  MAMBA_ROOT_PREFIX=$root/.env-tools "$tool" "$@"
}

packages_in() { sed -n 's/^  - //p' "$root/$1"; }

# make_environment PREFIX PACKAGES (one a line) [OPTION...]: does nothing if PREFIX was made from the same list.
make_environment() {
  local prefix=$1 record=$1/rtrain-packages.txt wanted=$1$'\n'$2 packages
  if [[ -f $record && $(<"$record") == "$wanted" ]]; then
    return
  fi
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    fail "the pinned packages are for Linux on x86-64; docs/development.md shows how to build with plain CMake"
  say "Making the environment $prefix"
  mapfile -t packages <<<"$2"
  rm -rf "$prefix"
  run_conda create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${@:3}" \
    "${packages[@]}" >&2
  printf '%s\n' "$wanted" >"$record"
}

# cpu, cuda12 or cuda13.
torch_variant() {
  local driver
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/\..*//p') || true
  if [[ -n ${RTRAIN_TORCH:-} ]]; then
    echo "$RTRAIN_TORCH"
  elif [[ ! $driver =~ ^[0-9]+$ ]]; then
    echo cpu
  elif ((driver >= 580)); then
    echo cuda13
  elif ((driver >= 525)); then
    echo cuda12
  else
    say "NVIDIA driver $driver is too old for CUDA 12, so this build is for the CPU"
    echo cpu
  fi
}

# make_build_environment PREFIX: environment.yml with the LibTorch that suits this machine.
# If $with_python is set, or was when PREFIX was made, it also gets what the Python part needs.
make_build_environment() {
  local packages
  # nvcc, and the libraries that LibTorch's CMake package insists on.
  local toolkit=(cuda-nvcc-impl cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev cuda-nvtx-dev
    libcublas-dev libcufft-dev libcurand-dev libcusolver-dev libcusparse-dev)
  packages=$(packages_in environment.yml)
  if [[ -n ${with_python:-} ]] || grep -sqx pytorch "$1/rtrain-packages.txt"; then
    # LibTorch's package decides which build of PyTorch this is.
    packages+=$'\npytorch\npybind11=3.0'
  fi
  case $(torch_variant) in
    cpu)
      make_environment "$1" "$packages"$'\nlibtorch=2.14.1=cpu_mkl*'
      ;;
    cuda13)
      CONDA_OVERRIDE_CUDA=13.0 make_environment "$1" \
        "$(printf '%s\n' "$packages" 'libtorch=2.10.0=cuda130_mkl*' cuda-version=13.0 "${toolkit[@]}")"
      ;;
    cuda12)
      # CUDA 12 refuses GCC 15.
      CONDA_OVERRIDE_CUDA=12.9 make_environment "$1" \
        "$(printf '%s\n' "${packages/gxx=15.3.0/gxx=14.3.0}" 'libtorch=2.10.0=cuda129_mkl*' cuda-version=12.9 "${toolkit[@]}")"
      ;;
    *)
      fail "RTRAIN_TORCH must be cpu, cuda12 or cuda13"
      ;;
  esac
}

# enter_environment PREFIX: sets $environment and puts its programs first on PATH.
enter_environment() {
  [[ -d $1/bin ]] || fail "$1 is not an environment"
  environment=$(cd "$1" && pwd)
  export PATH=$environment/bin:$PATH
}

enter_build_environment() {
  [[ -n ${RTRAIN_ENV:-} ]] || make_build_environment "$root/.env"
  enter_environment "${RTRAIN_ENV:-$root/.env}"
  # These let ccache serve precompiled headers, and share its results between checkouts.
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
}

# configure FOLDER [CMAKE_ARGUMENT...]: starts afresh if the environment has changed; otherwise earlier options stay.
configure() {
  local folder=$1 record=$1/rtrain-environment.txt wanted arguments=()
  shift
  wanted=$root$'\n'$environment$'\n'$(ls "$environment/conda-meta")
  if [[ ! -f $folder/build.ninja || ! -f $record || $(<"$record") != "$wanted" ]]; then
    # A unity build is much quicker when everything must be compiled.
    arguments=(--fresh -G Ninja -DRTRAIN_UNITY=ON -DCMAKE_PREFIX_PATH="$environment"
      -DCMAKE_C_COMPILER="$environment/bin/gcc" -DCMAKE_CXX_COMPILER="$environment/bin/g++"
      -DCMAKE_CXX_COMPILER_LAUNCHER="$environment/bin/ccache")
    if compgen -G "$environment/conda-meta/pytorch-[0-9]*" >/dev/null; then
      arguments+=(-DRTRAIN_PYTHON_PART=ON -DPython_EXECUTABLE="$environment/bin/python")
    fi
    if [[ -x $environment/bin/nvcc ]]; then
      arguments+=(-DCMAKE_CUDA_COMPILER="$environment/bin/nvcc" -DCMAKE_CUDA_HOST_COMPILER="$environment/bin/g++"
        -DCUDA_TOOLKIT_ROOT_DIR="$environment/targets/x86_64-linux" -DCUDA_NVCC_EXECUTABLE="$environment/bin/nvcc"
        -DCMAKE_CUDA_COMPILER_LAUNCHER="$environment/bin/ccache" -DTORCH_CUDA_ARCH_LIST=8.0)
    else
      # The tests build with this, so they can reuse what is compiled here.
      arguments+=(-DRTRAIN_WERROR=ON)
    fi
  elif (($# == 0)); then
    return
  fi
  say "Configuring $folder"
  mkdir -p "$folder"
  if ! cmake -S "$root" -B "$folder" "${arguments[@]}" "$@" >"$folder/configure.log" 2>&1; then
    cat "$folder/configure.log" >&2
    exit 1
  fi
  printf '%s\n' "$wanted" >"$record"
}

# nproc alone would obey OMP_NUM_THREADS.
core_count() { env -u OMP_NUM_THREADS nproc; }

# build FOLDER TARGET...
build() {
  say "Building ${*:2}"
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(core_count)}" --target "${@:2}"
}
