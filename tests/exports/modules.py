"""What the tests of PyTorch's modules share."""

import warnings

import torch
from torch import nn

import workbench as wb


def traced(module, args, axes=(0,), **options):
    """By TorchScript, which is quick, with these axes free in each tensor."""
    args = args if isinstance(args, tuple) else (args,)
    names = [f"in{i}" for i in range(len(args))]
    free = {name: {axis: f"size{axis}" for axis in axes} for name in names}
    named = {"input_names": names, "dynamic_axes": free} if axes else {}
    with warnings.catch_warnings(action="ignore"):
        return wb.from_torch(module, args, dynamo=False, **named | options)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.quiet, self.loud = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        if x.abs().mean() > 5:
            return self.loud(x)
        return self.quiet(x)


def around(middle):
    """The module is '1' of three."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), middle, nn.Linear(4, 2)).eval()


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))
