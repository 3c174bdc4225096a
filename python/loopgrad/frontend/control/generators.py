"""The objects that generator functions return.

A loop over one is inverted: the generator's code is traced, with the loop's body at each `yield`.
So its loops stay what they are. Only a generator that is used item by item, as by `next`, becomes a
state machine (`interpreter/resumable.py`).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Any

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.control import prelude
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.control.iterables import IndexedIterable, Yielded
from loopgrad.frontend.syntax.frames import Closure
from loopgrad.frontend.tracer.objects import Object
from loopgrad.frontend.tracer.trace import current, prefer_static


def resumable_key(function: Closure) -> Hashable:
    """If this is in `Trace.static`, the function's generators are state machines."""
    return Generator, function.node


class Generator(IndexedIterable):
    _shown = "a generator"

    def __init__(self, function: Closure, arguments: dict[str, Any], resume: Any = None) -> None:
        """`resume` is its state machine, if it is one."""
        self.whole = Yielded(function, arguments, lambda item: item)
        super().__init__(
            1, lambda *_: self.whole, is_fixed=True, is_iterator=True, is_regular=False, yields=True
        )
        self._resume = resume

    def _need_state_machine(self) -> None:
        if not self.whole.function.is_ours:
            prefer_static(frozenset([resumable_key(self.whole.function)]))

    def use(self) -> IndexedIterable:
        if self._resume is not None:
            found: IndexedIterable = current().call(prelude.resumed, (self._resume,), {}).use()
            return found
        try:
            return super().use()
        except CompileError:  # It is used a second time.
            self._need_state_machine()
            raise

    def step(self) -> Any:
        """A tuple with the next item, or None if there is none."""
        if self._resume is None:  # This uses it up, so a second use makes it a state machine.
            return current().call(prelude.first, (self,), {})
        return self._resume()


@staging.native
def step(iterator: Any) -> Any:
    """A tuple with an iterator's next item, or None if there is none."""
    if isinstance(iterator, Generator):
        return iterator.step()
    if isinstance(iterator, Object):
        return current().call(prelude.step_object, (iterator,), {})
    if not (isinstance(iterator, IndexedIterable) and iterator.is_iterator):
        raise CompileError(
            "`next` takes an iterator", "write `next(iter(...))`, or keep an index into a list"
        )
    if not iterator.is_regular:
        return current().call(prelude.first, (iterator,), {})
    rest = iterator.rest()
    iterator.advance()
    has_more = current().b.index.compare("gt", rest.length, 0)
    found = branch(has_more, rest.origins, [lambda: (rest.at(0, frozenset()),), lambda: None])
    rest.check_early_reads()
    return found


def has_generator(values: Any) -> bool:
    return any(isinstance(each, IndexedIterable) and each.yields for each in values)


def _islice(iterable: Any, *bounds: Any) -> Any:
    part = slice(*bounds)
    start, stride = (0 if part.start is None else part.start, 1 if part.step is None else part.step)
    return current().call(prelude.islice, (iterable, start, part.stop, stride), {})


def _zip(*iterables: Any, strict: bool = False) -> Any:
    """The first generator drives the loop, and the other iterators are advanced in step."""
    if strict:
        raise CompileError("`strict` is not supported for a generator", "make it a list first")
    k = next(k for k, each in enumerate(iterables) if has_generator([each]))
    before, after = (
        tuple(current().call(iter, (each,), {}) for each in part)
        for part in (iterables[:k], iterables[k + 1 :])
    )
    return current().call(prelude.zip_, (step, before, iterables[k], after), {})


def _map(function: Any, *iterables: Any) -> Any:
    return current().call(prelude.starmap, (function, _zip(*iterables)), {})


LAZY_VERSIONS: dict[Any, Callable[..., Any]] = {
    zip: staging.native(_zip),
    map: staging.native(_map),
    filter: prelude.filter_,
    itertools.islice: staging.native(_islice),
    itertools.accumulate: prelude.accumulate,
    itertools.chain: prelude.chain,
    itertools.dropwhile: prelude.dropwhile,
    itertools.pairwise: prelude.pairwise,
    itertools.starmap: prelude.starmap,
    itertools.takewhile: prelude.takewhile,
}
"""What stands for each iterator of the standard library when it is given a generator."""
