"""The object that `jit`, `grad` and the like return."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad.driver.specialization import (
    Environment,
    Family,
    Specialization,
    bind_first_call,
    environment_for,
    family_of,
)
from loopgrad.errors import Error
from loopgrad.staging import Staged, tracing
from loopgrad.staging.assumptions import History, Narrow, Retry
from loopgrad.staging.dynamic import Declaration, Dynamic, declared
from loopgrad.staging.extents import GENERAL
from loopgrad.staging.identity import accepts, label_of

if TYPE_CHECKING:
    from loopgrad.runtime.foreign.transcript import Transcript
    from loopgrad.runtime.profile import Observation, Profile


class Lowered:
    """A traced call, whose IR can be shown at each stage."""

    def __init__(self, traced: str, target: str) -> None:
        self._traced, self._target = traced, target

    def text(self, stage: str = "input", *, locations: bool = False) -> str:
        """The program at "input", "differentiated", "scheduled" or "target".

        That is MLIR, except that the last is OpenCL C for opencl and PTX for cuda. With
        `locations`, the ops at "input" name the lines of Python that they come from.
        """
        from loopgrad.driver import showing

        return showing.text_at(self._traced, stage, self._target, locations=locations)

    def pipeline(self, stage: str = "target") -> str:
        """The passes from "input" to a stage, as loopgrad-opt's `--pass-pipeline` takes them."""
        from loopgrad.driver import showing

        return showing.pipeline_to(self._traced, stage, self._target)

    def source(self, language: str) -> str:
        """A GPU target's kernels as C: "opencl", "cuda" or "hip"."""
        from loopgrad.driver import showing

        return showing.source_of(self._traced, language, self._target)


_Prepared = tuple[Specialization, list[Any]]


class _Attempts:
    """What the failed attempts at one call pass on. It keeps none of their frames alive."""

    def __init__(self) -> None:
        self._narrow: Narrow | None = None
        self._transcript: Transcript | None = None

    def note(self, retry: Retry) -> _Attempts:
        self._transcript = retry.transcript
        if isinstance(retry, Narrow):
            self._narrow = Narrow(retry.most, retry.failure)
        return self

    def finish(self, prepare: Callable[[Narrow | None], _Prepared]) -> Any:
        """Run what `prepare` gives until it succeeds, skipping the output that has been given."""
        while True:
            code, inputs = prepare(self._narrow)  # Outside the handler, so no error is chained.
            try:
                if self._transcript is None:
                    return code.run(inputs)
                return self._transcript.resume(code.run, inputs)
            except Retry as retry:
                self.note(retry)


