"""The object that `jit`, `grad` and the like return."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loopgrad.errors import UnitExtent
from loopgrad.staging import Native, Staged, code_of, tracing
from loopgrad.support import cores

if TYPE_CHECKING:
    from loopgrad.driver.compiler import Specialization
    from loopgrad.runtime.profile import Observation, Profile

_MAX_SPECIALIZATIONS = 64


@dataclass
class _Family:
    """The compiled forms of the programs that share their code, the most recently used first."""

    specializations: tuple[Specialization, ...] = ()
    history: dict[str, Any] = field(default_factory=dict)

    def prefer(self, chosen: Specialization) -> None:
        others = (each for each in self.specializations if each is not chosen)
        self.specializations = (chosen, *others)[:_MAX_SPECIALIZATIONS]


@functools.lru_cache(maxsize=1024)
def _family(*key: object) -> _Family:
    return _Family()


class Lowered:
    """A traced call, whose IR can be shown at each stage."""

    def __init__(self, traced: str, target: str) -> None:
        self._traced, self._target = traced, target

    def text(self, stage: str = "input") -> str:
        """The program at "input", "differentiated", "scheduled" or "target".

        That is MLIR, except that the last is OpenCL C for opencl and PTX for cuda.
        """
        from loopgrad.driver import showing

        return showing.text_at(self._traced, stage, self._target)

    def source(self, language: str) -> str:
        """A GPU target's kernels as C: "opencl", "cuda" or "hip"."""
        from loopgrad.driver import showing

        return showing.source_of(self._traced, language, self._target)


class Compiled(Staged):
    """A function that is compiled on its first call with each kind of arguments."""

    def __init__(self, program: Any, target: str | os.PathLike[str], model: Any = None) -> None:
        functools.update_wrapper(self, model, updated=())
        self._program, self._target = program, os.fspath(target)
        self._family = _Family()
        self._is_shared = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.call is not None:
            return tracing.call(self._program, args, kwargs)
        while True:
            try:
                for bind, run in self._family.specializations[:1]:
                    inputs = bind(self._program, args, kwargs)
                    if inputs is not None:
                        return run(inputs)
                run, inputs = self._prepare(args, kwargs)
                return run(inputs)
            except UnitExtent:
                pass  # Nothing has been written, and that code no longer takes this call.

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Callable[[list[Any]], Any], list[Any]]:
        """The code for a call, and its inputs."""
        if not self._is_shared:
            settings = (
                self._target,
                *map(os.environ.get, (*cores.VARIABLES, "LOOPGRAD_MEMORY")),
            )
            # An imported model is never made again, and sharing would keep its weights alive.
            if not isinstance(code := code_of(self._program), Native):
                self._family = _family(code, *settings)
            self._is_shared = True
        family = self._family
        for chosen in family.specializations:
            if (inputs := chosen[0](self._program, args, kwargs)) is not None:
                break
        else:
            from loopgrad.driver import compiler

            chosen = compiler.specialize(self._program, args, kwargs, self._target, family.history)
            inputs = compiler.inputs_for(chosen[0], self._program, args, kwargs)
        family.prefer(chosen)
        return chosen[1], inputs

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Make a call that times its kernels, and counts what its gradients store and recompute."""
        from loopgrad.driver import compiler

        seen: list[Observation] = []
        history: dict[str, Any] = {}
        while True:
            bind, run = compiler.specialize(
                self._program, args, kwargs, self._target, history, seen
            )
            with contextlib.suppress(UnitExtent):
                result = run(compiler.inputs_for(bind, self._program, args, kwargs))
                return seen[-1].profile(result)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace a call without running it."""
        from loopgrad.driver import showing

        return Lowered(showing.trace_to_text(self._program, args, kwargs), self._target)

    def export(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Write an artifact for such a call. `loopgrad.runtime.load` runs it with no compiler.

        It needs no device. The artifact holds the present content of global and captured arrays.
        """
        from loopgrad.driver import export

        export.export(Path(path), self._program, args, kwargs, self._target)

    def __repr__(self) -> str:
        return f"<loopgrad.Compiled {getattr(self, '__qualname__', '')}>"
