#!/usr/bin/env bash
# Unpack Mesa's GPU compilers and their stub devices into a folder. It installs nothing.
# Needs Debian on x86-64, with gcc, xz and Python's pip. Usage: set-up.sh FOLDER PYTHON
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
for tool in apt-get dpkg-deb gcc xz; do
    command -v $tool >/dev/null || { echo "The GPU compilers' set-up needs $tool, on Debian." >&2 && exit 1; }
done
python=$(cd "$(dirname "$(command -v "$2")")" && pwd)/$(basename "$2")
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sort -u | sed -n '/\/debian\/$/{p;q}')
[ -n "$mirror" ] || { echo "The GPU compilers' set-up needs Debian's archive among apt's sources." >&2 && exit 1; }
mkdir -p "$1"/{lists/partial,cache/archives/partial,parts,root,source,include,layer} && cd "$1"
home=$PWD

echo "Unpacking Mesa's GPU compilers into $home."
key='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
printf '%s\n' "deb $key $mirror trixie"{,-backports}" main" "deb-src $key $mirror trixie main" >sources.list
# With state of its own, apt fetches every dependency, so this runs on older releases too.
touch status
apt() {
    apt-get -qq -o Dir::Etc::SourceList="$home/sources.list" -o Dir::Etc::SourceParts="$home/parts" \
        -o Dir::State::Lists="$home/lists" -o Dir::State::status="$home/status" -o Dir::Cache="$home/cache" \
        -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt install -yd --no-install-recommends -t trixie-backports mesa-vulkan-drivers mesa-drm-shim libvulkan-dev libdrm-dev
for package in cache/archives/*.deb; do dpkg-deb -x "$package" root; done

cp -r root/usr/include/{vulkan,vk_video,libdrm,xf86drm.h} include
gcc -shared -fPIC -Iinclude "$here/stats_layer.c" -o layer/layer.so
cp "$here/stats_layer.json" layer

# Debian does not package Intel's stub device, so build just that from Mesa's source.
cd source
apt source --download-only mesa/trixie
tar xf mesa_*.orig.tar.?z --strip-components=1
"$python" -m pip install --quiet --target mako mako
dev=src/intel/dev
mkdir -p gen/dev && ln -sfn . gen/intel
PYTHONPATH=mako "$python" $dev/gen_wa_helpers.py $dev/mesa_defs.json gen/dev/intel_wa.{h,c}
PYTHONPATH=mako "$python" $dev/intel_device_info_gen_h.py gen/dev/intel_device_info_gen.h
echo '#define MESA_GIT_SHA1 ""' >gen/git_sha1.h
echo 'int intel_device_info_from_json() { return 0; }' >gen/stub.c
gcc -w -shared -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections -Wl,--gc-sections \
    -D_GNU_SOURCE -DNDEBUG -DMESA_DEBUG=0 -DUSE_GCC_ATOMIC_BUILTINS '-DPACKAGE_VERSION="25"' \
    -DHAVE_{PTHREAD,STRUCT_TIMESPEC,LINUX_FUTEX_H,ENDIAN_H,SECURE_GETENV,MEMFD_CREATE,SYSCONF} \
    -DHAVE_{FUNC_ATTRIBUTE_VISIBILITY,PROGRAM_INVOCATION_NAME} \
    -I{include,src,src/util,src/intel,$dev,gen,gen/dev,../include,../include/libdrm} \
    src/intel/tools/intel_noop_drm_shim.c src/drm-shim/{device,drm_shim}.c \
    $dev/{intel_device_info,i915/intel_device_info,intel_debug}.c gen/dev/intel_wa.c gen/stub.c \
    src/c11/impl/{threads_posix,time}.c src/util/{hash_table,set,ralloc,vma,anon_file,u_debug}.c \
    src/util/{os_misc,simple_mtx,futex,u_call_once,log,u_process,os_file}.c \
    -lm -o ../root/usr/lib/x86_64-linux-gnu/libintel_noop_drm_shim.so
cd .. && rm -rf source cache lists results && touch ready
