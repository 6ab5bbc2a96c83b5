"""Random programs with state. Each runs in two equal worlds, one eager and one hybridized, which must stay equal.

A program is a function's body, and a list of events: calls of it, and what happens between them.
"""

import operator
import random
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import brim
from brim import nn

# Each takes the world, the values so far, and two numbers that choose among those. What it returns is a new value.
STATEMENTS = {
    "product": lambda w, v, i, j: brim.tanh(v[i] * v[j]),
    "sum": lambda w, v, i, j: v[i] * 0.5 + v[j],
    "square of a parameter": lambda w, v, i, j: w.parameter(j) * w.parameter(j) + v[i],
    "parameter": lambda w, v, i, j: w.parameter(j).contiguous(),
    "buffer": lambda w, v, i, j: v[i] + w.buffer,
    "detach": lambda w, v, i, j: v[i].detach(),
    "assign": lambda w, v, i, j: w.parameter(j).assign(brim.tanh(v[i])),
    "subtract from a parameter": lambda w, v, i, j: in_place(operator.isub, w.parameter(j), v[i] * 0.1),
    "assign to the buffer": lambda w, v, i, j: w.buffer.assign(brim.tanh(v[i] + w.buffer)),
    "set a gradient": lambda w, v, i, j: setattr(w.parameter(j), "grad", v[i]),
    "read a gradient": lambda w, v, i, j: None if (g := w.parameter(j).grad) is None else brim.tanh(g),
    "scale a gradient": lambda w, v, i, j: in_place(operator.imul, w.parameter(j).grad, 0.5),
    "zero_grad": lambda w, v, i, j: w.optimizer.zero_grad(),
    "step": lambda w, v, i, j: w.optimizer.step(),
    "backward": lambda w, v, i, j: (v[i] * w.parameter(j)).sum().backward(retain_graph=True),
    "grad for a parameter": lambda w, v, i, j: slope(v[i] * w.parameter(j), w.parameter(j), j),
    "grad for a value": lambda w, v, i, j: slope(v[i] * v[j], v[j], i) if v[j].requires_grad else None,
    "number": lambda w, v, i, j: v[i] * w.number,
    "array": lambda w, v, i, j: v[i] + w.array,
    "tensor": lambda w, v, i, j: v[i] - w.tensor,
    "item": lambda w, v, i, j: v[i] * w.items[j % 2]["scale"],
}
# Threads that make these would race in eager code too, or could draw in another order than they run.
UNORDERED_STATEMENTS = {
    "add to an argument": lambda w, v, i, j: in_place(operator.iadd, v[j % 2], 1),
    "count": lambda w, v, i, j: setattr(w, "number", w.number + 0.125),
    "draw": lambda w, v, i, j: v[i] * brim.rand(2, dtype=brim.float64),
}
ARGUMENTS = {
    "two values": lambda w, x, y: (x, y),
    "one value twice": lambda w, x, y: (x, x),
    "a leaf": lambda w, x, y: (w.leaf, y),
    "a leaf twice": lambda w, x, y: (w.leaf, w.leaf),
    "a value on the tape": lambda w, x, y: (x, w.leaf * y),
    "a leaf and a value made of it": lambda w, x, y: (w.leaf, w.leaf * y),
    "a parameter": lambda w, x, y: (x, w.parameters[0]),
}
CHANGES = {
    "new number": lambda w, x: setattr(w, "number", x),
    "changed array": lambda w, x: w.array.fill(x),
    "changed tensor": lambda w, x: w.tensor.__iadd__(x),
    "new tensor": lambda w, x: setattr(w, "tensor", brim.full(2, x, brim.float64)),
    "changed item": lambda w, x: w.items[x > 0].update(scale=x),
    "assign": lambda w, x: w.parameter(x > 0).assign(x),
    "zero_grad": lambda w, x: w.optimizer.zero_grad(),
    "step": lambda w, x: w.optimizer.step(),
    "new rate": lambda w, x: w.optimizer.param_groups[0].update(lr=abs(x) / 4),
}
USES = ["nothing", "backward", "grad for an output", "second derivative", "no_grad", "threads"]
# What a graph may say in place of a result, where arguments are related to each other or to what it captures.
REFUSALS = ("reaches it twice", "was computed outside")


class Program(NamedTuple):
    body: list
    events: list


class Refused(Exception):
    pass


def in_place(operation, target, operand):
    if target is not None:
        operation(target, operand)


def slope(y, x, choice):
    return brim.tanh(brim.grad(y.sum(), x, create_graph=choice % 2 == 0, retain_graph=True)[0])


