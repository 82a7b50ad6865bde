"""Compile the shaders on standard input, with the features named. The layer prints the rest."""

import pickle
import sys

from webgpu_ops.backends import native
from webgpu_ops.wgsl.syntax.tokens import SourceError

device = native.open_device(native.adapters()[0], frozenset(sys.argv[1:]))
while sys.stdin.buffer.peek():
    shader = pickle.load(sys.stdin.buffer)
    print("@@shader", file=sys.stderr, flush=True)
    try:
        device.create_pipeline(shader)
    except SourceError as error:
        print(f"line {error.line}: {error}" if error.line else error, file=sys.stderr, flush=True)
