"""Each method's update, as a loss whose gradient is minus its mean over the rows.

One `backward` serves the module and the secondary weights. No method descends a function that a batch could
estimate, so a loss's own value is only for watching: it is the mean of ρδ².
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import Linear, Module, ParameterList

from tdlab.errors import InputError
from tdlab.nn.batches import Batch, Errors, trainable
from tdlab.transitions import Transitions


def secondary_weights(module: Module) -> ParameterList:
    """h, for GTD2 and TDC: a zero for each parameter that the module learns."""
    return ParameterList(torch.zeros_like(parameter) for parameter in trainable(module))


def correction_head(module: Module) -> Linear:
    """For TDRC: a second output layer, all zeros, beside the module's last `Linear`."""
    layer = _last_layer(module)
    head = Linear(layer.in_features, layer.out_features, layer.bias is not None, "meta", layer.weight.dtype)
    for parameter in head.to_empty(device=layer.weight.device).parameters():
        torch.nn.init.zeros_(parameter)
    return head


def td_loss(module: Module, batch: Batch | Transitions) -> Tensor:
    """θ += αρδ∇V."""
    errors = Errors.of(module, batch)
    return _loss(errors, _corrected_td(errors, 0.0))


def gtd2_loss(module: Module, secondary: Iterable[Tensor], batch: Batch | Transitions) -> Tensor:
    """θ += αρ(p(∇V - γ∇V') - (δ - p)∇²V h) and h += βρ(δ - p)∇V, where p = h·∇V."""
    errors = Errors.of(module, batch)
    expected, curvature = _tangent_regression(module, list(secondary), errors)
    return _loss(errors, (errors.ratios * expected * (errors.ahead - errors.values)).sum() + curvature)


def tdc_loss(module: Module, secondary: Iterable[Tensor], batch: Batch | Transitions) -> Tensor:
    """θ += αρ(δ∇V - γp∇V' - (δ - p)∇²V h), with p and h as in GTD2."""
    errors = Errors.of(module, batch)
    expected, curvature = _tangent_regression(module, list(secondary), errors)
    return _loss(errors, _corrected_td(errors, expected) + curvature)


def tdrc_loss(module: Module, head: Module, batch: Batch | Transitions, regularization: float = 1.0) -> Tensor:
    """θ += αρ(δ∇V - γp∇V') and ψ += β(ρ(δ - p)∇p - regularization × ψ), where p is the head's output.

    The head reads what the module's last `Linear` reads, and sends no gradient into the module.
    """
    hidden: list[Tensor] = []
    with _last_layer(module).register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0].detach())):
        errors = Errors.of(module, batch)
    if not hidden or (expected := head(hidden[-1])).numel() != 2 * errors.values.numel():
        raise InputError("TDRC needs the module's last torch.nn.Linear to be its output layer. Define that one last.")
    expected = expected.reshape(2, *errors.values.shape)[0]  # The second half is of the next states.
    misfit = (errors.ratios * (errors.td_errors - expected) ** 2).sum()
    size = len(expected) * sum(parameter.square().sum() for parameter in head.parameters())
    return _loss(errors, _corrected_td(errors, expected.detach()) + (misfit + regularization * size) / 2)


def _corrected_td(errors: Errors, expected: Tensor | float) -> Tensor:
    return (errors.ratios * (expected * errors.ahead - errors.td_errors * errors.values)).sum()


def _tangent_regression(module: Module, secondary: list[Tensor], errors: Errors) -> tuple[Tensor, Tensor]:
    """Each row's p = h·∇V, and a term whose gradient is Σρ(δ - p)∇²V h in θ and -Σρ(δ - p)∇V in h."""
    parameters = trainable(module)
    if [h.shape for h in secondary] != [parameter.shape for parameter in parameters]:
        raise InputError("The secondary weights don't match the module. Make them with secondary_weights(module).")

    def along(directions: list[Tensor], row_weights: Tensor) -> Tensor:
        slopes = torch.autograd.grad(errors.values, parameters, row_weights, create_graph=True, materialize_grads=True)
        return torch.stack([(slope * h).sum() for slope, h in zip(slopes, directions, strict=True)]).sum()

    # Σu(h·∇V) is linear in the row weights u, so its gradient in them is every row's p at once.
    probe = torch.zeros_like(errors.values, requires_grad=True)
    (expected,) = torch.autograd.grad(along([h.detach() for h in secondary], probe), probe)
    # h climbs the term that θ descends. This has h's value, and the opposite gradient.
    reversed_secondary = [2 * h.detach() - h for h in secondary]
    return expected, along(reversed_secondary, errors.ratios * (errors.td_errors - expected))


def _loss(errors: Errors, total: Tensor) -> Tensor:
    return (errors.ratios * errors.td_errors**2).mean() + (total - total.detach()) / len(errors.values)


def _last_layer(module: Module) -> Linear:
    if not (layers := [layer for layer in module.modules() if isinstance(layer, Linear)]):
        raise InputError("TDRC needs a module that ends in a torch.nn.Linear. Add one, or use GTD2 or TDC.")
    return layers[-1]
