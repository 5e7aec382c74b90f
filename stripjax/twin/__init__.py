"""The networks, loss, decoding and optimiser in PyTorch.

This is a second implementation, kept apart so that it can disagree: it shares the names of layers
and settings with the JAX code, and no arithmetic.
"""

from stripjax.twin.aligned_loss import aligned_loss_terms
from stripjax.twin.loss import Targets, loss_terms
from stripjax.twin.model import Model
from stripjax.twin.network import Network
from stripjax.twin.optimiser import Optimiser

__all__ = ["Model", "Network", "Optimiser", "Targets", "aligned_loss_terms", "loss_terms"]
