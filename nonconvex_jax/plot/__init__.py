"""Pictures, on matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes."""

from nonconvex_jax.plot import style
from nonconvex_jax.plot.atlases import connections, disconnectivity, path
from nonconvex_jax.plot.curves import convergence, final_values, survival
from nonconvex_jax.plot.maps import basins, trajectories
from nonconvex_jax.plot.rare import rare_rate
from nonconvex_jax.plot.rates import outcomes, phase_diagram, sweep
from nonconvex_jax.plot.spectra import spectrum

__all__ = [
    "basins",
    "connections",
    "convergence",
    "disconnectivity",
    "final_values",
    "outcomes",
    "path",
    "phase_diagram",
    "style",
    "rare_rate",
    "spectrum",
    "survival",
    "sweep",
    "trajectories",
]
