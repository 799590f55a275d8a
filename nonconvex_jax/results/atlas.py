"""Minima, the saddles between them, and the barriers that those make."""

import dataclasses
import functools
import math
from typing import Any, Literal, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from nonconvex_jax.core import checks
from nonconvex_jax.core.records import Columns, nested, part_of
from nonconvex_jax.points.table import PointTable
from nonconvex_jax.results import tables
from nonconvex_jax.results.critical_points import CriticalPoint, PointList, significant
from nonconvex_jax.results.rates import Estimate, Rate, percent
from nonconvex_jax.results.report import describe_params
from nonconvex_jax.results.schema import Schema
from nonconvex_jax.results.settings import Settings
from nonconvex_jax.results.storage import archive
from nonconvex_jax.results.study import Study

KEEP = "atlas"  # What a saved file says it holds.
StopReason = Literal["nothing_new", "budget", "interrupted"]
_STOPS = {
    "nothing_new": "The last round found nothing new. That is no proof that nothing is left.",
    "budget": "The searches ran out while more might be found: raise max_searches to go on.",
    "interrupted": "The search was interrupted.",
}


class Explored(Protocol):
    """What an atlas may ask of the objective."""

    def study(self) -> Study:
        """The gradient flow from the starts."""

    def descents(self, saddles: PointTable) -> list[np.ndarray]:
        """The flow down both sides of each saddle, as flat rows."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Atlas(tables.Shown):
    """What `explore` found. Print it for a report.

    Attributes:
        minima: A sequence of `CriticalPoint`, lowest first. Each rate is the share of the starts that the
            gradient flow takes there, which is zero for a minimum that was found only beyond a saddle.
        saddles: The same for saddles of any index. Each rate is the share of the searches that ended there.
        edges: A row (saddle, minimum, minimum) of positions for each saddle of index 1, or -1 for a side that
            leads to no minimum. The two are equal where a saddle joins two copies of one minimum.
        stop_reason: "nothing_new", "budget" or "interrupted".
        round_starts: How many searches had been made when each round began.
        settings: Those of the searches of index 1.
        origin: The experiment, for pictures that need the objective. None in an atlas that was loaded.
    """

    minima: PointList
    saddles: PointList
    edges: np.ndarray
    stop_reason: StopReason
    round_starts: np.ndarray
    settings: Settings
    origin: Explored | None = None

    @property
    def num_searches(self) -> int:
        return self.saddles.num_starts

    @property
    def unseen_mass(self) -> Estimate:
        """The chance that one more search finds a saddle that is not listed.

        The estimate is Good and Turing's: the share of searches that were alone at their saddle. The upper
        bound is that for the share of the latest searches that ended at a new one. Neither knows of
        saddles that these searches cannot reach.
        """
        table, before = self.saddles.table, max(int(self.round_starts[-1]), self.num_searches // 2)
        late = Rate.of(table.num_runs[table.first_run >= before].sum(), self.num_searches - before)
        alone = float(np.count_nonzero(table.num_runs == 1) / self.num_searches)
        return Estimate(alone, 0.0, max(late.high, alone))

    @property
    def num_unseen(self) -> float:
        """Chao's estimate of how many saddles are not listed. It errs low where some are much rarer."""
        once, twice = (int(np.count_nonzero(self.saddles.table.num_runs == n)) for n in (1, 2))
        return once * (once - 1) / (2 * (twice + 1))

    def barrier(self, a: int, b: int) -> float:
        """The least climb above minimum `a` that reaches minimum `b`, or infinity if no way is known.

        A saddle that is not listed could make it lower.
        """
        a, b = self._checked("a", a), self._checked("b", b)
        return 0.0 if a == b else self._summit(a, b) - float(self.minima.table.value[a])

    def path(self, a: int, b: int) -> list[CriticalPoint]:
        """Minimum `a`, a saddle, a minimum, and so on to `b`: the fewest that cross just that barrier."""
        kinds = self.minima, self.saddles
        return [kinds[step % 2][position] for step, position in enumerate(self.route(a, b))]

    def route(self, a: int, b: int) -> list[int]:
        """The same points, as their positions in `minima` and `saddles` by turns."""
        a, b = self._checked("a", a), self._checked("b", b)
        if a == b:
            return [a]
        if math.isinf(summit := self._summit(a, b)):
            raise ValueError(f"a is {a} and b is {b}, and no saddles that were found join those minima.")
        passes: np.ndarray = self.links[:, 0]
        heights: np.ndarray = self.saddles.table.value[passes]
        return _fewest_steps(self._graph(self.links[heights <= summit]), a, b)

    @functools.cached_property
    def links(self) -> np.ndarray:
        """The rows of `edges` that are the lowest way between two different minima, lowest saddle first."""
        edges = self.edges[(self.edges >= 0).all(1) & (self.edges[:, 1] != self.edges[:, 2])]
        edges = edges[np.argsort(self.saddles.table.value[edges[:, 0]], kind="stable")]
        return edges[np.sort(np.unique(np.sort(edges[:, 1:]), axis=0, return_index=True)[1])]

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each minimum, then each saddle, and the minima that it joins."""
        sides = np.full((len(self.minima) + len(self.saddles), 2), -1)
        sides[len(self.minima) + self.edges[:, 0]] = self.edges[:, 1:]
        positions = [*range(len(self.minima)), *range(len(self.saddles))]
        records = zip(positions, self.minima.records() + self.saddles.records(), sides.tolist())
        return tables.dataframe(
            [{"position": i, **row, "side_a": a, "side_b": b} for i, row, (a, b) in records]
        )

    def to_networkx(self) -> Any:
        """A `networkx.MultiGraph`: a node for each minimum, and an edge keyed by each saddle between two.

        Nodes and edges have the attributes `value` and `params`.
        """
        graph = tables.optional_import("networkx", extra="networkx").MultiGraph()
        for position, point in enumerate(self.minima):
            graph.add_node(position, value=point.value, params=point.params)
        for saddle, a, b in self.edges[(self.edges >= 0).all(1)].tolist():
            graph.add_edge(a, b, saddle, value=self.saddles[saddle].value, params=self.saddles[saddle].params)
        return graph

    def summary(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON. Each point's parameters are one flat list."""
        return {
            "settings": dataclasses.asdict(self.settings),
            "minima": self.minima.as_data(),
            "saddles": self.saddles.as_data(),
            "edges": self.edges.tolist(),
            "num_searches": self.num_searches,
            "num_rounds": len(self.round_starts),
            "stop_reason": self.stop_reason,
            "unseen_mass": self.unseen_mass.as_data(),
            "num_unseen": self.num_unseen,
        }

    def save(self, path: Any) -> None:
        """Write one `.npz` for `load`, atomically. It replaces any file of that name but a checkpoint."""
        columns = nested("minima", self.minima.table.columns()) | nested(
            "saddles", self.saddles.table.columns()
        )
        columns |= {
            "edges": self.edges,
            "round_starts": self.round_starts,
            "stop": np.array(self.stop_reason),
        }
        columns["totals"] = np.array([self.minima.num_starts, self.num_searches])
        archive.write(path, Schema(self.minima.layout, self.settings).as_saved(KEEP), columns)

    @classmethod
    def from_columns(cls, columns: Columns, schema: Schema) -> "Atlas":
        minima, saddles = (
            PointList(PointTable.from_columns(part_of(name, columns)), None, schema.layout, int(total), 0.95)
            for name, total in zip(("minima", "saddles"), columns["totals"])
        )
        return cls(
            minima,
            saddles,
            columns["edges"],
            columns["stop"].item(),
            columns["round_starts"],
            schema.settings,
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"origin": None}  # Traced programs cannot be pickled.

    def _checked(self, name: str, minimum: Any) -> int:
        if not len(self.minima):
            raise ValueError(f"{name} is {minimum!r}, but the atlas has no minima.")
        return checks.count(name, minimum, least=0, most=len(self.minima) - 1)

    def _graph(self, links: np.ndarray) -> Any:
        """Each entry is one more than the position of its saddle."""
        shape = (len(self.minima),) * 2
        ends = links[:, 1:].astype(np.int32)
        one_way = sparse.csr_array((links[:, 0] + 1.0, (ends[:, 0], ends[:, 1])), shape)
        return one_way + one_way.T

    @functools.cached_property
    def _tree(self) -> Any:
        """The way through it between any two minima has the lowest summit of all."""
        by_height = np.column_stack([np.arange(len(self.links)), self.links[:, 1:]])
        tree = csgraph.minimum_spanning_tree(self._graph(by_height))
        return self._graph(self.links[tree.data.astype(int) - 1])

    def _summit(self, a: int, b: int) -> float:
        saddles = _fewest_steps(self._tree, a, b)[1::2]
        return float(self.saddles.table.value[saddles].max()) if saddles else math.inf

    def _sections(self) -> list[tables.Section]:
        points = _counted(len(self.minima), "minimum", "minima"), _counted(len(self.saddles), "saddle")
        runs = _counted(self.minima.num_starts, "start"), _counted(self.num_searches, "search", "searches")
        rounds = _counted(len(self.round_starts), "round")
        heading = [
            f"{' and '.join(points)}, from {' and '.join(runs)} in {rounds}",
            describe_params(self.settings),
        ]
        sides = {
            saddle: " and ".join(str(m) if m >= 0 else "none" for m in pair)
            for saddle, *pair in self.edges.tolist()
        }
        unseen = self.unseen_mass
        num_parts = csgraph.connected_components(self._tree)[0] if len(self.minima) else 0
        lost = {
            "Starts that reached no minimum": self.minima.unlisted_rate,
            "Searches that reached no saddle": self.saddles.unlisted_rate,
        }
        notes = [
            *(f"{name}: {rate.count:,} of {rate.total:,}" for name, rate in lost.items() if rate.count),
            _STOPS[self.stop_reason],
            f"Chance that one more search finds a new saddle: about {percent(unseen.estimate)}, "
            f"at most {percent(unseen.high)}",
            *[f"Saddles not yet seen: perhaps {self.num_unseen:,.0f}, or more"] * (self.num_unseen >= 1),
            *[f"The minima fall into {num_parts:,} groups that no known saddle joins."] * (num_parts > 1),
        ]
        return [
            heading,
            *_listed(
                self.minima, "minimum", "starts", {"barrier to 0": lambda i: _height(self.barrier(i, 0))}
            ),
            *_listed(
                self.saddles,
                "saddle",
                "searches",
                {"index": lambda i: str(self.saddles[i].index), "joins": lambda i: sides.get(i, "")},
            ),
            notes,
        ]


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _height(barrier: float) -> str:
    return f"{barrier:.6g}" if math.isfinite(barrier) else "unknown"


def _listed(points: PointList, name: str, runs: str, more: dict[str, Any]) -> list[tables.Section]:
    shown, table = range(len(points))[: PointList.ROWS_SHOWN], points.table
    rows = [
        [
            str(i),
            significant(table.value[i], table.value_error[i], 7),
            *(cell(i) for cell in more.values()),
            f"{table.num_runs[i]:,}",
        ]
        for i in shown
    ]
    return points.with_places([[name, "value", *more, runs], *rows]) if rows else []


def _fewest_steps(graph: Any, a: int, b: int) -> list[int]:
    """Minima and saddles by turns, or nothing if there is no way."""
    toward_b, route = csgraph.breadth_first_order(graph, b)[1], [a]
    while (here := route[-1]) != b:
        if (onward := int(toward_b[here])) < 0:
            return []
        route += [int(graph[here, onward]) - 1, onward]
    return route
