"""A hybridized function follows the Python state that it reads or writes, or says why it cannot."""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import importlib
import itertools
import logging
import os
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest
import torch

import brim
from brim import nn

SCALE = 2.0
CALLS = 0
ONE = brim.ones(1)


class Plain:
    shared = 2.0

    def __init__(self, **attributes):
        vars(self).update(attributes)

    @property
    def doubled(self):
        return self.scale * 2

    def apply(self, x):
        return x * self.scale

    __call__ = apply


class Slotted:
    __slots__ = ("scale",)


@dataclasses.dataclass
class Options:
    scale: float


def slotted():
    result = Slotted()
    result.scale = 2.0
    return result


def set_scale(holder, value):
    holder.scale = value


def set_first(holder, value):
    holder[0] = value


def with_default(x, table={"scale": 2.0}):  # noqa: B006
    return x * table["scale"]


def in_thread_local():
    result = threading.local()
    result.scale = 2.0
    return result


def in_context():
    result = contextvars.ContextVar("scale")
    result.set(2.0)
    return result


class Holder:
    def __init__(self, inner):
        self.inner = inner

    def scale(self):
        return self.inner.scale


class AttributeDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


def derived():
    class Base:
        scale = 2.0

    class Derived(Base):
        def read(self):
            return super().scale

    return Derived()


def by_match(holder):
    match holder:
        case Plain(scale=scale):
            return scale


def over_lines(holder):
    return getattr(
        holder,
        "scale",
        None,
    )


def registered():
    sys.modules["brim_test_settings"] = module = types.ModuleType("brim_test_settings")
    module.scale = 2.0
    return module


def by_import(_):
    from brim_test_settings import scale

    return scale


