"""Which shapes can eight argon atoms take, and how hard is it to go from one to another?"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import nonconvex_jax as ncj

first, second = np.triu_indices(8, 1)


def energy(atoms):
    """Lennard-Jones, in units of the pair's depth and size. No symmetry is declared."""
    inverse_sixth = jnp.sum((atoms[first] - atoms[second]) ** 2, axis=1) ** -3
    return 4 * jnp.sum(inverse_sixth**2 - inverse_sixth)


atlas = ncj.explore(energy, starts=ncj.uniform((8, 3), 0, 1.8))
print(atlas)

highest = len(atlas.minima) - 1
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
ncj.plot.disconnectivity(atlas, ax=left)
ncj.plot.path(atlas, highest, 0, ax=right)
plt.show()
