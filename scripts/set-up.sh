#!/bin/sh
# The Makefile's set-up steps that may need system packages. Usage: set-up.sh venv|driver PYTHON
set -eu
step=$1
python=$2

install() {
    if ! command -v apt-get >/dev/null; then
        echo "Please install your system's equivalent of: $*" >&2
        exit 1
    fi
    sudo=sudo
    [ "$(id -u)" -ne 0 ] || sudo=
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

case $step in
venv)
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        echo "$python cannot make virtual environments, so installing python3-venv."
        install python3-venv
    fi
    echo "Making a virtual environment in .venv."
    "$python" -m venv .venv
    ;;
driver)
    count=$("$python" -c 'import webgpu_ops; print(len(webgpu_ops.adapters()))')
    if [ "$count" -eq 0 ]; then
        echo "No Vulkan driver was found, so installing Mesa's, which can run kernels on the CPU."
        install mesa-vulkan-drivers libvulkan1
    fi
    ;;
esac
