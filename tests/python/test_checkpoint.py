import itertools
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import brim
from brim import nn, optim
from brim.data import DataLoader
from brim.optim import lr_scheduler

PROGRAMS = Path(__file__).with_name("programs")
GOLDEN = Path(__file__).parents[1] / "data/checkpoint-1.ckpt"


def golden_objects():
    net = nn.Linear(2, 1)
    adamw = optim.AdamW(net.parameters())
    return {
        "model": net,
        "optimizer": adamw,
        "schedule": lr_scheduler.ExponentialLR(adamw, 0.5),
        "grid": nn.Buffer(brim.zeros((3, 2), "int64")),
        "loader": DataLoader(brim.arange(6), batch_size=2, shuffle=True),
    }


def saved_bytes(folder, objects):
    brim.save_checkpoint(folder / "probe", **objects)
    return (folder / "probe").read_bytes()


def assert_refused(error, message, path, objects, folder):
    before = saved_bytes(folder, objects)
    with pytest.raises(error, match=message):
        brim.load_checkpoint(path, **objects)
    assert saved_bytes(folder, objects) == before


def test_reads_and_writes_format_version_1(tmp_path):
    objects = golden_objects()
    brim.load_checkpoint(GOLDEN, **objects)
    # Adam's first step moves each weight by the rate, against its gradient.
    np.testing.assert_allclose(objects["model"].weight.numpy(), [[0.5, 2.5]], rtol=1e-6)
    group = objects["optimizer"].param_groups[0]
    assert (group["lr"], group["betas"], group["eps"]) == (0.25, (0.5, 0.75), 0)
    assert (objects["schedule"].last_epoch, objects["loader"].epoch) == (1, 1)
    assert saved_bytes(tmp_path, objects) == GOLDEN.read_bytes()
    stored = safetensors.numpy.load_file(GOLDEN)
    assert stored["optimizer.state.0.exp_avg"].tolist() == [[1, -2]]
    assert stored["brim.random"][0] == 7


@pytest.mark.parametrize("mode", ["eager", "hybridized"])
def test_a_killed_run_ends_with_the_bits_of_an_unbroken_one(tmp_path, mode):
    def run(name, steps_to_live):
        command = [sys.executable, PROGRAMS / "resumable.py", tmp_path / name, mode, str(steps_to_live)]
        return subprocess.run(command, check=False).returncode

    assert run("unbroken", -1) == 0
    # Each loses its last step, so the next starts: within a pass, at the end of one, and after an option has changed.
    assert [run("broken", steps) for steps in (2, 3, 3, -1)] == [-signal.SIGKILL] * 3 + [0]
    assert brim.load_tensors(tmp_path / "broken")["steps.value"].item() == 9
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_a_kill_during_a_save_leaves_a_whole_file_and_no_lasting_litter(tmp_path):
    path, cells = tmp_path / "run", {name: nn.Buffer(brim.zeros((200_000,))) for name in "abc"}
    interrupted_saves = 0
    for _ in range(200):
        with subprocess.Popen([sys.executable, PROGRAMS / "saves_forever.py", path], stdout=subprocess.PIPE) as writer:
            assert writer.stdout.readline() == b"saved\n"
            time.sleep(random.uniform(0, 0.03))
            writer.kill()
        brim.load_checkpoint(path, **cells)
        assert len(np.unique([cell.numpy() for cell in cells.values()])) == 1
        litter = [left for left in tmp_path.glob(".*") if left.stat().st_size > 0]
        assert len(litter) <= 1
        interrupted_saves += len(litter)
        if interrupted_saves == 8:
            break
    assert interrupted_saves == 8
    brim.save_checkpoint(path, **cells)
    assert not litter[0].exists()


def test_a_step_follows_a_load_that_comes_after_its_first_call(tmp_path, in_mode):
    net = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 1))
    sgd = optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    x = brim.randn(5, 3)

    @in_mode
    def step():
        sgd.zero_grad()
        loss = (net(x) ** 2).mean()
        loss.backward()
        sgd.step()
        return loss

    step()
    brim.save_checkpoint(tmp_path / "run", model=net, optimizer=sgd)
    expected = [step().item() for _ in range(3)]
    sgd.param_groups[0].update(momentum=0.1, lr=0.3)
    step()
    brim.load_checkpoint(tmp_path / "run", model=net, optimizer=sgd)
    assert [step().item() for _ in range(3)] == expected
    assert sgd.param_groups[0]["momentum"] == 0.9


def test_a_sum_keeps_its_bits_although_its_terms_lay_transposed(tmp_path):
    cell, fresh = nn.Buffer(brim.randn(300, 200).T), nn.Buffer(brim.zeros((200, 300)))
    assert not np.array_equal(cell.sum(axis=1), brim.tensor(np.ascontiguousarray(cell)).sum(axis=1))
    brim.save_checkpoint(tmp_path / "run", cell=cell)
    brim.load_checkpoint(tmp_path / "run", cell=fresh)
    np.testing.assert_array_equal(fresh.sum(axis=1), cell.sum(axis=1))