# How to make state whose value is 2, how a function reads it, and how to change it.
READS = {
    "attribute": (lambda: Plain(scale=2.0), lambda s: s.scale, set_scale),
    "nested attribute": (
        lambda: Plain(inner=Plain(scale=2.0)),
        lambda s: s.inner.scale,
        lambda s, v: set_scale(s.inner, v),
    ),
    "replaced object": (
        lambda: Plain(inner=Plain(scale=2.0)),
        lambda s: s.inner.scale,
        lambda s, v: setattr(s, "inner", Plain(scale=v)),
    ),
    "class attribute": (type("Own", (), {"scale": 2.0}), lambda s: s.scale, lambda s, v: set_scale(type(s), v)),
    "shadowed class attribute": (Plain, lambda s: s.shared, lambda s, v: setattr(s, "shared", v)),
    "slot": (slotted, lambda s: s.scale, set_scale),
    "property": (lambda: Plain(scale=2.0), lambda s: s.doubled / 2, set_scale),
    "method": (lambda: Plain(scale=2.0), lambda s: s.apply(1), set_scale),
    "callable": (lambda: Plain(scale=2.0), lambda s: s(1), set_scale),
    "partial": (
        lambda: functools.partial(Plain.apply, Plain(scale=2.0)),
        lambda s: s(1),
        lambda s, v: set_scale(s.args[0], v),
    ),
    "namespace": (lambda: types.SimpleNamespace(scale=2.0), lambda s: s.scale, set_scale),
    "python module": (lambda: types.ModuleType("settings"), lambda s: getattr(s, "scale", 2.0), set_scale),
    "computed name": (lambda: Plain(scale=2.0), lambda s: getattr(s, "SCALE".lower()), set_scale),
    "vars": (lambda: Plain(scale=2.0), lambda s: vars(s)["scale"], set_scale),
    "__dict__": (lambda: Plain(scale=2.0), lambda s: s.__dict__["scale"], set_scale),
    "asdict": (lambda: Options(2.0), lambda s: dataclasses.asdict(s)["scale"], set_scale),
    "keyword": (lambda: Plain(scale=2.0), lambda s: (lambda **given: given["s"].scale)(s=s), set_scale),
    "new holder": (lambda: Plain(scale=2.0), lambda s: Holder(s).scale(), set_scale),
    "class of a new object": (
        lambda: type("Own", (), {"scale": 2.0, "read": lambda self: self.scale}),
        lambda s: s().read(),
        set_scale,
    ),
    "attribute dict": (lambda: AttributeDict(scale=2.0), lambda s: s.scale, set_scale),
    "derived UserDict": (lambda: type("Own", (collections.UserDict,), {})({0: 2.0}), lambda s: s[0], set_first),
    "super": (derived, lambda s: s.read(), lambda s, v: set_scale(type(s).__base__, v)),
    "match": (lambda: Plain(scale=2.0), by_match, set_scale),
    "call over lines": (lambda: Plain(scale=2.0), over_lines, set_scale),
    "import": (registered, by_import, set_scale),
    "cached dict": (lambda: functools.lru_cache(lambda: {0: 2.0}), lambda s: s()[0], lambda s, v: set_first(s(), v)),
    "import_module": (registered, lambda s: importlib.import_module("brim_test_settings").scale, set_scale),
    "enum's value": (
        lambda: enum.Enum("Own", {"A": [2.0]}),
        lambda s: s.A.value[0],
        lambda s, v: set_first(s.A.value, v),
    ),
    "replaced method": (
        lambda: type("Own", (), {"__call__": lambda self: 2.0})(),
        lambda s: s(),
        lambda s, v: setattr(type(s), "__call__", lambda self: v),
    ),
    "len": (lambda: [0, 0], lambda s: len(s), lambda s, v: s.__setitem__(slice(None), [0] * int(v))),
    "shape": (lambda: np.zeros(2), lambda s: s.shape[0], lambda s, v: s.resize(int(v), refcheck=False)),
    "list": (lambda: [2.0], lambda s: s[0], set_first),
    "length": (lambda: [0, 0], len, lambda s, v: s.__setitem__(slice(None), [0] * int(v))),
    "dict": (lambda: {0: 2.0}, lambda s: s[0], set_first),
    "missing key": (dict, lambda s: s.get(0, 2.0), set_first),
    "object in a list": (lambda: [Plain(scale=2.0)], lambda s: s[-1].scale, lambda s, v: set_scale(s[0], v)),
    "comprehension": (lambda: [Plain(scale=2.0)], lambda s: sum(p.scale for p in s), lambda s, v: set_scale(s[0], v)),
    "list in a tuple": (lambda: ([2.0],), lambda s: s[0][0], lambda s, v: set_first(s[0], v)),
    "set": (lambda: {2.0}, max, lambda s, v: (s.clear(), s.add(v))),
    "deque": (lambda: collections.deque([2.0]), lambda s: s[0], set_first),
    "UserDict": (lambda: collections.UserDict({0: 2.0}), lambda s: s[0], set_first),
    "bytearray": (lambda: bytearray([2]), lambda s: s[0], lambda s, v: set_first(s, int(v))),
    "array": (lambda: np.float32([2]), lambda s: s, set_first),
    "array's element": (lambda: np.float32([2]), lambda s: float(s.sum()), set_first),
    "torch tensor": (lambda: torch.tensor([2.0]), lambda s: s, set_first),
    "tensor": (lambda: brim.tensor([2.0]), lambda s: s, set_first),
    "tensor's number": (lambda: brim.tensor([2.0]), lambda s: s.item(), lambda s, v: s.__iadd__(v - s.item())),
    "shared tensor": (
        lambda: Plain(tensor=brim.from_dlpack(owner := np.float32([2])), owner=owner),
        lambda s: s.tensor,
        lambda s, v: set_first(s.owner, v),
    ),
    "lent tensor": (lambda: brim.tensor([2.0]), lambda s: s, lambda s, v: set_first(torch.from_dlpack(s), v)),
    "replaced parameter": (
        lambda: Plain(scale=nn.Parameter([2.0])),
        lambda s: s.scale,
        lambda s, v: set_scale(s, nn.Parameter([v])),
    ),
    "module's object": (
        lambda: type("Net", (nn.Module,), {"options": Options(2.0)})(),
        lambda s: s.options.scale,
        lambda s, v: set_scale(s.options, v),
    ),
    "cached object": (
        lambda: functools.cache(lambda: Plain(scale=2.0)),
        lambda s: s().scale,
        lambda s, v: set_scale(s(), v),
    ),
    "weak reference": (
        lambda: Plain(reference=weakref.ref(kept := Plain(scale=2.0)), kept=kept),
        lambda s: s.reference().scale,
        lambda s, v: set_scale(s.kept, v),
    ),
    "thread local": (in_thread_local, lambda s: s.scale, set_scale),
    "context variable": (in_context, lambda s: s.get(), lambda s, v: s.set(v)),
    "default argument": (lambda: with_default, lambda s: s(1), lambda s, v: s.__defaults__[0].update(scale=v)),
    "optimizer's option": (
        lambda: brim.optim.SGD([nn.Parameter([0.0])], weight_decay=2.0),
        lambda s: s.param_groups[0]["weight_decay"],
        lambda s, v: s.param_groups[0].update(weight_decay=v),
    ),
}


@pytest.mark.parametrize("name", READS)
def test_state_that_changes_between_calls(name, count_traces):
    make, read, change = READS[name]
    state = make()
    function = brim.hybridize(lambda x: x * read(state))
    assert [function(ONE).item() for _ in range(3)] == [2] * 3
    traces = count_traces(function)
    assert function(ONE).item() == 2
    assert count_traces(function) == traces
    for value in (3.0, 5.0, 2.0):
        change(state, value)
        assert function(ONE).item() == value


