"""Gradient TD for any PyTorch module: learners, and the same updates as loss functions."""

from tdlab.errors import MissingExtraError

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError("Neural networks need PyTorch. Install it with: pip install 'tdlab[torch]'") from error

from tdlab.nn.batches import Batch
from tdlab.nn.learners import GTD2, TD, TDC, TDRC, NetworkLearner
from tdlab.nn.losses import correction_head, gtd2_loss, secondary_weights, td_loss, tdc_loss, tdrc_loss

__all__ = [
    "GTD2",
    "TD",
    "TDC",
    "TDRC",
    "Batch",
    "NetworkLearner",
    "correction_head",
    "gtd2_loss",
    "secondary_weights",
    "td_loss",
    "tdc_loss",
    "tdrc_loss",
]
