"""Recurrent layers with their usual activations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import brim
import brim.nn.functional as F
from brim import Tensor
from brim.onnx import UnsupportedError
from brim.onnx._importing.converters import imports
from brim.onnx._importing.values import check_choice

_ACTIVATIONS = {"relu": brim.relu, "sigmoid": brim.sigmoid, "tanh": brim.tanh}


class _Side(NamedTuple):
    """What one direction has of its own."""

    number: int
    weight: Tensor  # of the state
    bias: Tensor | None
    activations: list[Callable[[Tensor], Tensor]]


# From a side, the projected input of a step and the states, to the new states. The first state is the output.
Step = Callable[[_Side, Tensor, list[Tensor]], list[Tensor]]


def _activations(names: list[str] | None, usual: list[str], sides: int) -> list[Callable[[Tensor], Tensor]]:
    lacking = [name for name in names or () if name.lower() not in _ACTIVATIONS]
    if lacking:
        raise UnsupportedError(f"Brim lacks the activations {', '.join(lacking)} in a recurrent layer")
    return [_ACTIVATIONS[name.lower()] for name in names or usual * sides]


def _run(
    step: Step, side: _Side, projected: Tensor, states: list[Tensor], lengths: Tensor | None, is_reversed: bool
) -> list[Tensor]:
    """All outputs, and the last states."""

    def masked_step(states: list[Tensor], row: tuple[Tensor, Tensor | None]) -> tuple[list[Tensor], Tensor]:
        new, is_within = step(side, row[0], states), row[1]
        if is_within is None:
            return new, new[0]
        return [brim.where(is_within, a, b) for a, b in zip(new, states, strict=True)], brim.where(is_within, new[0], 0)

    mask = (
        None
        if lengths is None
        else (brim.arange(projected.shape[0], device=lengths.device)[:, None] < lengths)[..., None]
    )
    last, outputs = brim.scan(masked_step, states, (projected, mask), is_reversed)
    return [outputs, *last]


def _layer(
    step: Step,
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    direction: str,
    layout: int,
    activations: list[str] | None,
    usual: list[str],
) -> list[Tensor]:
    check_choice("direction", direction, "forward", "reverse", "bidirectional")
    x, weights, recurrences, biases, lengths = operands
    x = x.swapaxes(0, 1) if layout else x
    count = 2 if direction == "bidirectional" else 1
    functions = _activations(activations, usual, count)
    blank = brim.zeros((x.shape[1], recurrences.shape[2]), x.dtype, device=x.device)
    results = []
    for i in range(count):
        input_bias, state_bias = (None, None) if biases is None else brim.unstack(biases[i].reshape(2, -1))
        side = _Side(i, recurrences[i], state_bias, functions[i * len(usual) : (i + 1) * len(usual)])
        states = [blank if given is None else given[:, i] if layout else given[i] for given in initial]
        projected = F.linear(x, weights[i], input_bias)
        results.append(_run(step, side, projected, states, lengths, i == 1 or direction == "reverse"))
    y, *last = (brim.stack(parts, -3) for parts in zip(*results, strict=True))
    return [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)] if layout else [y, *last]


def _gates(x: Tensor, count: int) -> Sequence[Tensor]:
    return brim.unstack(x.reshape(x.shape[0], count, x.shape[1] // count), 1)


@imports("RNN")
def rnn(
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    direction: str,
    activations: list[str],
    layout: int = 0,
    hidden_size: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    def step(side: _Side, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        return [side.activations[0](projected + F.linear(states[0], side.weight, side.bias))]

    return _layer(step, (x, weights, recurrences, biases, lengths), [hidden], direction, layout, activations, ["Tanh"])


@imports("GRU")
def gru(
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    direction: str,
    activations: list[str] | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    hidden_size: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    def step(side: _Side, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        gate, squash = side.activations
        own, recurrent = _gates(projected, 3), _gates(F.linear(states[0], side.weight, side.bias), 3)
        update, reset = gate(own[0] + recurrent[0]), gate(own[1] + recurrent[1])
        if linear_before_reset:
            carried = reset * recurrent[2]
        else:
            last = slice(-states[0].shape[1], None)
            carried = F.linear(reset * states[0], side.weight[last], None if side.bias is None else side.bias[last])
        return [(1 - update) * squash(own[2] + carried) + update * states[0]]

    operands = (x, weights, recurrences, biases, lengths)
    return _layer(step, operands, [hidden], direction, layout, activations, ["Sigmoid", "Tanh"])


@imports("LSTM")
def lstm(
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str,
    input_forget: int,
    activations: list[str] | None = None,
    layout: int = 0,
    hidden_size: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    def step(side: _Side, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        gate, squash, squash_cell = side.activations
        sums = _gates(projected + F.linear(states[0], side.weight, side.bias), 4)  # input, output, forget, candidate

        def opened(i: int, memory: Tensor) -> Tensor:
            return gate(sums[i] if peepholes is None else sums[i] + peepholes[side.number].reshape(3, -1)[i] * memory)

        admitted = opened(0, states[1])
        memory = (1 - admitted if input_forget else opened(2, states[1])) * states[1] + admitted * squash(sums[3])
        return [opened(1, memory) * squash_cell(memory), memory]

    operands = (x, weights, recurrences, biases, lengths)
    return _layer(step, operands, [hidden, cell], direction, layout, activations, ["Sigmoid", "Tanh", "Tanh"])
