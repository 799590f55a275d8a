"""Neural networks whose losses have closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.core import checks
from nonconvex_jax.landscapes.base import Landscape
from nonconvex_jax.landscapes.ingredients import cast, generator, orthonormal
from nonconvex_jax.methods import gd
from nonconvex_jax.problem.starts import normal

# By k, for n = k: the runs out of 1,000 that ended at a spurious minimum in the data that Safran and Shamir
# released (github.com/ItaySafran/OneLayerGDconvergence), and the loss at the common ones.
_SPURIOUS_COUNTS = {6: 3, 8: 126, 10: 346, 12: 585, 14: 736, 16: 851, 18: 900, 20: 949}
_SPURIOUS_VALUES = {
    6: [0.025081],
    8: [0.021508],
    10: [0.018702, 0.035327],
    12: [0.016524, 0.031551, 0.045458],
}


def deep_linear(depth: int = 3, width: int = 2, seed: int = 0) -> Landscape:
    """|W_depth ... W_1 - T|^2/2: the origin is a strict saddle at depth 2, and a degenerate one beyond.

    This is a linear network's loss on whitened inputs. The parameters are the layers, first to last.

    Args:
        depth: The number of layers.
        width: The size of each square layer, and of T, whose singular values are spread over [1, 2].
        seed: Chooses the singular vectors of T.
    """
    depth, width = checks.count("depth", depth, least=2), checks.count("width", width)
    rng = generator(seed)
    target = orthonormal(rng, width, width) * np.linspace(1, 2, width) @ orthonormal(rng, width, width)

    def objective(layers: jax.Array) -> jax.Array:
        product = functools.reduce(lambda below, layer: layer @ below, list(layers))
        return jnp.sum((product - cast(target, layers)) ** 2) / 2

    known = {
        "minima": np.stack([target, *[np.eye(width)] * (depth - 1)])[None],
        "saddles" if depth == 2 else "degenerate_saddles": np.zeros((1, depth, width, width)),
        "min_value": 0.0,
        "nullity": (depth - 1) * width**2,
        "matrix": target,
    }
    return Landscape("deep_linear", objective, normal((depth, width, width), width**-0.5), known=known)


def two_layer_relu(k: int = 6, n: int | None = None) -> Landscape:
    """A ReLU network learning another on Gaussian inputs: spurious minima are common from k = 8 on.

    The loss is E(sum_i relu(w_i'x) - sum_j relu(x_j))^2 / 2, in closed form. The starts and the step are
    those of Safran and Shamir (2018). The loss has a kink wherever a row w_i is zero. Raise
    `max_steps` for larger k. With n > k the global minima are degenerate, and GD approaches them very slowly.

    Args:
        k: The number of inputs, and of the teacher's neurons.
        n: The number of the student's neurons, which are the rows of the parameters. By default k.
    """
    k = checks.count("k", k, least=2)
    n = k if n is None else checks.count("n", n)
    teacher_term = k / 4 + k * (k - 1) / (4 * np.pi)

    def objective(w: jax.Array) -> jax.Array:
        norms = jnp.linalg.norm(w, axis=1)
        units = w / jnp.where(norms > 0, norms, 1)[:, None]
        # Each row of `units` is also that neuron's cosines with the teacher's, which are the axes.
        overlaps = _kernel(units @ units.T) @ norms / 2 - jnp.sum(_kernel(units), axis=1)
        return norms @ overlaps + teacher_term

    known: dict[str, object] = {}
    if n >= k:
        copies = np.eye(k)[np.arange(n) % k]  # Parallel neurons share the work of one; parting them is flat.
        known |= {"minima": (copies / copies.sum(axis=0))[None], "min_value": 0.0, "nullity": (n - k) * k}
    if n == k and k in _SPURIOUS_COUNTS:
        known["published_spurious"] = _SPURIOUS_COUNTS[k], 1000
    if n == k and k in _SPURIOUS_VALUES:
        known["minimum_values"] = np.array([0.0, *_SPURIOUS_VALUES[k]])
    return Landscape("two_layer_relu", objective, normal((n, k), k**-0.5), method=gd(0.1), known=known)


@jax.custom_jvp
def _kernel(cosine: jax.Array) -> jax.Array:
    """E relu(u'x) relu(v'x), for unit vectors with this cosine.

    Its two terms have infinite derivatives at a cosine of 1, which cancel. Autodiff would give NaN there.
    """
    return _sine(cosine) / (2 * np.pi) + cosine * _slope(cosine)


@jax.custom_jvp
def _slope(cosine: jax.Array) -> jax.Array:
    return (np.pi - jnp.arccos(jnp.clip(cosine, -1, 1))) / (2 * np.pi)


def _bend(cosine: jax.Array) -> jax.Array:
    # 1/sine is always multiplied by the square of the cosine's gradient, sine^2, so the limit is zero.
    inside = jnp.abs(cosine) < 1
    return jnp.where(inside, 1 / (2 * np.pi * _sine(jnp.where(inside, cosine, 0))), 0)


def _sine(cosine: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.maximum((1 - cosine) * (1 + cosine), 0))


_kernel.defjvp(lambda primals, tangents: (_kernel(*primals), _slope(*primals) * tangents[0]))
_slope.defjvp(lambda primals, tangents: (_slope(*primals), _bend(*primals) * tangents[0]))
