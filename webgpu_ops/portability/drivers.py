"""Say why a machine shows no adapter, or none for its GPU."""

import ctypes
import os
import sys
from pathlib import Path

_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_MANIFEST_FOLDERS = ("/etc", "/usr/local/share", "/usr/share")


def diagnose() -> list[str]:
    """Each cause that was found, as a sentence."""
    causes = []
    chosen = {name: os.environ[name] for name in _DRIVER_VARIABLES if os.environ.get(name)}
    for name, paths in chosen.items():
        missing = [path for path in paths.split(os.pathsep) if not os.path.exists(path)]
        what = f"names {missing[0]}, which does not exist" if missing else f"is set to {paths}"
        causes.append(f"{name} {what}. It hides all other Vulkan drivers; unset it to use them.")
    if sys.platform == "linux":
        causes += _on_linux(look_for_manifests=not chosen)
    return causes


def _on_linux(*, look_for_manifests: bool) -> list[str]:
    causes = []
    try:
        ctypes.CDLL("libvulkan.so.1")
    except OSError:
        causes.append("The Vulkan loader, libvulkan.so.1, is not installed.")
    manifests = (Path(folder).glob("vulkan/icd.d/*.json") for folder in _MANIFEST_FOLDERS)
    if look_for_manifests and not any(map(list, manifests)):
        causes.append("No Vulkan driver is listed in /usr/share/vulkan/icd.d.")
    for node in sorted(Path("/dev/dri").glob("renderD*")):
        if not os.access(node, os.R_OK | os.W_OK):
            causes.append(f"This user cannot open {node}; join its group, usually 'render'.")
    return causes
