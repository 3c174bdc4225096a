"""Classes of `collections`, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any

from loopgrad.support.attributes import Model


class _Collection(Model):
    _items: Any

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Any:
        return iter(self._items)

    def __reversed__(self) -> Any:
        return reversed(self._items)

    def __contains__(self, item: Any) -> bool:
        return item in self._items

    def __setitem__(self, key: Any, item: Any) -> None:
        self._items[key] = item

    def __delitem__(self, key: Any) -> None:
        del self._items[key]

    def clear(self) -> None:
        self._items.clear()


class Deque(_Collection):
    ORIGINAL = collections.deque

    def __init__(self, iterable: Iterable[Any] = (), maxlen: int | None = None) -> None:
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self._items, self.maxlen = list(iterable), maxlen
        if maxlen is not None:
            self._items = self._items[max(len(self._items) - maxlen, 0) :]

    def __getitem__(self, index: int) -> Any:
        if isinstance(index, slice):
            raise TypeError("sequence index must be integer, not 'slice'")
        return self._items[index]

    def __eq__(self, other: object) -> Any:
        return isinstance(other, collections.deque) and self._items == list(other)

    def __repr__(self) -> str:
        if self.maxlen is None:
            return f"deque({self._items})"
        return f"deque({self._items}, maxlen={self.maxlen})"

    def __copy__(self) -> Deque:
        return Deque(self._items, self.maxlen)

    def copy(self) -> Deque:
        return self.__copy__()

    def append(self, item: Any, /) -> None:
        self._items.append(item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop(0)

    def appendleft(self, item: Any, /) -> None:
        self._items.insert(0, item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop()

    def extend(self, iterable: Iterable[Any], /) -> None:
        for item in list(iterable) if isinstance(iterable, collections.deque) else iterable:
            self.append(item)

    def __iadd__(self, iterable: Iterable[Any]) -> Deque:
        self.extend(iterable)
        return self

    def pop(self) -> Any:
        return self._items.pop()

    def popleft(self) -> Any:
        return self._items.pop(0)


class _Mapping(_Collection):
    def __eq__(self, other: Any) -> Any:
        return isinstance(other, dict) and self._items == dict(other)

    def keys(self) -> Any:
        return self._items.keys()

    def values(self) -> Any:
        return self._items.values()

    def items(self) -> Any:
        return self._items.items()

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self._items.get(key, default)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        return self._items.setdefault(key, default)

    def pop(self, key: Any, /, *default: Any) -> Any:
        return self._items.pop(key, *default)


class DefaultDict(_Mapping):
    ORIGINAL = collections.defaultdict

    def __init__(self, default_factory: Any = None, /, *args: Any, **kwargs: Any) -> None:
        if default_factory is not None and not callable(default_factory):
            raise TypeError("first argument must be callable or None")
        self._items, self.default_factory = dict(*args, **kwargs), default_factory

    def __getitem__(self, key: Any) -> Any:
        if key not in self._items and self.default_factory is not None:
            self._items[key] = self.default_factory()
        return self._items[key]

    def __repr__(self) -> str:
        return f"defaultdict({self.default_factory}, {self._items})"

    def __copy__(self) -> DefaultDict:
        return DefaultDict(self.default_factory, self._items)

    def copy(self) -> DefaultDict:
        return self.__copy__()

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        self._items.update(*args, **kwargs)


class Counter(_Mapping):
    ORIGINAL = collections.Counter

    def __init__(self, iterable: Any = None, /, **counts: Any) -> None:
        self._items = {}
        self.update(iterable, **counts)

    def __getitem__(self, key: Any) -> Any:
        return self._items.get(key, 0)

    def __delitem__(self, key: Any) -> None:
        self._items.pop(key, None)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, collections.Counter):  # A missing key counts as 0.
            return all([self[key] == other[key] for key in [*self, *other]])
        return super().__eq__(other)

    def __repr__(self) -> str:
        return f"Counter({dict(self.most_common())})" if self._items else "Counter()"

    def __copy__(self) -> Counter:
        return Counter(self._items)

    def copy(self) -> Counter:
        return self.__copy__()

    def _add(self, source: Any, sign: int) -> None:
        if isinstance(source, dict):
            for key, count in source.items():
                self[key] += sign * count
        elif source is not None:
            for key in source:
                self[key] += sign

    def update(self, iterable: Any = None, /, **counts: Any) -> None:
        self._add(iterable, 1)
        self._add(counts, 1)

    def subtract(self, iterable: Any = None, /, **counts: Any) -> None:
        self._add(iterable, -1)
        self._add(counts, -1)

    def total(self) -> Any:
        return sum(self._items.values())

    def most_common(self, n: int | None = None) -> list[tuple[Any, Any]]:
        ranked = sorted(self._items.items(), key=lambda item: item[1], reverse=True)
        return ranked if n is None else ranked[: max(n, 0)]
