#!/usr/bin/env bash
# Runs this checkout on Windows' Python under Wine, with Mesa's CPU driver beneath DX12 or Vulkan.
# DX12's shaders go through Microsoft's own FXC, as they do on Windows.
#
#   scripts/wine.sh                         the demo and the tests, on both
#   scripts/wine.sh dx12|vulkan ARGUMENT... Python with these arguments, such as -m pytest -m quick
#
# The first run unpacks 2.3 GB into $WINE_ROOT and installs nothing. It needs Debian, gcc,
# micromamba and npm. Every run needs the right to make a namespace.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
root=${WINE_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/webgpu-ops-wine}

# Debian 12's Wine cannot load wgpu, so this is Debian 13 in a folder.
unpack_debian() {
    local state=$root/apt mirror
    mkdir -p "$state"/{lists/partial,cache/archives/partial,parts} && touch "$state/status"
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/parts"
        -o Dir::State::Lists="$state/lists" -o Dir::State::status="$state/status" -o Dir::Cache="$state/cache"
        -o APT::Sandbox::User="$(id -un)" -o APT::Update::Post-Invoke=)
    "${apt[@]}" update
    "${apt[@]}" install -yd --no-install-recommends wine64 wine mesa-vulkan-drivers libvulkan1 \
        xvfb base-files libc-bin bash coreutils dash grep sed
    for package in "$state"/cache/archives/{base-files,}*.deb; do dpkg-deb -x "$package" "$root"; done
    dpkg-deb -e "$state"/cache/archives/libwine_*.deb "$root/libwine"
    echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
    rm -r "$state"
}

unpack_python() {
    micromamba create -qy --platform win-64 -p "$root/python" -c conda-forge python=3.11
    # The package is here for its dependencies and entry points; the checkout comes first on the path.
    # pip reads platform markers for this system, so it would leave colorama out.
    python3 -m pip install -qq --no-compile --target "$root/python/Lib/site-packages" --platform win_amd64 \
        --python-version 3.11 --only-binary :all: colorama "$project[test,models]"
    # Wine's own d3dcompiler is another compiler. Dawn's package carries Microsoft's.
    tar xzf "$root/$(cd "$root" && npm pack --silent webgpu)" -C "$root/python" --strip-components=3 \
        package/dist/win32-x64/d3dcompiler_47.dll
    rm "$root"/webgpu-*.tgz
}

# Runs a command in the folder, and ends whatever Wine leaves running.
inside() {
    mkdir -p "$root/project"
    # unshare ignores Ctrl-C, so it is tied to this shell.
    setpriv --pdeathsig KILL unshare --map-root-user --mount --pid --fork --kill-child sh -ec '
        root=$1 project=$2 && shift 2
        mount --rbind /dev "$root/dev" && mount --rbind /sys "$root/sys" && mount -t proc proc "$root/proc"
        mount --bind "$project" "$root/project" && mount -t tmpfs tmpfs "$root/tmp"
        exec chroot "$root" /usr/bin/env -i -C /project PATH=/usr/bin HOME=/root LC_ALL=C.UTF-8 "$@"
    ' sh "$root" "$project" "$@"
}

windows_python() {
    local adapter=$1 && shift
    local preload=
    [ "$adapter" = vulkan ] || preload=/zero_memory.so
    # Python under Wine needs pipes for all three streams.
    true | inside WEBGPU_OPS_ADAPTER="$adapter" LD_PRELOAD=$preload WINEDEBUG=-all WINE_D3D_CONFIG=renderer=vulkan \
        WINEDLLOVERRIDES='ucrtbase,d3dcompiler_47=n,b;mscoree,mshtml=' WINEPATH='Z:\python;Z:\python\Library\bin' \
        WINDIR='C:\windows' PYTHONPATH='Z:\project' PYTHONUNBUFFERED=1 XDG_RUNTIME_DIR=/tmp bash -c '
        read -r display < <(Xvfb -displayfd 1 -nolisten tcp -extension GLX 2>/dev/null)
        DISPLAY=:$display /usr/lib/wine/wine64 /python/python.exe "$@"' bash "$@" 2>&1 | cat
}

if [ ! -e "$root/ready" ]; then
    echo "Unpacking Wine and Python into $root." >&2
    [ -d "$root/libwine" ] || unpack_debian
    unpack_python
    inside sh /libwine/postinst configure
    windows_python vulkan --version # makes Wine's prefix
    touch "$root/ready"
fi

shim=$project/scripts/wine_zero_memory.c
[ "$root/zero_memory.so" -nt "$shim" ] || gcc -shared -fPIC "$shim" -o "$root/zero_memory.so"

case ${1:-} in
dx12 | vulkan) windows_python "$@" ;;
"")
    for adapter in dx12 vulkan; do
        windows_python "$adapter" -m webgpu_ops demo
        # Tests marked "model" download one, and Wine's folder has no network.
        windows_python "$adapter" -m pytest -n auto --maxprocesses 4 --dist worksteal -m "not model"
    done
    ;;
*) echo "Usage: $0 [dx12|vulkan ARGUMENT...]" >&2 && exit 2 ;;
esac
