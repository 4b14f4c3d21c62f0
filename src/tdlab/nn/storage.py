"""Modules' and optimisers' states as plain arrays, so that nothing is pickled."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from tdlab.archive import within
from tdlab.errors import InputError

Arrays: TypeAlias = Mapping[str, NDArray[np.generic]]


def layout(module: Module) -> list[str]:
    """What a module must have in common with the one that was saved."""
    state = module.state_dict()
    return [f"{name} {tuple(entry.shape)} {entry.dtype}" for name, entry in state.items() if isinstance(entry, Tensor)]


def module_arrays(module: Module) -> Arrays:
    return {name: _array(name, entry) for name, entry in module.state_dict().items()}


def module_state(module: Module, arrays: Arrays) -> dict[str, Tensor]:
    """What `module.load_state_dict` takes, checked first, since that would fail halfway."""
    return {name: torch.tensor(arrays[name]).reshape(own.shape) for name, own in module.state_dict().items()}


def optimizer_arrays(optimizer: Optimizer) -> Arrays:
    """Named `PARAMETER/ENTRY/KIND`. The kind tells plain numbers from tensors, and those in the parameter's dtype."""
    arrays = {}
    for index, parameter in enumerate(_parameters(optimizer)):
        for name, entry in optimizer.state.get(parameter, {}).items():
            if isinstance(entry, int | float):
                arrays[f"{index}/{name}/number"] = np.array(entry)
            elif entry is not None:
                array = _array(name, entry)
                alike = entry.ndim and (entry.dtype, entry.device) == (parameter.dtype, parameter.device)
                arrays[f"{index}/{name}/{'alike' if alike else 'tensor'}"] = array
    return arrays


def restore_optimizer(optimizer: Optimizer, arrays: Arrays) -> None:
    # `load_state_dict` would change the dtype of scalars such as NAdam's, and with it their rounding.
    for index, parameter in enumerate(_parameters(optimizer)):
        for key, array in within(arrays, str(index)).items():
            name, kind = key.rsplit("/", 1)
            entry = array.item() if kind == "number" else torch.tensor(array)
            optimizer.state[parameter][name] = entry.to(parameter) if kind == "alike" else entry


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _array(name: str, entry: object) -> NDArray[np.generic]:
    if not isinstance(entry, Tensor) or entry.is_complex() or entry.is_sparse or not entry.isfinite().all():
        raise InputError(
            f"{name} can't be saved: it is not a dense tensor of finite, real numbers. Keep it out of the state_dict, "
            "as register_buffer(..., persistent=False) does."
        )
    return (entry.float() if entry.dtype == torch.bfloat16 else entry).numpy(force=True)