class Compiled(Staged):
    """A function that is compiled on its first call with each kind of arguments."""

    def __init__(
        self,
        program: Any,
        target: str | os.PathLike[str],
        model: Any = None,
        dynamic: Dynamic = None,
    ) -> None:
        self._wrap(model)
        self._program, self._target = program, os.fspath(target)
        inherits = dynamic is None and isinstance(model, Compiled)
        self._declaration: Declaration = (
            model._declaration if inherits else declared(program, dynamic)
        )
        self._family: Family | None = None
        self._environment: Environment | None = None
        self._latest: Specialization | None = None
        """The specialization of the last call, which the next one tries first."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.call is not None:
            return tracing.call(self._program, args, kwargs)
        chosen = self._latest
        if chosen is None or (inputs := chosen.bind(self._program, args, kwargs)) is None:
            chosen, inputs = self._select(args, kwargs, chosen)
        try:
            return chosen.run(inputs)
        except Retry as retry:
            attempts = _Attempts().note(retry)
        # No argument was written yet, so recompile without the assumption and retry.
        return attempts.finish(functools.partial(self._select, args, kwargs, None))

    def __getstate__(self) -> dict[str, Any]:
        """Code stays in its process. Another one finds it in the compile cache."""
        return super().__getstate__() | dict.fromkeys(("_family", "_environment", "_latest"))

    def _get_family(self) -> Family:
        if self._family is None:
            self._family = family_of(self._program, self._target, self._declaration)
        return self._family

    def _select(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        rejected: Specialization | None = None,
        narrow: Narrow | None = None,
    ) -> _Prepared:
        """Find or compile the specialization for a call. Returns it and the call's inputs."""
        family, program, found = self._get_family(), self._program, None
        if self._environment is not None:
            found = family.find(program, args, kwargs, self._environment, rejected, narrow)
        if found is None:  # Reading the environment is slow, so a call that has code does not.
            environment = environment_for(self._target)
            if environment != self._environment:
                self._environment = environment
                found = family.find(program, args, kwargs, environment, rejected, narrow)
            found = found or family.compile(program, args, kwargs, environment, narrow)
        self._latest = found[0]
        return found

    def _history_for_one_call(self) -> History:
        return self._get_family().history.for_one_call()

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Make a call that times its kernels, and counts what its gradients store and recompute."""
        from loopgrad.driver import compiler, recompiles

        seen: list[Observation] = []
        program, history = self._program, self._history_for_one_call()
        code: Specialization | None = None

        def prepare(narrow: Narrow | None) -> _Prepared:
            nonlocal code
            if code is not None:
                failures = code.explain(program, args, kwargs)
                recompiles.log(label_of(program), failures or ([narrow.failure] if narrow else []))
            most = narrow.most if narrow else GENERAL
            code = compiler.specialize(program, args, kwargs, self._target, history, seen, most)
            return code, bind_first_call(code, program, args, kwargs)

        result = _Attempts().finish(prepare)
        return seen[-1].profile(result)

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Trace a call without running it."""
        from loopgrad.driver import showing

        text = showing.trace_to_text(self._program, args, kwargs, self._history_for_one_call())
        return Lowered(text, self._target)

    def export(self, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Write an artifact for such a call. `loopgrad.runtime.load` runs it with no compiler.

        It needs no device. The artifact holds the present content of global and captured arrays.
        It takes all values of the extents that are `dynamic`. That option can also be given here,
        unless the function has a parameter of that name.
        """
        from loopgrad.driver import export

        declaration = self._declaration
        if "dynamic" in kwargs and not accepts(self._program, "dynamic"):
            declaration = declared(self._program, kwargs.pop("dynamic"))
        export.export(Path(path), self._program, args, kwargs, self._target, declaration)

    def __repr__(self) -> str:
        return f"<loopgrad.Compiled {getattr(self, '__qualname__', '')}>"


class Snapshot:
    """A pullback's call, which is made later, on copies of the arguments and globals as of now."""

    def __init__(self, program: Any, args: tuple[Any, ...], forward: Compiled) -> None:
        """`forward` has just made the call that `program` is the pullback of."""
        compiled = Compiled(program, forward._target)
        compiled._family = forward._get_family().pullbacks
        compiled._environment = forward._environment
        self._compiled, self._args = compiled, args
        self._code, inputs = compiled._select(args, {})
        self._inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]

    def run(self, first_inputs: list[Any]) -> Any:
        """Make the call, with new values for its first inputs."""
        is_first = True

        def prepare(narrow: Narrow | None) -> _Prepared:
            nonlocal is_first
            if not is_first:
                self._recompile(narrow)
            is_first = False
            return self._code, [*first_inputs, *self._inputs[len(first_inputs) :]]

        return _Attempts().finish(prepare)

    def _recompile(self, narrow: Narrow | None) -> None:
        """A new trace reads the present values, so what it takes as constant must be unchanged."""
        saved = dict(zip(self._code.paths, self._inputs, strict=True))
        now = self._code.run_guards(self._compiled._program, self._args, {})
        if now is not None:
            code, _ = self._compiled._select(self._args, {}, narrow=narrow)
            present = dict(zip(self._code.paths, now, strict=True))
            constants = saved.keys() - code.paths
            if saved.keys() >= {*code.paths} and all(
                np.array_equal(saved[path], present[path]) for path in constants
            ):
                self._code, self._inputs = code, [saved[path] for path in code.paths]
                return
        raise Error(
            "this pullback has to be compiled again, but a value that its function reads has "
            "changed since `lg.vjp`: call `lg.vjp` again"
        )
