"""The cheapest set of nodes that separates a graph's sources from its sinks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def cheapest_cut(
    costs: Mapping[Node, int], parents: Mapping[Node, Sequence[Node]], sinks: Collection[Node]
) -> set[Node]:
    """Nodes that cut each path from a source to a sink. Ties go to those nearest the sinks.

    The sources are the nodes of `costs` that `parents` lacks.
    """
    # Node k is the edge from 2k to 2k + 1. Flow runs from the sinks towards the sources.
    nodes = list(costs)
    number = {node: 2 * k for k, node in enumerate(nodes)}
    room: dict[int, dict[int, float]] = defaultdict(dict)
    for node, k in number.items():
        room[k][k + 1] = costs[node]
        for parent in parents.get(node, ()):
            room[k + 1][number[parent]] = math.inf
    ends = {k + 1 for node, k in number.items() if node not in parents}
    # What a failed search reached can never reach an end again.
    exhausted: set[int] = set()

    def augment(start: int) -> bool:
        before, queue = {start: start}, [start]
        for here in queue:
            if here in ends:
                path = []
                while here != start:
                    path.append((before[here], here))
                    here = before[here]
                amount = min(room[u][v] for u, v in path)
                for u, v in path:
                    room[u][v] -= amount
                    room[v][u] = room[v].get(u, 0) + amount
                return True
            for there, left in room[here].items():
                if left and there not in before and there not in exhausted:
                    before[there] = here
                    queue.append(there)
        exhausted.update(queue)
        return False

    for sink in sinks:
        while number[sink] not in exhausted and augment(number[sink]):
            pass
    return {node for node, k in number.items() if k in exhausted and k + 1 not in exhausted}
