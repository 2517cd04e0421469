"""Execution of traced instructions. Consecutive kernels run in one interpreter call, and other functions in Python."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from nmt.backends.cpu.kernels import interpreter

MIN_KERNELS_PER_SEQUENCE = 3  # shorter sequences do not amortize the overhead of an interpreter call


class Instruction(NamedTuple):
    """A call in static single assignment form: each slot is written once."""

    function: Callable[..., Any]
    argument_slots: list[int]
    result_slot: int


class GraphExecutor:
    """A callable that runs `instructions` and returns the values of `output_slots`.

    values: the value of each slot during tracing; the first `input_count` slots are the inputs
    """

    def __init__(
        self, input_count: int, values: list[Any], instructions: list[Instruction], output_slots: list[int]
    ) -> None:
        variable_slots = {*range(input_count), *(instruction.result_slot for instruction in instructions)}
        self._constants = [None if slot in variable_slots else value for slot, value in enumerate(values)][input_count:]
        self._output_slots, self._steps = output_slots, list[Callable[[list[Any]], None]]()
        stages = list(_partition_instructions(instructions, values))
        for index, (is_kernel_stage, stage) in enumerate(stages):
            if is_kernel_stage and len(stage) >= MIN_KERNELS_PER_SEQUENCE:
                later_instructions = chain.from_iterable(later_stage for _, later_stage in stages[index + 1 :])
                live_slots = set(output_slots).union(*(later.argument_slots for later in later_instructions))
                self._steps.append(_KernelSequence(stage, values, variable_slots, live_slots))
            else:
                self._steps += map(_build_python_step, stage)

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        slots: list[Any] = [*inputs, *self._constants]
        for step in self._steps:
            step(slots)
        return [slots[slot] for slot in self._output_slots]


def _build_python_step(instruction: Instruction) -> Callable[[list[Any]], None]:
    function, argument_slots, result_slot = instruction

    def run_step(slots: list[Any]) -> None:
        slots[result_slot] = function(*map(slots.__getitem__, argument_slots))

    return run_step


def _partition_instructions(
    instructions: list[Instruction], values: list[Any]
) -> Iterator[tuple[bool, list[Instruction]]]:
    """Yield `(is_kernel_stage, stage)`. Python and kernel stages alternate, with instructions scheduled early."""
    stage_indices: dict[int, int] = {}  # by result slot; kernel stages have odd indices
    for function, argument_slots, result_slot in instructions:
        min_stage = max(stage_indices.get(slot, 0) for slot in argument_slots)
        array_count = sum(isinstance(values[slot], np.ndarray) for slot in argument_slots)
        is_kernel = function in interpreter.KERNELS and array_count <= interpreter.MAX_ARRAY_ARGUMENTS
        stage_indices[result_slot] = min_stage + (min_stage % 2 != is_kernel)

    def get_stage_index(instruction: Instruction) -> int:
        return stage_indices[instruction.result_slot]

    stages = groupby(sorted(instructions, key=get_stage_index), get_stage_index)
    return ((bool(index % 2), list(stage)) for index, stage in stages)


class _KernelSequence:
    """`instructions` encoded for the kernel interpreter. Only the results in `live_slots` are returned to Python."""

    def __init__(
        self, instructions: Sequence[Instruction], values: list[Any], variable_slots: set[int], live_slots: set[int]
    ) -> None:
        self._code = np.zeros((len(instructions), 2 + interpreter.MAX_ARRAY_ARGUMENTS), np.int64)
        self._scalars = np.zeros((len(instructions), interpreter.MAX_SCALAR_ARGUMENTS))
        self._array_table, self._last_uses = np.zeros((len(values), 3), np.int64), np.full(len(values), -1)
        for index, (kernel, argument_slots, result_slot) in enumerate(instructions):
            array_slots = [slot for slot in argument_slots if isinstance(values[slot], np.ndarray)]
            scalar_slots = [slot for slot in argument_slots if slot not in array_slots and values[slot] is not None]
            scalars = [scalar for slot in scalar_slots for scalar in np.ravel(values[slot])]
            padded_array_slots = np.resize(array_slots, interpreter.MAX_ARRAY_ARGUMENTS)
            self._code[index] = interpreter.KERNELS.index(kernel), result_slot, *padded_array_slots
            self._scalars[index, : len(scalars)], self._last_uses[array_slots] = scalars, index
        read_slots, written_slots = set(self._code[:, 2:].ravel().tolist()), set(self._code[:, 1].tolist())
        self._input_slots = sorted(read_slots & variable_slots - written_slots)
        self._output_slots = np.array(sorted(written_slots & live_slots), np.int64)
        self._last_uses[self._output_slots] = -1
        self._constants = {slot: np.ascontiguousarray(values[slot]) for slot in read_slots - variable_slots}
        for slot, array in self._constants.items():
            interpreter.register_array(self._array_table, slot, array)

    def __call__(self, slots: list[Any]) -> None:
        table = self._array_table.copy()
        for slot in self._input_slots:
            slots[slot] = np.ascontiguousarray(slots[slot])
            interpreter.register_array(table, slot, slots[slot])
        results = interpreter.run_kernel_sequence(self._code, self._scalars, table, self._last_uses, self._output_slots)
        for slot, result in zip(self._output_slots.tolist(), results, strict=True):
            slots[slot] = result
