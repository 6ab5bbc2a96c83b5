"""Optimizers, schedules and clipping against PyTorch's, over ten steps, eager and hybridized."""

import copy
import pickle

import pytest
import torch
from twins import assert_close, assert_same_state, make_twins

import brim

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.7, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "amsgrad": True}),
]
SCHEDULES = [
    ("StepLR", (3, 0.5)),
    ("MultiStepLR", ([5, 2],)),
    ("ExponentialLR", (0.9,)),
    ("CosineAnnealingLR", (4, 1e-3)),
    ("MultiStepLR", ([0, 3, 0, -1], 0.5)),
]


def network(nn):
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


class Training:
    def __init__(self, library, net, name, options, schedule=None, clip=None):
        groups = [{"params": net[0].parameters()}, {"params": net[2].parameters(), "lr": 0.01}]
        self.net, self.clip, self.is_brim = net, clip, library is brim
        self.optimizer = getattr(library.optim, name)(groups, lr=0.05, **options)
        self.schedule = schedule and getattr(library.optim.lr_scheduler, schedule[0])(self.optimizer, *schedule[1])

    def __call__(self, x):
        self.optimizer.zero_grad()
        loss = (self.net(x) ** 2).sum()
        loss.backward()
        if self.clip:
            getattr((brim if self.is_brim else torch).nn.utils, self.clip[0])(self.net.parameters(), *self.clip[1])
        self.optimizer.step()
        if self.schedule:
            self.schedule.step()
        return loss.detach()


def trainings(*args, **kwargs):
    return [
        Training(library, net, *args, **kwargs) for library, net in zip((brim, torch), make_twins(network), strict=True)
    ]


def assert_same_steps(step, ours, theirs, count=10):
    for _ in range(count):
        x = torch.randn(6, 4).double()
        assert_close(step(brim.tensor(x)), theirs(x))
        rates = [[group["lr"] for group in found.optimizer.param_groups] for found in (ours, theirs)]
        assert rates[0] == pytest.approx(rates[1], rel=1e-9)
    assert_same_state(ours.net, theirs.net)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_optimizer(name, options, in_mode):
    ours, theirs = trainings(name, options)
    assert_same_steps(in_mode(ours), ours, theirs)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedule(schedule, in_mode):
    ours, theirs = trainings("Adam", {}, schedule)
    assert_same_steps(in_mode(ours), ours, theirs)
    assert (ours.schedule.last_epoch, ours.schedule.base_lrs) == (10, [0.05, 0.01])
    assert ours.schedule.get_last_lr() == pytest.approx(theirs.schedule.get_last_lr())


def lone_cell():
    return brim.nn.Parameter(brim.ones(1))


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("StepLR", (1, 0.5), [0.25, 2]),
        ("ExponentialLR", (0.5,), [0.25, 2]),
        ("MultiStepLR", ([2], 0.5), [0.5, 4]),
        ("CosineAnnealingLR", (1,), [1, 8]),  # down to 0, and up to the first rate
    ],
)
@pytest.mark.parametrize("resume", [None, "checkpoint", "state_dict", "pickle"])
def test_a_schedule_reaches_a_group_that_is_added_later(name, options, expected, resume, in_mode, tmp_path):
    def made():
        sgd = brim.optim.SGD([lone_cell()], lr=1)
        schedule = getattr(brim.optim.lr_scheduler, name)(sgd, *options)
        sgd.add_param_group({"params": [lone_cell()], "lr": 8})
        return {"optimizer": sgd, "schedule": schedule}

    first = second = made()
    in_mode(first["schedule"].step)()
    if resume == "checkpoint":
        brim.save_checkpoint(tmp_path / "run", **first)
        brim.load_checkpoint(tmp_path / "run", **(second := made()))
    elif resume == "state_dict":
        for key, part in (second := made()).items():
            part.load_state_dict(first[key].state_dict())
    elif resume == "pickle":
        second = pickle.loads(pickle.dumps(first))
    in_mode(second["schedule"].step)()
    assert second["schedule"].get_last_lr() == pytest.approx(expected)
    assert second["schedule"].base_lrs == [1, 8]