def test_globals_and_closures(monkeypatch):
    offset = 1

    def inner(x):
        return sum(x * SCALE + offset for _ in range(1))

    function = brim.hybridize(brim.no_grad()(lambda x: inner(x) * float(os.getenv("BRIM_TEST_FACTOR", "1"))))
    assert function(ONE).item() == 3
    offset = 10
    assert function(ONE).item() == 12
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert function(ONE).item() == 13
    monkeypatch.setenv("BRIM_TEST_FACTOR", "2")
    assert function(ONE).item() == 26


def test_a_method_follows_self():
    class Scaler(Plain):
        @brim.hybridize
        def step(self, x):
            return x * self.scale + self.offset

    scaler = Scaler(scale=2, offset=brim.zeros(1))
    assert scaler.step(ONE).item() == 2
    scaler.scale, scaler.offset = 3, brim.ones(1)
    assert scaler.step(ONE).item() == 4


def test_the_gradient_of_a_custom_function_follows_state(in_mode):
    options = Options(2.0)
    reverse = brim.custom_function("reverse", lambda x: x, lambda inputs, outputs, grads: -options.scale * grads[0])
    function, x = in_mode(lambda x: reverse(x).sum()), nn.Parameter([1.0])
    for options.scale in (2.0, 3.0, 3.0):
        assert brim.grad(function(x), x)[0].item() == -options.scale


def test_state_that_the_function_does_not_use_needs_no_trace(count_traces):
    class Trainer:
        def __init__(self):
            self.net = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
            self.optimizer = brim.optim.Adam(self.net.parameters())
            self.step, self.sum, self.verbose, self.progress = 0, 0, False, {"step": 0, "weight": 2}

        @brim.hybridize
        def train(self, x):
            self.optimizer.zero_grad()
            parts = [self.net(x)]
            parts.append(nn.ReLU()(parts[0]))
            loss = nn.MSELoss()(parts[1], x).sum() * self.progress["weight"] * getattr(self, "weight", 1)
            loss.backward()
            self.optimizer.step()
            logging.getLogger("trainer").debug("traced")
            if self.verbose:
                print(self.step)
            return loss

    trainer = Trainer()
    for step in range(4):
        trainer.step = trainer.sum = trainer.progress["step"] = step
        trainer.optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
        trainer.train(brim.rand(3, 2))
    assert count_traces(Trainer.train) == 1


def test_only_the_part_that_is_read_is_compared(count_traces):
    data, samples, options = np.zeros((4, 2)), [1, 2], collections.OrderedDict(scale=2, step=0, log=iter([]))
    function = brim.hybridize(lambda x: x * data.shape[0] * len(samples) * options.get("scale") * options["scale"])
    for step in range(3):
        data[0] = samples[0] = options["step"] = step
        assert function(ONE).item() == 32
    assert count_traces(function) == 1


def test_a_loop_over_a_large_table_is_traced_in_linear_time():
    table = dict.fromkeys(range(20000), 1)
    function = brim.hybridize(lambda x: x * sum(table[i] for i in range(len(table))))
    start = time.process_time()
    assert function(ONE).item() == 20_000
    assert time.process_time() - start < 10  # comparing the table at each step takes over a minute


def test_a_dataclass_argument_has_all_its_attributes():
    @dataclasses.dataclass
    class Batch:
        x: brim.Tensor
        scale = 2

        def __post_init__(self):
            self.offset = 1

    function, batch = brim.hybridize(lambda batch: batch.x * batch.scale + batch.offset), Batch(ONE)
    assert function(batch).item() == 3
    Batch.scale = 3
    assert function(batch).item() == 4
    batch.scale = 5
    assert function(batch).item() == 6


@pytest.mark.parametrize("read", [lambda p: float(p.read_text()), lambda p: float(np.loadtxt(str(p)))])
def test_a_file_is_read_at_each_call(read, tmp_path):
    path = tmp_path / "scale"
    function = brim.hybridize(lambda x: x * read(path))
    for value in (1, 2, 3, 4):
        path.write_text(str(value))
        assert function(ONE).item() == value


def count_globally():
    global CALLS
    CALLS += 1
    return CALLS


def counter():
    count = 0

    def advance():
        nonlocal count
        count += 1
        return count

    return advance


class Counting(nn.Module):
    calls = 0

    def forward(self):
        self.calls += 1
        return self.calls


def appending(log):
    return lambda: log.append(0) or len(log)


def adding(array):
    return lambda: float(np.add(array, 1, out=array)[0])


