"""Transitions as tensors, and what a module makes of them."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.batchnorm import _BatchNorm

from tdlab.arrays import Flags, Floats, Integers, as_dense
from tdlab.errors import InputError
from tdlab.transitions import Transitions


class Batch(NamedTuple):
    """Transitions as tensors, in any order. Features may have any shape that the module takes.

    `rewards` is (n,), or (n, k) for k predictions. The rest are numbers, or have a row for each reward.
    A truncated row bootstraps like any other, so it needs no flag.
    """

    features: Tensor
    rewards: Tensor
    next_features: Tensor
    discount: Tensor | float
    ratios: Tensor | float = 1.0
    terminated: Tensor | bool = False

    @classmethod
    def of(cls, data: Transitions, module: Module, rows: Integers | slice = slice(None)) -> Self:
        """These rows, on the module's device and in its dtype."""
        like = trainable(module)[0]
        features, next_features = (as_dense(matrix[rows]) for matrix in (data.features, data.next_features))
        arrays = features, data.rewards[rows], next_features, data.discount[rows], data.ratios[rows]
        return cls(*(tensor_like(like, array) for array in (*arrays, data.terminated[rows])))


class Errors(NamedTuple):
    """V, γV', δ and ρ, each with a row for each transition and a column for each prediction."""

    values: Tensor
    ahead: Tensor
    td_errors: Tensor
    ratios: Tensor

    @classmethod
    def of(cls, module: Module, data: Batch | Transitions) -> Self:
        if isinstance(data, Transitions):
            data.require_intact()
        batch = Batch.of(data, module) if isinstance(data, Transitions) else data
        values, next_values = _both_values(module, batch)
        if batch.rewards.numel() != values.numel():
            raise InputError(
                f"The module gives values of shape {tuple(values.shape)}, "
                f"but rewards has shape {tuple(batch.rewards.shape)}. Give it one output for each reward."
            )
        rewards, discount, ratios, terminated = (
            _by_row(name, getattr(batch, name), values) for name in ("rewards", "discount", "ratios", "terminated")
        )
        ahead = discount * (1 - terminated) * next_values
        return cls(values, ahead, (rewards + ahead - values).detach(), ratios)


def trainable(module: Module) -> list[Parameter]:
    if not isinstance(module, Module):
        raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    if not (parameters := [parameter for parameter in module.parameters() if parameter.requires_grad]):
        raise InputError("The module has no parameters that require a gradient, so there is nothing to learn.")
    return parameters


def tensor_like(like: Tensor, array: Floats | Flags) -> Tensor:
    # A copy, since PyTorch takes neither read-only nor reversed arrays.
    return torch.as_tensor(array.copy(), dtype=like.dtype, device=like.device)


def values_of(module: Module, features: Tensor) -> Tensor:
    values = module(features)
    if not isinstance(values, Tensor) or values.ndim > 2 or values.numel() % len(features):
        raise InputError("The module must return one tensor, of shape (n,), (n, 1) or (n, k) for n rows.")
    return values.reshape(len(features), -1)


def _both_values(module: Module, batch: Batch) -> tuple[Tensor, ...]:
    """V and V' from one pass. In two, a layer that uses a batch's statistics would make them different functions."""
    if batch.features.shape != batch.next_features.shape:
        raise InputError(
            f"features has shape {tuple(batch.features.shape)} but next_features has "
            f"{tuple(batch.next_features.shape)}; they must match."
        )
    if len(batch.features) == 1 and any(isinstance(part, _BatchNorm) and part.training for part in module.modules()):
        raise InputError(
            "Batch normalisation can't take its statistics from one transition. Learn from larger batches "
            "(batch_size=32 or more), use LayerNorm, or fix the statistics with module.eval()."
        )
    return values_of(module, torch.cat([batch.features, batch.next_features])).chunk(2)


def _by_row(name: str, given: Tensor | float, values: Tensor) -> Tensor:
    tensor = torch.as_tensor(given, dtype=values.dtype, device=values.device).detach()
    if tensor.shape not in ((), values.shape[:1], (len(values), 1), values.shape):
        raise InputError(f"{name} has shape {tuple(tensor.shape)}; give one value, or one for each row.")
    return tensor.reshape(len(values), -1) if tensor.ndim else tensor
