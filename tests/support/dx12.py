"""A context that follows the runtime's rules for DX12, on whichever driver is here."""

import dataclasses

import webgpu_ops as wo


def as_on_dx12(**options):
    context = wo.Context(**options)
    context._adapter = dataclasses.replace(context.adapter, backend="dx12")
    return context
