"""How often does SGD teach a small network the XOR function? It needs Equinox."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import nonconvex_jax as ncj

rng = np.random.default_rng(0)
corners = rng.choice([-1.0, 1.0], size=(256, 2))
inputs, labels = corners + 0.2 * rng.normal(size=corners.shape), corners[:, 0] == corners[:, 1]


def study_of(width):
    def make(key):
        return eqx.nn.MLP(2, "scalar", width_size=width, depth=1, activation=jnp.tanh, key=key)

    # A study varies the arrays. The rest of the module is put back inside the objective.
    skeleton = eqx.filter(make(jax.random.key(0)), eqx.is_array, inverse=True)

    def logits(weights, x):
        return jax.vmap(eqx.combine(weights, skeleton))(x)

    def loss(weights, batch):
        x, y = batch
        decay = 3e-3 * optax.tree.norm(weights, squared=True)
        return optax.sigmoid_binary_cross_entropy(logits(weights, x), y).mean() + decay

    def accuracy(weights, data):
        return jnp.mean((logits(weights, data[0]) > 0) == data[1])

    study = ncj.run_study(
        loss,
        optax.sgd(0.2),
        starts=lambda key: eqx.filter(make(key), eqx.is_array),
        num_starts=200,
        args=(ncj.minibatch((inputs, labels), 32),),
        max_steps=8000,
    )
    return study, study.evaluate(accuracy) > 0.95


for width in (2, 4):
    study, has_learned = study_of(width)
    print(f"With {width} hidden units")
    print("  learned XOR:      ", study.rate(has_learned))
    print("  in a bad minimum: ", study.rate(~has_learned & study.mask("minimum")))
    print("  at a saddle:      ", study.rate("strict_saddle"))
