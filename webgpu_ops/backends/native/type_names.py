"""Shorten the start: cffi declares all of wgpu's 400 typedefs again to parse each new type name.

That costs about as much as all the rest of opening a device. A name needs only those it mentions.
"""

import copy
import re
from typing import Any

from wgpu.backends.wgpu_native._ffi import ffi


def parse_quickly() -> None:
    parser = getattr(ffi, "_parser", None)
    if parser is None or not hasattr(parser, "_declarations"):
        return  # A cffi that works otherwise is only left as it is.

    def parse_type(name: str) -> Any:
        mentioned = {f"typedef {word}" for word in re.findall(r"\w+", name)}
        narrow = copy.copy(parser)
        narrow._declarations = {
            key: declared
            for key, declared in parser._declarations.items()
            if key in mentioned or not key.startswith("typedef ")
        }
        return type(parser).parse_type(narrow, name)

    parser.parse_type = parse_type
