"""DX12, real or mocked."""

import dataclasses

import webgpu_ops as wo


def as_on_dx12(**options):
    """A context that follows the runtime's rules for DX12, on whichever driver is here."""
    context = wo.Context(**options)
    context._adapter = dataclasses.replace(context.adapter, backend="dx12")
    return context


def uses_fxc(context):
    return context._traits.compiles_slowly


def on_wine(context):
    """Only there does DX12 run on lavapipe."""
    return context.adapter.backend == "dx12" and "llvmpipe" in context.adapter.name
