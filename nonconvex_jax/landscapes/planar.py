"""Classic problems in one and two dimensions."""

import jax
import jax.numpy as jnp
import numpy as np

from nonconvex_jax.landscapes.base import Landscape
from nonconvex_jax.landscapes.ingredients import both_signs, cast
from nonconvex_jax.problem.starts import uniform


def negative_square() -> Landscape:
    """-w^2: gradient descent stays on the maximum at 0, and diverges from every other start."""

    def objective(w: jax.Array) -> jax.Array:
        return -(w[0] ** 2)

    known = {"saddles": np.zeros((1, 1)), "lipschitz": 2.0}
    return Landscape("negative_square", objective, uniform((1,), -1, 1), known=known)


def monkey_saddle() -> Landscape:
    """x^3 - 3xy^2: a saddle whose Hessian is zero. There is no minimum, and almost every run diverges."""

    def objective(w: jax.Array) -> jax.Array:
        return w[0] ** 3 - 3 * w[0] * w[1] ** 2

    known = {"degenerate_saddles": np.zeros((1, 2))}
    return Landscape("monkey_saddle", objective, uniform((2,), -1, 1), known=known)


def nesterov() -> Landscape:
    """Nesterov's example: a strict saddle that attracts exactly the line y = 0.

    It is x^2/2 + y^4/4 - y^2/2, from [-1, 1] x [-2, 2].
    """

    def objective(w: jax.Array) -> jax.Array:
        return w[0] ** 2 / 2 + w[1] ** 4 / 4 - w[1] ** 2 / 2

    known = {
        "minima": np.array([[0.0, -1.0], [0.0, 1.0]]),
        "saddles": np.zeros((1, 2)),
        "min_value": -0.25,
        "lipschitz": 11.0,  # On the box of starts.
    }
    return Landscape("nesterov", objective, uniform((2,), [-1, -2], [1, 2]), known=known)


def himmelblau() -> Landscape:
    """Himmelblau's function: four global minima, four saddles and a maximum.

    It is (x^2 + y - 11)^2 + (x + y^2 - 7)^2, from [-5, 5]^2.
    """

    def objective(w: jax.Array) -> jax.Array:
        return (w[0] ** 2 + w[1] - 11) ** 2 + (w[0] + w[1] ** 2 - 7) ** 2

    minima = [[3, 2], [-2.805118, 3.131313], [-3.779310, -3.283186], [3.584428, -1.848127]]
    saddles = [[3.385154, 0.073852], [0.086678, 2.884255], [-3.073026, -0.081353], [-0.127961, -1.953715]]
    known = {
        "minima": np.array(minima),
        "saddles": np.array([*saddles, [-0.270845, -0.923039]]),
        "min_value": 0.0,
    }
    return Landscape("himmelblau", objective, uniform((2,), -5, 5), known=known)


def muller_brown() -> Landscape:
    """The Muller-Brown surface: three minima of different depths, joined by two saddles.

    It is a sum of four exponentials of quadratics, from [-1.5, 1.2] x [-0.5, 2].
    """
    # One column for each term: its height, the coefficients of x^2, xy and y^2, and its center.
    terms = [
        [-200, -100, -170, 15],
        [-1, -1, -6.5, 0.7],
        [0, 0, 11, 0.6],
        [-10, -10, -6.5, 0.7],
        [1, 0, -0.5, -1],
        [0, 0.5, 1.5, 1],
    ]

    def objective(w: jax.Array) -> jax.Array:
        height, xx, xy, yy, center_x, center_y = (cast(row, w) for row in terms)
        x, y = w[0] - center_x, w[1] - center_y
        return jnp.sum(height * jnp.exp(xx * x**2 + xy * x * y + yy * y**2))

    known = {
        "minima": np.array([[-0.558224, 1.441726], [0.623499, 0.028038], [-0.050011, 0.466694]]),
        "saddles": np.array([[0.212487, 0.292988], [-0.822002, 0.624313]]),
        "min_value": -146.699517,
    }
    return Landscape("muller_brown", objective, uniform((2,), [-1.5, -0.5], [1.2, 2]), known=known)


def six_hump_camel() -> Landscape:
    """The six-hump camel: six minima, of which two are global, seven saddles and two maxima.

    It is (4 - 2.1x^2 + x^4/3)x^2 + xy + (4y^2 - 4)y^2, from [-3, 3] x [-2, 2].
    """

    def objective(w: jax.Array) -> jax.Array:
        x, y = w[0], w[1]
        return (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2

    saddles = [[1.109205, -0.768268], [1.638068, 0.228674], [1.296070, 0.605084], [1.230230, 0.162335]]
    known = {
        "minima": both_signs([[0.089842, -0.712656], [1.703607, -0.796084], [1.607105, 0.568651]]),
        "saddles": np.concatenate([np.zeros((1, 2)), both_signs(saddles)]),
        "min_value": -1.031628,
    }
    return Landscape("six_hump_camel", objective, uniform((2,), [-3, -2], [3, 2]), known=known)
