"""A picture of a model's graph."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from betheopt.foundations.errors import ModelError
from betheopt.foundations.kinds import Kind
from betheopt.plot.drawing import axes_or_new, check_drawable, name_vertices
from betheopt.verbs.checks import check_model

if TYPE_CHECKING:
    from betheopt.verbs.types import Model

_VARIABLES = {Kind.DISCRETE: "cardinalities", Kind.CONTINUOUS: "boxes", Kind.GAUSSIAN: "shift"}
# A graph, its vertices' positions, and the side and name of each vertex that shows one.
Drawing = tuple[nx.Graph, dict[Any, Any], dict[Any, tuple[int, Any]]]


def factor_graph(model: "Model", ax: Axes | None = None, base: "Model | None" = None) -> Axes:
    """The model's graph, with squares for nodes or factors, and circles for variables.

    Args:
        model: Any model. A real-stable model's variables are the edges between its two sides.
        ax: The axes to draw on. None makes a new figure.
        base: The model that `model` covers. Each copy then shows the name and the colour of its
            node or variable there.

    Returns:
        The axes.

    Raises:
        TooLargeError: If there are over about 2,000 vertices.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
        >>> len(bo.plot.factor_graph(model).collections[0].get_segments())
        9
    """
    check_model(model, "factor_graph")
    copied = _size(model) if base is None else _copied(model, base)
    draw = _two_sides if model.kind is Kind.STABLE else _factors
    graph, pos, shown = draw(model, model if base is None else base, copied)
    ax, size = axes_or_new(ax), min(400, 12_000 / max(len(graph), 1))
    nx.draw_networkx_edges(graph, pos, ax=ax, edge_color="0.6")
    palette = dict(
        zip(dict.fromkeys(shown.values()), cycle(colormaps["Set3"].colors), strict=False)
    )
    for shape, is_factor, plain in (("s", True, "0.8"), ("o", False, "lightskyblue")):
        own = [vertex for vertex in graph if isinstance(vertex, tuple) == is_factor]
        colours = [to_rgb(palette[shown[v]] if base and v in shown else plain) for v in own]
        nx.draw_networkx_nodes(graph, pos, own, size, colours or plain, shape, ax=ax)
    name_vertices(ax, pos, {vertex: name for vertex, (_, name) in shown.items()})
    return ax


def _size(model: Any) -> int:
    """The number of edges of a real-stable model, or of variables of another."""
    if model.kind is Kind.STABLE:
        return model.layout.size
    return len(getattr(model, _VARIABLES[model.kind]))


def _copied(model: Any, base: Any) -> int:
    """The size of a cover's base."""
    check_model(base, "factor_graph")
    if base.kind is not model.kind or not _size(base) or _size(model) % _size(base):
        raise ModelError("the model is not a cover of base")
    return _size(base)


def _two_sides(model: Any, base: Any, edges: int) -> Drawing:
    check_drawable(len(model.left.ranks) + len(model.right.ranks) + model.layout.size // 10)
    pos, shown = {}, {}
    for k, (side, below) in enumerate(((model.left, base.left), (model.right, base.right))):
        numbers = side.numbers.copy()
        numbers[side.owner] = below.numbers[below.owner[np.arange(side.size) % max(edges, 1)]]
        seen = np.argsort(side.numbers)[: model.node_count(k)]
        for number, name in enumerate(base.layout.node_names(k, numbers[seen])):
            pos[k, number], shown[k, number] = (k, -(number + 0.5) / len(seen)), (k, name)
    graph, drawn = nx.empty_graph(pos), np.flatnonzero(~model.forbidden[: model.layout.shown])
    rows, cols = (side.numbers[side.owner[drawn]] for side in (model.left, model.right))
    graph.add_edges_from(((0, i), (1, j)) for i, j in zip(rows, cols, strict=True))
    return graph, pos, shown


def _factors(model: Any, base: Any, variables: int) -> Drawing:
    scopes = list(model.scopes)
    check_drawable(len(scopes))
    graph = nx.Graph(((0, a), i) for a, scope in enumerate(scopes) for i in scope)
    labels = range(variables) if getattr(base, "labels", None) is None else base.labels
    shown = {i: (0, labels[i % variables]) for i in graph if not isinstance(i, tuple)}
    # Kamada and Kawai's layout is the neater, but slow, and it piles up separate parts.
    is_simple = 0 < len(graph) < 300 and nx.is_connected(graph)
    pos = nx.kamada_kawai_layout(graph) if is_simple else nx.spring_layout(graph, seed=0)
    return graph, pos, shown
