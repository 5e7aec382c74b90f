"""Comparing JAX with PyTorch: any pair of modules, or a config's network with its twin."""

from stripjax.parity.chart import plot
from stripjax.parity.comparison import Comparison, Difference
from stripjax.parity.modules import compare, load_into
from stripjax.parity.network import compare_network

__all__ = ["Comparison", "Difference", "compare", "compare_network", "load_into", "plot"]