def test_moments_follow_a_model_that_was_converted_after_its_optimizer_was_made(tmp_path):
    saving, loading = golden_objects(), golden_objects()
    for objects in (saving, loading):
        objects["model"].double()
    saving["model"](brim.full((1, 2), 0.1, "float64")).sum().backward()
    saving["optimizer"].step()
    expected = saved_bytes(tmp_path, saving)
    brim.load_checkpoint(tmp_path / "probe", **loading)
    assert saved_bytes(tmp_path, loading) == expected


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("taken", range(6))
def test_a_loader_goes_on_where_it_was(tmp_path, shuffle, taken):
    def passes(loader):
        while loader.epoch < 3:
            yield from ((loader.epoch, batch.numpy().tolist()) for (batch,) in loader)

    first, second = (DataLoader(brim.arange(5), batch_size=2, shuffle=shuffle) for _ in range(2))
    batches = passes(first)
    for _ in range(taken):
        next(batches)
    brim.save_checkpoint(tmp_path / "run", loader=first)
    rest = list(batches)
    brim.load_checkpoint(tmp_path / "run", loader=second)
    assert list(passes(second)) == rest
    assert len(rest) == 9 - taken


def with_break(batches, count):
    for index, batch in enumerate(batches):
        yield batch
        if index + 1 == count:
            break


def with_zip(batches, count):
    return (batch for _, batch in zip(range(count), batches, strict=False))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("leave", [with_break, with_zip, itertools.islice])
def test_a_pass_that_was_left_is_not_resumed(tmp_path, shuffle, count, leave):
    first, second = (DataLoader(brim.arange(8), batch_size=2, shuffle=shuffle) for _ in range(2))
    assert len(list(leave(first, count))) == count
    brim.save_checkpoint(tmp_path / "run", loader=first)
    unbroken = [batch.tolist() for (batch,) in first]
    brim.load_checkpoint(tmp_path / "run", loader=second)
    assert [batch.tolist() for (batch,) in second] == unbroken
    assert (len(unbroken), second.epoch) == (4, first.epoch)


def test_epochs_that_are_cut_short_resume_after_every_step(tmp_path):
    def train(start=None):
        loader, steps, seen = DataLoader(brim.arange(9), shuffle=True), nn.Buffer(brim.tensor(0)), []
        if start is not None:
            brim.load_checkpoint(tmp_path / str(start), loader=loader, steps=steps)
        for _ in range(loader.epoch, 3):
            for (batch,) in loader:
                seen.append(batch.item())
                steps += 1
                if steps.item() % 3 == 0:
                    break
                brim.save_checkpoint(tmp_path / str(steps.item()), loader=loader, steps=steps)
            brim.save_checkpoint(tmp_path / str(steps.item()), loader=loader, steps=steps)
        return seen

    unbroken = train()
    assert len(unbroken) == 9
    assert [train(start) for start in range(1, 10)] == [unbroken[start:] for start in range(1, 10)]


def test_a_save_in_an_exception_handler_holds_the_interrupted_pass(tmp_path):
    first, second = (DataLoader(brim.arange(5)) for _ in range(2))
    try:
        for (batch,) in with_zip(first, 5):
            if batch.item() == 2:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        brim.save_checkpoint(tmp_path / "run", loader=first)
    brim.load_checkpoint(tmp_path / "run", loader=second)
    assert (second.epoch, [batch.item() for (batch,) in second]) == (0, [3, 4])


def test_a_look_at_the_first_batch_leaves_the_position_alone(tmp_path):
    first, second = (DataLoader(brim.arange(4)) for _ in range(2))
    next(iter(first))
    for (batch,) in first:
        next(iter(first))
        if batch.item() == 1:
            brim.save_checkpoint(tmp_path / "run", loader=first)
    brim.load_checkpoint(tmp_path / "run", loader=second)
    assert [batch.item() for (batch,) in second] == [2, 3]
    assert (first.epoch, second.epoch) == (1, 1)


def test_without_a_load_every_pass_starts_at_the_beginning():
    loader = DataLoader(brim.arange(3))
    assert [next(iter(loader))[0].item() for _ in range(2)] == [0, 0]
    assert len([(a, b) for a in loader for b in loader]) == 9


def test_a_schedule_loads_without_the_first_rate_of_a_later_group(tmp_path):
    sgd = optim.SGD(nn.Linear(2, 1).parameters(), lr=1)
    schedule = lr_scheduler.StepLR(sgd, 1, 0.5)
    brim.save_checkpoint(tmp_path / "run", schedule=schedule)
    sgd.add_param_group({"params": nn.Linear(2, 1).parameters(), "lr": 8})
    schedule.step()
    brim.load_checkpoint(tmp_path / "run", schedule=schedule)
    assert (schedule.last_epoch, schedule.base_lrs) == (0, [1, 8])


def two_groups():
    return optim.AdamW([{"params": [p]} for p in nn.Linear(2, 1).parameters()])


