"""Does a topic model find the same topics from every start?

A table of word frequencies is factored into documents' shares of topics, and topics' shares of words. The
rows of both factors are probability vectors.
"""

import jax.numpy as jnp
import numpy as np

import nonconvex_jax as ncj

rng = np.random.default_rng(1)
topics, shares = rng.dirichlet(np.full(12, 0.1), size=5), rng.dirichlet(np.full(5, 0.1), size=16)
frequencies = np.array([rng.multinomial(200, row) / 200 for row in shares @ topics])


def loss(factors, table):
    return jnp.sum((factors["shares"] @ factors["topics"] - table) ** 2)


like = {"shares": np.zeros((16, 3)), "topics": np.zeros((3, 12))}  # Three topics, where the truth has five.
study = ncj.run_study(
    loss, starts=ncj.uniform(like, 0, 1), num_starts=200, args=(frequencies,), space=ncj.Simplex()
)
# Renumbering the topics changes nothing, so points of equal value count as one.
print(study.critical_points("value"))
print("Entries that are exactly zero, in the best fit:", study.num_active[study.value.argmin()])