def generate(seed):
    rng = random.Random(seed)
    names = [*STATEMENTS, *UNORDERED_STATEMENTS]
    body = [(rng.choice(names), rng.randrange(60), rng.randrange(60)) for _ in range(rng.randint(2, 9))]
    kinds = rng.sample(sorted(ARGUMENTS), 2)
    events = [
        (rng.choice(kinds), rng.choice(USES), rng.uniform(-1, 1))
        if rng.random() < 0.6
        else (None, rng.choice(sorted(CHANGES)), rng.uniform(-1, 1))
        for _ in range(8)
    ]
    return Program(body, events)


def pair(a, b):
    return brim.tensor([a, b], brim.float64)


class World:
    def __init__(self, body, is_hybridized):
        self.parameters = [nn.Parameter(pair(0.5, -0.25)), nn.Parameter(pair(0.75, 0.125))]
        self.buffer, self.leaf = nn.Buffer(pair(0.25, 1)), nn.Parameter(pair(-0.5, 0.375))
        self.optimizer = brim.optim.SGD(self.parameters, lr=0.125, momentum=0.5)
        self.number, self.array, self.tensor = 1.5, np.array([0.25, -1]), pair(1, 0.5)
        self.items = [{"scale": 0.5}, {"scale": -1.0}]
        self.body, self.is_hybridized = body, is_hybridized

        def function(a, b):
            values = [a, b]
            for name, i, j in body:
                result = (STATEMENTS | UNORDERED_STATEMENTS)[name](self, values, i % len(values), j % len(values))
                values += [] if result is None else [result]
            # Values and no cells, which later events would change.
            first = values[-2].contiguous()
            return first, brim.sin(first) * values[-1]

        self.function = brim.hybridize(function) if is_hybridized else function

    def parameter(self, number):
        return self.parameters[number % 2]

    def call(self, kind, use, x):
        arguments = ARGUMENTS[kind](self, pair(x, 0.5), pair(0.25, -x))
        if use == "threads" and not any(name in UNORDERED_STATEMENTS for name, _, _ in self.body):
            with ThreadPoolExecutor(3 if self.is_hybridized else 1) as pool:
                results = pool.map(lambda _: [y.numpy() for y in self.function(*arguments)], range(6))
                return [np.sort(list(results), axis=0)]
        with brim.set_grad_enabled(use != "no_grad" or any("grad" in s or s == "backward" for s, _, _ in self.body)):
            first, second = self.function(*arguments)
        seen = [first, second, *arguments, np.array([first.requires_grad, second.requires_grad])]
        if use == "backward" and second.requires_grad:
            second.sum().backward()
        elif use == "grad for an output" and first.requires_grad:
            seen += brim.grad(second.sum(), first)
        elif use == "second derivative" and second.requires_grad:
            slopes = brim.grad(second.sum(), [self.leaf, *self.parameters], create_graph=True)
            seen += brim.grad(sum((g * g).sum() for g in slopes) + self.leaf.sum(), self.parameters)
        return seen

    def state(self):
        cells = [*self.parameters, self.leaf]
        moments = [entry["momentum_buffer"] for entry in self.optimizer.state.values()]
        gradients = [np.full(2, np.nan) if cell.grad is None else cell.grad for cell in cells]
        return [*cells, *gradients, *moments, self.buffer, self.tensor, np.array(self.number), brim.rand(1)]

    def happen(self, kind, action, x):
        """What can be seen afterwards."""
        seen = self.call(kind, action, x) if kind else [CHANGES[action](self, x)][:0]
        return [np.array(value) for value in seen + self.state()]


def first_difference(program):
    """None if the worlds stay equal."""
    eager, graph = World(program.body, False), World(program.body, True)
    for number, event in enumerate(program.events):
        brim.manual_seed(number)
        expected = eager.happen(*event)
        brim.manual_seed(number)
        try:
            found = graph.happen(*event)
        except ValueError as error:
            if any(words in str(error) for words in REFUSALS):
                raise Refused from error
            return f"event {number}: {error}"
        if len(found) != len(expected):
            return f"event {number}: only one of the results requires a gradient"
        for a, b in zip(expected, found, strict=True):
            if not np.allclose(a, b, rtol=1e-9, atol=1e-9, equal_nan=True):
                return f"event {number}: {a} eagerly and {b} in the graph"
    return None


def shrink(program):
    """A program that fails too, and from which nothing more can be taken."""
    for field, items in program._asdict().items():
        for i in range(len(items)):
            smaller = program._replace(**{field: items[:i] + items[i + 1 :]})
            try:
                if first_difference(smaller):
                    return shrink(smaller)
            except Refused:
                continue
    return program
