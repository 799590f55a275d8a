"""A cheap hash of 32-bit words."""

import jax
import numpy as np


def mixed(words: jax.Array) -> jax.Array:
    """MurmurHash3's last steps: a one-to-one map, in which each bit of a word changes half of the result."""
    for shift, factor in ((16, 0x85EB_CA6B), (13, 0xC2B2_AE35)):
        words = (words ^ (words >> shift)) * np.uint32(factor)
    return words ^ (words >> 16)
