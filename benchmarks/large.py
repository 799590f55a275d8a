"""The memory of `classify`, and the time of one Hessian-vector product, as the size grows to a million.

python benchmarks/large.py
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from timing import peak_gib, timed

import nonconvex_jax as ncj

MAX_GIB = 2.0
MAX_GROWTH = 2.0  # Of the time per parameter, from the fastest size to the largest: caches allow some.


def chain(x: jax.Array, first_well: float) -> jax.Array:
    """Coupled wells with a critical point at x = 1, whose first coordinate sets its kind."""
    u = x - 1
    return (
        jnp.sum(u[1:] ** 2 + u[1:] ** 4) + jnp.sum(jnp.diff(u[1:]) ** 2) + first_well * u[0] ** 2 + u[0] ** 4
    )


def main() -> int:
    kinds = {1.0: ("MINIMUM", 0), -1.0: ("STRICT_SADDLE", 0), 0.0: ("MINIMUM", 1)}
    product = jax.jit(lambda x, v: ncj.hvp(chain, x, v, args=(1.0,)))
    per_parameter, right = [], True
    for size in (10**4, 10**5, 10**6):
        x = jnp.asarray(1 + 1e-5 * np.random.default_rng(0).normal(size=size))
        per_parameter.append(timed(lambda x=x: product(x, x), most=50).warm / size)
        print(f"{size:>9,} parameters: {per_parameter[-1] * 1e9:.2f} ns per parameter for one product")
        for first_well, expected in kinds.items():
            began = time.perf_counter()
            verdict = ncj.classify(chain, x, args=(first_well,))
            right &= (verdict.outcome.name, verdict.nullity) == expected
            seconds = time.perf_counter() - began
            print(f"    {verdict.outcome.name.lower()}, nullity {verdict.nullity}: {seconds:.1f} s")
    gib = peak_gib()
    print(f"peak memory of the process: {gib:.2f} GiB")
    return 0 if right and gib < MAX_GIB and per_parameter[-1] <= MAX_GROWTH * min(per_parameter) else 1


if __name__ == "__main__":
    sys.exit(main())
