#!/bin/sh
set -e
# Numba reads its cache only from a folder that it may write to, and the image may be mounted read-only.
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$(dirname "$0")/kernels/." "$NUMBA_CACHE_DIR"
exec blendcast "$@"
