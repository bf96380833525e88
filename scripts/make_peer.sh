#!/bin/sh
# make_peer.sh NAME FOLDER [REQUIREMENT...] builds an environment, by default that of tests/peers/NAME.txt.
set -eu
name=$1 folder=$2
shift 2
[ $# -gt 0 ] || set -- --requirement "tests/peers/$name.txt"

with_python() {
    for python in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$1".*/bin/python; do
        if "$python" -m venv --clear "$folder" 2>/dev/null; then return; fi
    done
    for conda in micromamba mamba conda; do
        if command -v $conda >/dev/null; then
            $conda create --yes --quiet --prefix "$(realpath -m "$folder")" --channel conda-forge "python=$1" pip
            return
        fi
    done
    echo "The peer '$name' needs Python $1. Install it, or pyenv with it, or micromamba." >&2
    exit 1
}

with_node() {
    rm -rf "$folder"
    if command -v npm >/dev/null && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; then
        mkdir -p "$folder/bin"
        ln -s "$(command -v node)" "$folder/bin/node"
        return
    fi
    for conda in micromamba mamba conda; do
        if command -v $conda >/dev/null; then
            $conda create --yes --quiet --prefix "$(realpath -m "$folder")" --channel conda-forge "nodejs>=20"
            return
        fi
    done
    echo "The peer '$name' needs Node.js 20 or later, with npm. Install it, or micromamba." >&2
    exit 1
}

if [ "$name" = s3 ]; then
    rm -rf "$folder"
    for conda in micromamba mamba conda; do
        if command -v $conda >/dev/null; then
            exec $conda create --yes --quiet --prefix "$(realpath -m "$folder")" --channel conda-forge \
                --file "tests/peers/$name.txt"
        fi
    done
    echo "The peer '$name' is SeaweedFS, from conda-forge. Install micromamba." >&2
    exit 1
fi

if [ "$name" = javascript ]; then
    with_node
    PATH="$(realpath "$folder")/bin:$PATH"
    # The packages hold their binaries for a CPU. ONNX Runtime's script would download more from elsewhere.
    xargs npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel=error \
        <"tests/peers/$name.txt"
    exit
fi

case $name in
    original) with_python 3.7 ;;    # The last that TensorFlow 1.15 supports.
    estimator | lowest) with_python 3.11 ;;  # The last that TensorFlow 2.15 supports.
    serving) with_python 3.11 ;;    # ONNX Runtime 1.21 has no build for the newest.
    newest) with_python 3.14 ;;     # The last that TensorFlow 2.22 supports.
    *) "${PYTHON:-python3}" -m venv --clear "$folder" ;;
esac
# Compiling every module would take longer than installing, and the tests import few of them.
"$folder/bin/python" -m pip install --quiet --no-compile --upgrade "$@"

if [ "$name" = jax ]; then
    # Its one script also needs PyTorch and transformers, which are too large to install twice.
    packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$(dirname "$folder")/transformers/bin/python" -c "$packages" \
        >"$("$folder/bin/python" -c "$packages")/transformers_peer.pth"
fi
