"""Calling a program of `torch.export`."""

from __future__ import annotations

import logging
import os
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from loopgrad.errors import Error, first_line
from loopgrad.importers.runner import Runner
from loopgrad.importers.settings import Settings
from loopgrad.importers.torch import backend, capture, offsets, overlap
from loopgrad.importers.torch.framework import TORCH


def read(path: str | os.PathLike[str]) -> ExportedProgram:
    with Path(path).open("rb") as file:
        if not zipfile.is_zipfile(file):
            file.seek(0)
            problem = "is truncated" if file.read(2) == b"PK" else "is not a .pt2 archive"
            raise Error(f"{path} {problem}; write it with torch.export.save")
        names = zipfile.ZipFile(file).namelist()
        if any(name.endswith("/data.pkl") for name in names) and not any(
            ".json" in x for x in names
        ):
            raise Error(
                f"{path} is from torch.save or TorchScript; write it with torch.export.save"
            )
        file.seek(0)
        log = logging.getLogger("torch.export")
        level = log.level
        log.setLevel(logging.CRITICAL)  # It would print the traceback of each format that it tries.
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return torch.export.load(file)
        except Exception as error:
            cause = first_line(error.__context__ or error)
            raise Error(f"PyTorch {torch.__version__} cannot load {path}: {cause}") from None
        finally:
            log.setLevel(level)


class Exported:
    """A program for inference. It shares the program's weights, and updates its buffers."""

    def __init__(self, program: ExportedProgram, settings: Settings) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            self.program = backend.to_core(program)
        self._state = {**program.state_dict, **self.program.constants}
        self.runner = Runner(TORCH, capture.graph_of(self.program.graph_module), settings)
        self._original, signature = program, self.program.graph_signature
        changed = {x.target for x in signature.output_specs if x.kind != OutputKind.USER_OUTPUT}
        self._written = {
            k for k, x in enumerate(signature.input_specs) if (x.target or x.arg.name) in changed
        }
        specs = program.graph_signature.input_specs
        found = (specs[k] for k in offsets.addressed(program.graph_module))
        addressed = {x.target or x.arg.name for x in found}
        self._addressed = [
            k for k, x in enumerate(signature.input_specs) if (x.target or x.arg.name) in addressed
        ]

    def _objection(self, inputs: list[Any]) -> tuple[str, str] | None:
        """Why only PyTorch can run the program on these inputs, and the remedy."""
        if offsets.any_shifted(inputs, self._addressed):
            return offsets.FALLBACK
        return overlap.FALLBACK if self._written and overlap.pairs(inputs, self._written) else None

    def _flattened(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The caller's inputs, once they are known to be what the program was exported for."""
        program = self.program
        try:
            named, _ = program._get_flat_args_with_check(args, kwargs)
            pairs = zip(program.graph_signature.input_specs, self.runner.graph.inputs, strict=True)
            wanted = [ref for each, ref in pairs if each.kind == InputKind.USER_INPUT]
            for value, ref in zip(named, wanted, strict=True):
                if isinstance(ref.meta, torch.Tensor) and value.dtype != ref.meta.dtype:
                    raise TypeError(f"{ref.name} must be {ref.meta.dtype}, not {value.dtype}")
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            raise TypeError(f"the inputs do not suit the program: {first_line(error)}") from None
        return list(named)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        signature, given = self.program.graph_signature, iter(self._flattened(args, kwargs))
        inputs: dict[str, Any] = {
            spec.target or spec.arg.name: (
                next(given)
                if spec.kind == InputKind.USER_INPUT
                else self._state.get(spec.target or "")
            )
            for spec in signature.input_specs
        }
        results = []
        with torch.no_grad():
            if objection := self._objection([*inputs.values()]):
                overlap.report_fallback(self.runner.settings.fallback, *objection)
                return self._original.module()(*args, **kwargs)
            found = self.runner(*inputs.values())
            for spec, value in zip(signature.output_specs, found, strict=True):
                if spec.kind == OutputKind.USER_OUTPUT:
                    results.append(value)
                elif spec.kind != OutputKind.TOKEN:
                    inputs[spec.target or ""].copy_(value)
        return pytree.tree_unflatten(results, self.program.call_spec.out_spec)
