"""The further optimizers and schedules, classes derived from them, and the gradient scaler, against PyTorch."""

import gc
import math
import pickle
import weakref

import numpy as np
import pytest
import torch
from twins import assert_close, assert_same_state, make_twins

import brim
from brim import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def lion(t):
    """An optimizer as people write one for PyTorch."""

    class Lion(t.optim.Optimizer):
        def __init__(self, params, lr=0.01, beta=0.9):
            super().__init__(params, {"lr": lr, "beta": beta})

        @t.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if not state:
                        state["mean"] = t.zeros_like(p)
                    mean = state["mean"]
                    p.add_(mean.lerp(p.grad, 0.5).sign(), alpha=-group["lr"])
                    mean.mul_(group["beta"]).add_(p.grad, alpha=1 - group["beta"])

    return Lion


def inverse_root(t):
    class InverseRoot(t.optim.lr_scheduler.LRScheduler):
        def __init__(self, optimizer, offset):
            self.offset = offset
            super().__init__(optimizer)

        def get_lr(self):
            return [base / math.sqrt(self.last_epoch + self.offset) for base in self.base_lrs]

    return InverseRoot


OPTIMIZERS = [
    "o.RMSprop(p)",
    "o.RMSprop(p, 0.02, 0.9, 1e-6, 0.1, 0.5, True, maximize=True)",
    "o.Adagrad(p)",
    "o.Adagrad(p, 0.1, 0.2, 0.1, 0.5, foreach=False)",
    "o.RAdam(p, 0.1, (0.8, 0.9), weight_decay=0.1)",
    "o.RAdam(p, 0.1, weight_decay=0.1, decoupled_weight_decay=True)",
    "lion(t)(p)",
]
SCHEDULES = [
    "s.LambdaLR(opt, lambda step: 1 / (1 + step))",
    "s.LambdaLR(opt, [lambda step: 0.9**step, lambda step: step / 10])",
    "s.LinearLR(opt, 0.1, 0.8, 4)",
    "s.ConstantLR(opt, 0.5, 3)",
    "s.PolynomialLR(opt, 7, 2.0)",
    "s.SequentialLR(opt, [s.LinearLR(opt, 0.1, total_iters=3), s.CosineAnnealingLR(opt, 4),"
    " s.ExponentialLR(opt, 0.5)], [3, 9])",
    "s.OneCycleLR(opt, 0.5, 13)",
    "s.OneCycleLR(opt, [0.5, 0.1], None, 2, 7, anneal_strategy='linear', three_phase=True, cycle_momentum=False)",
    "s.CosineAnnealingWarmRestarts(opt, 3, eta_min=0.001)",
    "s.CosineAnnealingWarmRestarts(opt, 1, 3)",
    "s.ReduceLROnPlateau(opt, factor=0.5, patience=1, cooldown=1, min_lr=0.02)",
    "s.ReduceLROnPlateau(opt, 'max', patience=0, threshold=0.5, threshold_mode='abs')",
    "inverse_root(t)(opt, 2)",
]
METRICS = [5, 4, 4, 6, 4, 4, 3, 3, 9, 3, 3, 3]


class Run:
    def __init__(self, t, net, optimizer, schedule, wrap=lambda function: function):
        names = {"t": t, "o": t.optim, "s": t.optim.lr_scheduler, "lion": lion, "inverse_root": inverse_root}
        groups = [{"params": [net.weight]}, {"params": [net.bias], "lr": 0.05}]
        self.t, self.net, self.optimizer = t, net, eval(optimizer, names | {"p": groups})
        self.schedule = eval(schedule, names | {"opt": self.optimizer})
        self.has_metric, self.step = "Plateau" in schedule, wrap(self._step)

    def _step(self, x, metric):
        self.optimizer.zero_grad()
        self.net(x).sin().square().sum().backward()
        self.optimizer.step()
        self.schedule.step(*[metric] * self.has_metric)

    def train(self, steps):
        for i in steps:
            x = self.t.tensor(np.random.default_rng(i).standard_normal((4, 3)))
            # The first is eager, which gives a derived optimizer its state.
            (self.step if i else self._step)(x, self.t.tensor(float(METRICS[i])))

    def objects(self):
        return {"net": self.net, "optimizer": self.optimizer, "schedule": self.schedule}


RUNS = [(optimizer, "s.StepLR(opt, 5)") for optimizer in OPTIMIZERS]
RUNS += [("o.SGD(p, 0.1)", schedule) for schedule in SCHEDULES]
RUNS += [(optimizer, "s.OneCycleLR(opt, 0.1, 13)") for optimizer in ("o.AdamW(p)", "o.RMSprop(p)", "o.RAdam(p)")]


