"""Running two graphs to measure their outputs, whatever the verdict on them was."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..executor.allowance import Allowance
from ..sampling.sampler import Sample, Sampler
from ..shapes.constraints import separate_sizes
from ..support.errors import WorkbenchError
from .accuracy import Accuracy, accuracy, output_error
from .interface import common_inputs
from .runs import Runner
from .second_judge import in_onnxruntime
from .trial import Trial, share_streams

_RUNS = 6


class Reading(NamedTuple):
    sample: Sample
    outputs: dict[str, tuple[Any, Any]]  # by the new graph's names: what each was, and what it is

    def worst(self) -> tuple[float, str]:
        """The largest relative error, and the output that has it."""
        errors = ((output_error(*pair), name) for name, pair in self.outputs.items())
        return max(errors, key=lambda pair: pair[0], default=(0.0, ""))


class Measurement:
    """On the user's inputs. Without them, on ordinary samples and the one that showed a `fault`.

    Nothing runs until a figure is asked for.
    """

    def __init__(
        self,
        old: Runner,
        new: Runner,
        given: Sequence[Mapping[str, Any]],
        adapt: bool = False,
        fault: Sample | None = None,
    ) -> None:
        self._old, self._new, self._given, self._adapt = old, new, given, adapt
        self._fault = fault

    def outputs(self) -> dict[str, Accuracy]:
        """Empty if the graphs could not both be run."""
        runs = defaultdict(list)
        for reading in self._readings:
            for name, pair in reading.outputs.items():
                runs[name].append(pair)
        with np.errstate(all="ignore"):
            return {name: accuracy(pairs) for name, pairs in runs.items()}

    def worst_reading(self) -> Reading | None:
        """A fault that the user's inputs do not show is read on its own sample."""
        readings = self._readings
        if self._given and self._fault is not None and self._fault.given is None:
            readings = self._read([self._fault])
        with np.errstate(all="ignore"):
            return max(readings, key=lambda reading: reading.worst()[0], default=None)

    @cached_property
    def _readings(self) -> list[Reading]:
        return self._read(self._samples())

    def _samples(self) -> Iterator[Sample]:
        old, new = self._old.graph, self._new.graph
        sampler = Sampler(separate_sizes(common_inputs(old, new)))
        if self._fault is not None and not self._given:
            yield self._fault
        samples = sampler.given(self._given) if self._given else sampler.ordinary()
        is_elsewhere = self._old.backend == self._new.backend == "onnxruntime"
        with contextlib.suppress(WorkbenchError):
            yield from map(in_onnxruntime, samples) if is_elsewhere else samples

    def _read(self, samples: Iterable[Sample]) -> list[Reading]:
        old, new, readings = self._old, self._new, []
        share_streams(old, new)
        with Allowance((old.graph, new.graph), _RUNS, self._given).in_force():
            for sample in samples:
                with np.errstate(all="ignore"), contextlib.suppress(WorkbenchError):
                    trial = Trial(old, sample, self._adapt)
                    readings.append(Reading(sample, trial.outputs_beside(new)))
        return readings
