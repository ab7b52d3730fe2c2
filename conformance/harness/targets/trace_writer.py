"""Saving a live case's trace for a bug report, each step before it is taken, so that a crash loses nothing."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from conformance.harness.core.player import Player
from conformance.harness.core.saved_trace import FOLDER, note_survived, save_step
from conformance.harness.core.trace import Call, Load, Step
from conformance.harness.targets.routes.base import Size
from conformance.harness.targets.routes.export import Exported
from conformance.harness.targets.routes.onnx import OnnxFile


class TraceWriter:
    """A listener for the player. The calls of an ONNX file are saved as arrays, and so need no torch."""

    def __init__(self, player: Player, folder: Path, save_model: Callable[[Any, Path], None]) -> None:
        self._player, self._folder, self._save_model = player, folder, save_model
        self._artifacts: dict[int, Any] = {}
        self._files: dict[int, list[Path]] = {}

    def __call__(self, place: int, step: Step) -> None:
        if not place and isinstance(step, Load) and not isinstance(step.artifact, OnnxFile | Exported):
            shutil.rmtree(self._folder / FOLDER, ignore_errors=True)  # a property starts again for each program
            for earlier in list(self._files):
                self._remove(earlier)
        if place and place == len(self._player.steps) and self._player.failed:
            note_survived(self._folder, place - 1)
        if isinstance(step, Load):
            with suppress(Exception):  # a module may not pickle, and its exported file then serves
                save_step(self._folder, place, self._with_file(place, step))
        elif isinstance(step, Call) and isinstance(file := self._artifacts.get(step.load), OnnxFile):
            save_step(self._folder, place, replace(step, inputs=file.feeds(step.inputs)))
        else:
            save_step(self._folder, place, step)

    def _with_file(self, place: int, step: Load) -> Load:
        artifact, number = step.artifact, f"_{place}" if place else ""
        if isinstance(artifact, OnnxFile):
            files = [Path(shutil.copy(artifact.path, self._folder / f"model{number}.onnx"))]
            step = replace(step, example=artifact.feeds(artifact.example), states=len(artifact.state))
        elif isinstance(artifact, Exported):
            torch.export.save(artifact.program, (files := [self._folder / f"program{number}.pt2"])[0])
        else:
            files = [self._folder / f"model{number}{end}" for end in (".pt", "_source.py")]
            self._files[place] = files
            self._save_model(artifact, files[0])
        if self._files.get(place) is not files:
            self._remove(place)
        self._artifacts[place], self._files[place] = artifact, files
        dims: Any = [[[axis, vars(Size.of(name))] for axis, name in axes.items()] for axes in step.dims]
        return replace(step, artifact=files[0].name, dims=dims)

    def _remove(self, place: int) -> None:
        for file in self._files.pop(place, ()):
            file.unlink(missing_ok=True)