@pytest.mark.parametrize(("optimizer", "schedule"), RUNS)
def test_a_run_follows_pytorch_and_resumes(optimizer, schedule, in_mode, count_traces, tmp_path):
    ours, theirs = make_twins(lambda n: n.Linear(3, 2))
    run = Run(brim, ours, optimizer, schedule, in_mode)
    if "inverse_root" in schedule and in_mode is brim.hybridize:
        with pytest.raises(ValueError, match="must step outside"):
            run.train(range(2))
        return
    reference = Run(torch, theirs, optimizer, schedule)
    for i in range(12):
        assert run.schedule.get_last_lr() == pytest.approx(
            [g["lr"] for g in reference.optimizer.param_groups], 1e-9, 1e-15
        )
        for key in {"momentum", "betas"} & run.optimizer.defaults.keys():
            assert run.optimizer.param_groups[0][key] == pytest.approx(reference.optimizer.param_groups[0][key])
        run.train([i])
        reference.train([i])
        if i == 4:
            brim.save_checkpoint(tmp_path / "run.ckpt", **run.objects())
    assert_same_state(ours, theirs, 1e-9)
    assert in_mode is not brim.hybridize or count_traces(run.step) == 1

    resumed = Run(brim, nn.Linear(3, 2).double(), optimizer, schedule, in_mode)
    brim.load_checkpoint(tmp_path / "run.ckpt", **resumed.objects())
    resumed.train(range(5, 12))
    assert_same_state(resumed.net, theirs, 1e-9)
    resumed.optimizer.load_state_dict(reference.optimizer.state_dict())
    resumed.schedule.load_state_dict(reference.schedule.state_dict())
    assert resumed.schedule.last_epoch == 12


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_muon(options, shape, in_mode, tmp_path):
    ours, theirs = nn.Parameter(brim.ones(shape)), torch.nn.Parameter(torch.ones(shape))
    muon, reference = brim.optim.Muon([ours], 0.1, **options), torch.optim.Muon([theirs], 0.1, **options)
    step = in_mode(lambda: muon.step())
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        step()
        reference.step()
    assert_close(ours, theirs, 5e-3)  # PyTorch iterates in bfloat16
    brim.save_checkpoint(tmp_path / "run.ckpt", muon=muon)
    other = brim.optim.Muon([ours], ns_coefficients=(1, 2, 3), adjust_lr_fn="original")
    brim.load_checkpoint(tmp_path / "run.ckpt", muon=other)
    assert {**other.param_groups[0], "params": 0} == {**muon.param_groups[0], "params": 0}

    # The first step is a polynomial of the singular values.
    weight = nn.Parameter(brim.zeros((2, 2), "float64"))
    weight.grad = brim.diag(brim.tensor([3.0, 4.0]))
    brim.optim.Muon([weight], 1, ns_steps=1).step()
    assert_close(weight, -np.diag([3.4445 * x - 4.775 * x**3 + 2.0315 * x**5 for x in (0.6, 0.8)]))


def minimise(t, steps, **options):
    point = t.tensor([-1.2, 1.0, 0.5], dtype=t.float64, requires_grad=True)
    optimizer = t.optim.LBFGS([point], **options)

    def closure():
        optimizer.zero_grad()
        loss = (100 * (point[1:] - point[:-1] ** 2) ** 2 + (1 - point[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return point, [optimizer.step(closure).item() for _ in range(steps)], optimizer


def test_lbfgs():
    options = {"lr": 0.2, "max_iter": 6, "history_size": 4}
    (ours, losses, optimizer), (theirs, expected, _) = (minimise(t, 3, **options) for t in (brim, torch))
    assert losses == pytest.approx(expected)
    assert_close(ours, theirs, 1e-8)
    assert_close(minimise(brim, 3, line_search_fn="strong_wolfe")[0], np.ones(3), 1e-4)
    assert pickle.loads(pickle.dumps(optimizer)).state_dict()["state"][0]["n_iter"].item() == 18
    with pytest.raises(ValueError, match="needs a closure"):
        optimizer.step()


def test_warm_restarts_take_a_fractional_epoch():
    rates = []
    for t in (brim, torch):
        schedule = t.optim.lr_scheduler.CosineAnnealingWarmRestarts(t.optim.SGD([t.nn.Parameter(t.ones(1))], 1.0), 2, 2)
        schedule.step(3.25)
        rates += schedule.get_last_lr()
    assert rates[0] == pytest.approx(rates[1])


def test_a_schedule_that_refers_to_its_owner_is_freed():
    class Trainer:
        def factor(self, step):
            return 1.0

    trainer = Trainer()
    trainer.schedule = brim.optim.lr_scheduler.LambdaLR(brim.optim.SGD([nn.Parameter(brim.ones(1))]), trainer.factor)
    alive = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert alive() is None


def test_a_derived_optimizer_cannot_make_its_state_in_a_graph():
    weight = nn.Parameter(brim.ones(1))
    weight.grad = brim.ones(1)
    with pytest.raises(ValueError, match="one eager step"):
        brim.hybridize(lion(brim)([weight]).step)()


def test_grad_scaler(in_mode, tmp_path):
    def run(t, wrap):
        weight = t.nn.Parameter(t.ones(2))
        optimizer, scaler = t.optim.Adam([weight], 0.1), t.amp.GradScaler("cpu", 4.0, growth_interval=2)

        def step(x):
            optimizer.zero_grad()
            scaler.scale((weight * x).sum()).backward()
            scaler.unscale_(optimizer)
            t.nn.utils.clip_grad_value_([weight], 2.5)
            scaler.step(optimizer)
            scaler.update()

        step, history = wrap(step), []
        for value in (1, 2, 3, math.inf, 1, 3e38, 2, 2):
            step(t.full((2,), float(value)))
            history += [scaler.get_scale(), weight[0].item()]
        return history, scaler

    (history, scaler), (expected, theirs) = run(brim, in_mode), run(torch, lambda step: step)
    assert history == pytest.approx(expected, 1e-5) and scaler.state_dict() == theirs.state_dict()
    brim.save_checkpoint(tmp_path / "run.ckpt", scaler=scaler)
    brim.load_checkpoint(tmp_path / "run.ckpt", scaler=(other := brim.amp.GradScaler()))
    assert other.state_dict() == pickle.loads(pickle.dumps(scaler)).state_dict() == theirs.state_dict()
