"""Initialise the layer's parameters, even if it was built on the meta device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

FIRST_RANGE = -0.1, 0.1


class Deferred(torch.nn.Parameter):
    """A parameter on the meta device, which draws its values when it is given memory.

    `Module.to_empty` and Transformers' `from_pretrained` do that with `torch.empty_like`. The
    latter then initialises only the layers that it knows, and would leave this one as it came.
    """

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        if not data.is_meta:  # loaders make the real parameter with the old one's class
            return torch.nn.Parameter(data, requires_grad)
        return super().__new__(cls, data.data, requires_grad)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = super().__torch_function__(function, types, args, kwargs or {})
        if function is torch.empty_like and result.is_floating_point():
            result.detach().uniform_(*FIRST_RANGE)
        elif function is Tensor.detach:  # as `state_dict` does
            return cls(result, requires_grad=False)
        return result
