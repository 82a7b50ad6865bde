"""Compile the shaders on standard input. The layer prints what the driver made of each."""

import pickle
import sys

from webgpu_ops.backends import native
from webgpu_ops.wgsl.syntax.tokens import SourceError

features, shaders = pickle.load(sys.stdin.buffer)
device = native.open_device(native.adapters()[0], features)
for shader in shaders:
    print("@@shader", file=sys.stderr, flush=True)
    try:
        device.create_pipeline(shader)
    except SourceError as error:
        print(f"line {error.line}: {error}" if error.line else error, file=sys.stderr, flush=True)
