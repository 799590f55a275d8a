"""A search for saddles of a chosen index, from Hessian-vector products alone."""

from nonconvex_jax.methods.saddles.search import SaddleSearch, saddle_search

__all__ = ["SaddleSearch", "saddle_search"]