MISFITS = [
    ("teacher", lambda: nn.Linear(2, 1), "no object 'teacher'; the file has grid, loader, model, optimizer, schedule"),
    ("model", lambda: nn.Linear(3, 1), r"'weight' is float32 \(1, 2\) in the file, and float32 \(1, 3\) here"),
    ("model", lambda: nn.Linear(2, 1).half(), "float32 .* in the file, and float16"),
    ("model", lambda: nn.Sequential(nn.Linear(2, 1)), "missing keys: 0.bias, 0.weight; unexpected keys: bias, weight"),
    ("model", lambda: nn.Buffer(brim.zeros(2)), "module in the file, and cell here"),
    ("optimizer", lambda: optim.SGD(nn.Linear(2, 1).parameters()), "AdamW in the file, and SGD here"),
    ("optimizer", lambda: optim.Adam(nn.Linear(2, 1).parameters()), "AdamW in the file, and Adam here"),
    ("optimizer", lambda: optim.AdamW(nn.Linear(2, 1).parameters(), amsgrad=True), "missing keys: state.0.max_exp"),
    ("optimizer", two_groups, "1 groups of parameters in the file, and 2 here"),
    ("schedule", lambda: lr_scheduler.StepLR(two_groups(), 2), "ExponentialLR in the file, and StepLR here"),
    ("loader", lambda: DataLoader(brim.arange(7)), "'samples' is 6 in the file, and 7 here"),
    ("loader", lambda: DataLoader(brim.arange(6), batch_size=3), "'batch_size' is 2 in the file, and 3 here"),
    ("loader", lambda: DataLoader(brim.arange(6), batch_size=2), "'shuffle' is true in the file, and false here"),
]


@pytest.mark.parametrize(("name", "make", "message"), MISFITS)
def test_an_object_that_does_not_fit_changes_nothing(tmp_path, name, make, message):
    fitting = {key: value for key, value in golden_objects().items() if key != name}
    assert_refused(ValueError, message, GOLDEN, fitting | {name: make()}, tmp_path)


DAMAGES = [
    (lambda index, _: index.update(format_version=2), "format_version 2, and this release of Brim reads"),
    (lambda index, _: index.pop("objects"), "objects"),
    (lambda index, _: index.update(objects=[1]), "no object 'model'"),
    (lambda index, _: index["objects"].update(loader=3), "kind"),
    (lambda index, _: index["layouts"].update({"grid.value": [0, 0]}), "layout"),
    (lambda index, _: index["objects"]["optimizer"]["param_groups"][0].update(eps=-1), "eps must be at least 0"),
    (lambda index, _: index["objects"]["optimizer"]["param_groups"][0].update(betas=[1]), r"'betas' cannot be \[1\]"),
    (lambda index, _: index["objects"]["loader"].update(batches_taken=4), "a pass has only 3"),
    (lambda index, _: index["objects"]["loader"].update(epoch=-1), "'epoch' is out of range"),
    (lambda _, tensors: tensors.update({"loader.order": brim.arange(1, 7)}), "each of the 6 samples once"),
    (lambda _, tensors: tensors.update({"brim.grad.model.bias": brim.zeros(2)}), "'bias.grad' is float32"),
    (lambda _, tensors: tensors.update({"optimizer.param_groups.0.lr": brim.zeros(())}), "lr' is float32"),
    (lambda _, tensors: tensors.pop("brim.random"), "'brim.random' must be"),
]


@pytest.mark.parametrize(("damage", "message"), DAMAGES)
def test_a_damaged_file_changes_nothing(tmp_path, damage, message):
    index, tensors = json.loads(brim.load_metadata(GOLDEN)["brim.checkpoint"]), brim.load_tensors(GOLDEN)
    damage(index, tensors)
    brim.save_tensors(tmp_path / "bad", tensors, {"brim.checkpoint": json.dumps(index)})
    assert_refused(ValueError, message, tmp_path / "bad", golden_objects(), tmp_path)


def test_what_is_no_whole_checkpoint_changes_nothing(tmp_path):
    path, objects, whole = tmp_path / "bad", golden_objects(), GOLDEN.read_bytes()
    assert_refused(FileNotFoundError, "bad", path, objects, tmp_path)
    for length in (0, 100, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert_refused(brim.FileError, "bad: is truncated", path, objects, tmp_path)
    brim.save_tensors(path, objects["model"].state_dict())
    assert_refused(brim.FileError, "bad: is not a checkpoint", path, objects, tmp_path)


@pytest.mark.parametrize("call", [brim.save_checkpoint, brim.load_checkpoint])
def test_what_cannot_be_restored_is_refused(tmp_path, call):
    path = tmp_path / "run"
    brim.save_checkpoint(path)
    with pytest.raises(TypeError, match=r"'epoch' is of type int; keep a number in an nn\.Buffer"):
        call(path, epoch=3)
    with pytest.raises(TypeError, match="'best' is a plain value"):
        call(path, best=brim.zeros(()))
    with pytest.raises(ValueError, match="outside the hybridized function"):
        brim.hybridize(lambda: call(path))()
