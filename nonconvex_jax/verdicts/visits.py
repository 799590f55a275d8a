"""Whether the points of a cloud all belong to one critical point. The arrays may be NumPy's or JAX's."""

from typing import Any, NamedTuple


class Visits(NamedTuple):
    radius: Any
    points: Any  # The mean of the iterates before the cloud's, the iterate farthest from that, and the last.


class Landing(NamedTuple):
    """Where Newton's method took each of those points, which lie along the last axis."""

    travel: Any  # In radii.
    miss: Any  # From the cloud's own critical point, in radii.
    fall: Any  # In value, on the way.
    gap: Any  # In value, from that critical point, less the rounding of values.

    def is_home(self, is_flat: Any) -> Any:
        """On a manifold, a point lands elsewhere, but at the same level."""
        xp = self.travel.__array_namespace__()
        is_back = xp.where(is_flat[..., None], self.gap <= 0.1 * xp.abs(self.fall), self.miss <= 0.25)
        return xp.all(is_back, axis=-1) & (self.travel[..., 0] <= 2)