WRITES = {
    "closure": counter,
    "module": Counting,
    "list": lambda: appending([]),
    "array": lambda: adding(np.zeros(1)),
    "iterator": lambda: functools.partial(next, itertools.count(1)),
    "generator": lambda: (i for i in range(1, 9)).__next__,
    "random": lambda: random.Random(0).random,
    "NumPy's generator": lambda: np.random.default_rng(0).random,
    "NumPy's random": lambda: np.random.seed(0) or (lambda: np.random.rand()),
    "torch's random": lambda: torch.manual_seed(0) and (lambda: torch.rand(()).item()),
    "torch's distribution": lambda: torch.manual_seed(0) and (lambda: torch.distributions.Beta(1, 1).sample().item()),
    "global": lambda: globals().update(CALLS=0) or count_globally,
}


@pytest.mark.parametrize("name", WRITES)
def test_state_that_the_function_changes(name):
    def results(wrap):
        advance = WRITES[name]()
        function = wrap(lambda x: x * advance())
        return [function(ONE).item() for _ in range(4)]

    assert results(brim.hybridize) == results(lambda function: function)


@pytest.mark.parametrize("read", [lambda: time.perf_counter_ns(), lambda: int(np.random.default_rng().integers(2**62))])
def test_clocks_and_entropy_are_read_at_each_call(read):
    function = brim.hybridize(lambda x: x * read())
    assert len({function(brim.ones(1, brim.int64)).item() for _ in range(3)}) == 3


def test_a_write_that_changes_nothing_is_made_when_it_would(count_traces):
    state = Plain(table=None, was_called=False)

    @brim.hybridize
    def function(x):
        if state.table is None:
            state.table = np.float32([3])
        state.was_called = True
        return x * state.table

    assert [function(ONE).item() for _ in range(5)] == [3] * 5
    assert count_traces(function) == 2
    state.was_called = False
    function(ONE)
    assert state.was_called


def test_modes_that_the_function_sets_are_set_by_each_call(count_traces):
    net = nn.Dropout()

    @brim.hybridize
    def evaluate(x):
        return net.eval()(x)

    for _ in range(3):
        net.train()
        assert evaluate(brim.ones(8)).tolist() == [1] * 8
        assert not net.training
    assert count_traces(evaluate) == 1


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = [brim.zeros(1)]

    def forward(self, x):
        self.cache[0] = brim.concatenate([self.cache[0], x])
        return self.cache[0].sum()


def test_a_traced_tensor_cannot_be_kept(tmp_path):
    net = Caching()
    for action in (net.hybridize(), lambda x: net.export(tmp_path / "net.brim", x)):
        with pytest.raises(ValueError, match=r"cache`.*nn\.Buffer"):
            action(ONE)
        assert net.cache[0].tolist() == [0]

    state, log = Plain(), []
    for keep in (lambda x: log.append({"y": x + 1}), lambda x: setattr(state, "size", x.shape[0])):
        with pytest.raises(ValueError, match="outlives the call"):
            brim.hybridize(keep)(ONE)
    assert (log, vars(state)) == ([], {})


def test_a_model_that_counts_cannot_be_exported(tmp_path):
    class Net(Counting):
        def forward(self, x):
            return x * super().forward()

    net = Net()
    net.calls = 1
    with pytest.raises(ValueError, match=r"reads and changes `\w+\.calls`"):
        net.export(tmp_path / "net.brim", ONE)
    assert net.calls == 1


def test_frequent_tracing_names_its_cause():
    options, calls = Options(0), []
    causes = {
        "`options.scale` keeps changing": (lambda x: x * options.scale, lambda i: [ONE]),
        "it changes `calls`": (lambda x: calls.append(1) or x, lambda i: [ONE]),
        "an argument that is no tensor": (lambda x, i: x * i, lambda i: [ONE, i]),
        r"relies on a size .*shape\[0\]": (lambda x: x * len(x), lambda i: [brim.ones(i + 1)]),
        "ranks of its arguments": (lambda x: x, lambda i: [brim.ones((1,) * i)]),
    }
    for cause, (function, arguments) in causes.items():
        run = brim.hybridize(function)
        with pytest.warns(RuntimeWarning, match=cause) as caught:
            for options.scale in range(12):
                run(*arguments(options.scale))
        assert len(caught) == 1


def test_a_trace_does_not_keep_its_owner_alive():
    class Net(nn.Module):
        def forward(self, x):
            return x * self.options.scale

    net = Net().hybridize()
    net.options = Plain(scale=2, owner=net)
    net(ONE)
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None


def test_a_debugger_still_sees_the_traced_code():
    lines, earlier = [], sys.gettrace()

    def function(x):
        return x + 1

    def hook(frame, event, argument):
        if frame.f_code is function.__code__:
            lines.append(event)
            return hook

    sys.settrace(hook)
    try:
        brim.hybridize(function)(ONE)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(earlier)
    assert lines == ["call", "line", "return"]
