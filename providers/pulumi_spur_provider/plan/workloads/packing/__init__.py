"""Deterministic packing of items into bins on CPU, memory, GPUs and pod slots together.

A preview and its update must agree, so limits count steps, not time, and ties go to the lower index. Capacity is
checked in integers. Floats only rank choices, and only through the operations that IEEE 754 rounds alike everywhere.
"""

from .model import Item, Packing, Shortfall, Vector
from .stages import pack

__all__ = ["Item", "Packing", "Shortfall", "Vector", "pack"]