def test_a_group_is_added_between_the_steps_of_a_schedule(in_mode):
    ours, theirs = trainings("SGD", {}, ("StepLR", (2, 0.5)))
    step = in_mode(ours)
    assert_same_steps(step, ours, theirs, 3)
    ours.optimizer.add_param_group({"params": [lone_cell()], "lr": 8})
    theirs.optimizer.add_param_group({"params": [torch.nn.Parameter(torch.ones(1))], "lr": 8})
    assert_same_steps(step, ours, theirs, 3)
    ours.schedule.load_state_dict(theirs.schedule.state_dict())  # PyTorch's has no first rate for the new group
    assert_same_steps(step, ours, theirs, 3)


def test_a_milestone_of_0_counts_once():
    schedule = brim.optim.lr_scheduler.MultiStepLR(brim.optim.SGD([lone_cell()], lr=1), [0], 0.5)
    for twin in (schedule, copy.deepcopy(schedule)):
        assert (twin.get_last_lr(), twin.base_lrs) == ([0.5], [1])


@pytest.mark.parametrize(
    "clip", [("clip_grad_norm_", (0.5,)), ("clip_grad_norm_", (0.5, "inf")), ("clip_grad_value_", (0.1,))]
)
def test_clipping(clip, in_mode):
    ours, theirs = trainings("SGD", {}, clip=clip)
    assert_same_steps(in_mode(ours), ours, theirs)


def test_options_change_between_steps(in_mode):
    ours, theirs = trainings("SGD", {})
    step = in_mode(ours)
    for key, value in (("lr", 0.02), ("lr", 0.001), ("momentum", 0.5), ("weight_decay", 0.2)):
        ours.optimizer.param_groups[1][key] = theirs.optimizer.param_groups[1][key] = value
        assert_same_steps(step, ours, theirs, 3)


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_takes_over_from_pytorch(name, options, steps):
    ours, theirs = trainings(name, options, SCHEDULES[1])
    ours(brim.ones((1, 4), "float64"))
    for _ in range(steps):
        theirs(torch.randn(6, 4).double())
    for part in ("net", "optimizer", "schedule"):
        getattr(ours, part).load_state_dict(getattr(theirs, part).state_dict())
    assert_same_steps(ours, ours, theirs)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_goes_on_alone(duplicate):
    ours, theirs = trainings("AdamW", {}, SCHEDULES[3])
    assert_same_steps(ours, ours, theirs, 3)
    twin, their_twin = duplicate(ours), copy.deepcopy(theirs)
    assert_same_steps(ours, ours, theirs, 2)
    assert_same_steps(twin, twin, their_twin, 3)


def test_a_bad_state_changes_nothing():
    ours, theirs = trainings("Adam", {})
    assert_same_steps(ours, ours, theirs, 2)
    state = ours.optimizer.state_dict()
    state["param_groups"][0]["lr"] = 1.0
    state["state"][3]["exp_avg"] = brim.ones(7)
    with pytest.raises(ValueError, match="exp_avg"):
        ours.optimizer.load_state_dict(state)
    assert_same_steps(ours, ours, theirs, 2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: brim.optim.SGD([]), ValueError, "empty"),
        (lambda p: brim.optim.SGD(p), TypeError, "put it in a list"),
        (lambda p: brim.optim.SGD([p, p]), ValueError, "twice"),
        (lambda p: brim.optim.SGD([p * 2]), ValueError, "Parameter"),
        (lambda p: brim.optim.Adam([p], lr=-1), ValueError, "lr"),
        (lambda p: brim.optim.Adam([p], lr="fast"), TypeError, "lr"),
        (lambda p: brim.optim.SGD([p]).param_groups[0].update(lr=-1), ValueError, "lr"),
    ],
)
def test_errors(make, error, message):
    with pytest.raises(error, match=message):
        make(brim.nn.Parameter([1.0]))
