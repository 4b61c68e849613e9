#!/usr/bin/env bash
# Whole runs, the benchmark and the CUDA tests on a GPU, within ten minutes and with no network.
# Usage: scripts/gpu-check.sh [OUTPUT] [--stages NAME...] [--minutes N] [OPTIONS OF python -m benchmarks]
# It needs what `make gpu-kit` gathers. Without a GPU it rehearses the same stages at a tiny size.
set -euo pipefail
output=runs/gpu-check
if [ $# -gt 0 ] && [[ $1 != -* ]]; then
  output=$1
  shift
fi
cd "$(dirname "$0")/.."
python=${PYTHON:-$([ -x .venv/bin/python ] && echo "$PWD/.venv/bin/python" || echo python3)}
[[ $python != */* || $python == /* ]] || python=$PWD/$python
if [ ! -f gpu-kit/1/index.json ]; then
  echo "There is no gpu-kit/ here. Run \`make gpu-kit\` where there is a network: see docs/performance.md." >&2
  exit 2
fi
mkdir -p "$output"
output=$(realpath "$output")

# A copy in the installed layout, so that the host's own Python environment is left as it is.
work=$PWD/build/gpu-check
rm -rf "$work"/{fastood,benchmarks,tests,site}
mkdir -p "$work"
cp -pr fastood benchmarks tests pyproject.toml "$work"
cp -pr converters recipes "$work/fastood"
ln -sfn "$PWD/docs" "$work/docs"
ln -sfn "$PWD/gpu-kit" "$work/gpu-kit"
if ! "$python" -c 'import PIL, pydantic, simplejpeg; from filelock import lock_descriptor
assert int(PIL.__version__.split(".")[0]) >= 13' 2>/dev/null; then
  "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$work/site" gpu-kit/1/wheels/*.whl
fi
cd "$work"
PYTHONPATH=$work:$work/site PYTHONUNBUFFERED=1 exec "$python" -m benchmarks.gpu_check "$output" "$@"
