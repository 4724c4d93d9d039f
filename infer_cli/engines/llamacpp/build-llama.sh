#!/usr/bin/env bash
# Builds llama-server, or $LLAMA_TOOL. Hosts and `--build native` both run this file.
# With LLAMA_TOOL=source, it stops at the changed source.
# usage: build-llama.sh DEST SOURCES [CMAKE_OPTION...]
# SOURCES holds "KIND LOCATION HASH" entries, separated by ";" and tried in order.
set -euo pipefail
dest=$1
IFS=';' read -ra sources <<<"$2"
shift 2

mkdir -p "$dest"
work=$dest/work
rm -rf "$work"
trap 'rm -rf "$work"' EXIT

from_git() {
  git init -q "$work/src" &&
    git -C "$work/src" -c http.lowSpeedLimit=1000 -c http.lowSpeedTime=60 \
      fetch -q --depth 1 -- "$1" "$2" &&
    git -C "$work/src" checkout -q "$2"
}

from_pip() {
  echo "$1 --hash=sha256:$2" >"$work/pin.txt" &&
    "${PYTHON:-python3}" -m pip download -q --no-deps --no-binary "${1%%=*}" \
      --require-hashes -r "$work/pin.txt" -d "$work" &&
    mkdir "$work/sdist" &&
    tar -xzf "$work"/*.tar.gz --no-same-owner -C "$work/sdist" &&
    mv "$work"/sdist/*/vendor/llama.cpp "$work/src"
}

for source in "${sources[@]}"; do
  read -r kind location hash <<<"$source"
  echo "Fetching the source from $location"
  mkdir -p "$work"
  if GIT_TERMINAL_PROMPT=0 "from_$kind" "$location" "$hash"; then break; fi
  rm -rf "$work"
done
[ -d "$work/src" ] || { echo "No location gave the pinned llama.cpp source." >&2; exit 1; }

# Our changes to the source. Each file explains itself.
# usage: include FILE TARGET LINE [PART], which puts that part of FILE before LINE of TARGET
include() {
  local target=$work/src/$2
  [ "$(grep -cF "$3" "$target")" = 1 ] ||
    { echo "This llama.cpp source lacks the line that the recipe changes." >&2; exit 1; }
  cp "$(dirname "$0")/$1" "$(dirname "$target")"
  awk -v file="$1" -v line="$3" -v part="${4:-1}" \
    'index($0, line) {print "#define PART " part "\n#include \"" file "\"\n#undef PART"} 1' \
    "$target" >"$target.new"
  mv "$target.new" "$target"
}
server=tools/server/server-context.cpp
include share-prefix.inc $server 'if (slot.state == SLOT_STATE_STARTED) {'
include split-step.inc $server 'n_tokens = std::min(n_batch, batch.size() - off);'
include label-probs.inc common/sampling.cpp 'llama_token common_sampler_sample(' 1
include label-probs.inc $server 'struct server_slot {' 2
include label-probs.inc $server 'common_sampler_accept(slot.smpl.get(), id, true);' 3
include label-probs.inc $server 'const size_t n_probs_request =' 4
include wordpiece.inc src/llama-vocab.cpp 'if (normalizer_opts.strip_accents && flags.is_accent_mark) {'
cpu=ggml/src/ggml-cpu
include arm-attention.inc $cpu/ops.cpp 'static void ggml_compute_forward_flash_attn_ext_tiled(' 1
include arm-attention.inc $cpu/ops.cpp '// skip the tile entirely if all the masks are -inf' 2
include arm-attention.inc $cpu/ops.cpp '// Pack K tile transposed' 3
include arm-attention.inc $cpu/ops.cpp 'ggml_vec_max_f32(KV_TILE_SZ, &tile_max, kq_row);' 4
include arm-dot.inc $cpu/vec.cpp '// on AVX512 and AVX with F16C, x is widened' 1
include arm-dot.inc $cpu/vec.cpp '#if defined(__AVX512BF16__)' 2
include arm-quantize.inc $cpu/repack.cpp 'ggml_quantize_mat_q8_K_4x8(x, vy, n_per_row);'

if [ "${LLAMA_TOOL:=llama-server}" = source ]; then
  mv "$work/src" "$dest/source"
  exit
fi

# A compiler process takes up to 1.5 GiB.
jobs=$(getconf _NPROCESSORS_ONLN)
if [ -r /proc/meminfo ]; then
  jobs=$(awk -v n="$jobs" '/^MemTotal/ {m = int($2 / 1572864); print m < 1 ? 1 : m < n ? m : n}' /proc/meminfo)
fi

cmake -S "$work/src" -B "$work/build" -DCMAKE_BUILD_TYPE=Release \
  -DBUILD_SHARED_LIBS=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
  -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF "$@"
cmake --build "$work/build" --target "$LLAMA_TOOL" --parallel "$jobs"
mv "$work/build/bin/$LLAMA_TOOL" "$dest"
