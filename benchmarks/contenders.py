"""Each workload as Brim and its peers run it. A contender is a function that does one step and returns its result."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
import torch
from devices import is_rehearsal, peer_device

import brim

Step = Callable[[], Any]


@dataclass(frozen=True)
class Workload:
    network: Callable[[Any], Any]
    cpu_shape: tuple[int, ...]
    gpu_shape: tuple[int, ...]
    loss: str | None  # None for inference
    target: float  # times as fast as the fastest peer, on the CPU

    def shape_on(self, device: str) -> tuple[int, ...]:
        if is_rehearsal(device):
            batch, *others = self.gpu_shape
            if self.network is networks.lstm:
                return (2, 3, others[-1])
            largest = 16 if self.network is networks.style else 32
            return (min(batch, 8), *(min(size, largest) for size in others))
        return self.cpu_shape if device == "cpu" else self.gpu_shape


WORKLOADS = {
    "mlp-train": Workload(networks.mlp, (32, 32), (32, 32), "cross_entropy", 2),
    "fashion-train": Workload(networks.fashion, (128, 1, 28, 28), (128, 1, 28, 28), "cross_entropy", 2.5),
    "style-infer": Workload(networks.style, (1, 3, 256, 256), (8, 3, 512, 512), None, 2),
    "style-train": Workload(networks.style, (2, 3, 128, 128), (8, 3, 256, 256), "mse_loss", 1.7),
    "resnet50-infer": Workload(networks.resnet50, (1, 3, 224, 224), (1, 3, 224, 224), None, 1.2),
    "resnet18-train": Workload(networks.resnet18, (16, 3, 112, 112), (256, 3, 224, 224), "cross_entropy", 1.4),
    "lstm-train": Workload(networks.lstm, (32, 100, 64), (32, 100, 64), "cross_entropy", 1.3),
    "stencil": Workload(networks.stencil, (1, 1, 1024, 1024), (1, 1, 8192, 8192), None, 1.5),
}


class Case:
    """A workload with the weights and the batch that all contenders start from."""

    def __init__(self, workload: Workload, device: str, threads: int, dropout: bool = True) -> None:
        torch.manual_seed(0)
        self.workload, self.device, self.threads, self.dropout = workload, device, threads, dropout
        self.dtype = "float32" if device == "cpu" or workload.network is networks.stencil else "bfloat16"
        self.weights = workload.network(torch.nn).state_dict()
        self.x = torch.rand(workload.shape_on(device))
        self.labels = torch.randint(10, self.x.shape[:1])

    def network(self, library: Any) -> Any:
        net = self.workload.network(library.nn)
        net.load_state_dict(self.weights)
        for layer in net.modules():
            if isinstance(layer, library.nn.Dropout) and not self.dropout:
                layer.p = 0.0
        device = self.device if library is brim else peer_device(self.device)
        return net.to(getattr(library, self.dtype)).to(device).train(self.workload.loss is not None)

    def function(self, library: Any, net: Any, **adam_options: Any) -> Callable[[Any, Any], Any]:
        """Inference, or forward, loss, backward and Adam."""
        if self.workload.loss is None:
            return library.no_grad()(lambda x, labels: net(x))
        adam = library.optim.Adam(net.parameters(), **adam_options)
        loss_of = getattr(library.nn.functional, self.workload.loss)

        def train(x: Any, labels: Any) -> Any:
            adam.zero_grad()
            loss = loss_of(net(x), x if self.workload.loss == "mse_loss" else labels)
            loss.backward()
            adam.step()
            return loss.detach()

        return train


def brim_step(case: Case, hybridized: bool) -> Step:
    function = case.function(brim, case.network(brim))
    x, labels = brim.tensor(case.x, case.dtype, case.device), brim.tensor(case.labels, device=case.device)
    return partial(brim.hybridize(function) if hybridized else function, x, labels)


def torch_step(case: Case, channels_last: bool = False, compiled: bool = False) -> Step:
    """The contenders that are tuned with channels-last data get the fused Adam too."""
    device = peer_device(case.device)
    net, x = case.network(torch), case.x.to(device, getattr(torch, case.dtype))
    if channels_last and x.ndim == 4:
        net, x = net.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    if compiled:
        net = torch.compile(net, mode=None if device == "cpu" else "reduce-overhead")
    return partial(case.function(torch, net, fused=channels_last or None), x, case.labels.to(device))


def onnxruntime_step(case: Case) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(case.network(torch), (case.x,), path, input_names=["x"], verbose=False)
        session = onnxruntime.InferenceSession(path, options)
    feed = {"x": case.x.numpy()}
    return lambda: session.run(None, feed)[0]


def jax_stencil_step(case: Case) -> Step:
    import jax

    def heat(u: Any) -> Any:
        for _ in range(networks.HEAT_STEPS):
            u = networks.heat_step(u, jax.numpy.pad(u, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="wrap"))
        return u

    compiled, x = jax.jit(heat), jax.numpy.asarray(case.x.numpy())
    return lambda: compiled(x).block_until_ready()


def jax_mlp_step(case: Case) -> Step:
    import jax
    from jax import numpy as jnp

    def loss_of(weights: list[Any], x: Any, labels: Any) -> Any:
        for i in range(0, len(weights), 2):
            x = (jnp.tanh(x) if i > 0 else x) @ weights[i].T + weights[i + 1]
        return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()

    def train(state: Any, x: Any, labels: Any) -> Any:
        weights, means, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(weights, x, labels)
        count += 1
        means = [0.9 * mean + 0.1 * grad for mean, grad in zip(means, grads, strict=True)]
        squares = [0.999 * square + 0.001 * grad * grad for square, grad in zip(squares, grads, strict=True)]
        weights = [
            weight - 1e-3 * mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
            for weight, mean, square in zip(weights, means, squares, strict=True)
        ]
        return (weights, means, squares, count), loss

    compiled = jax.jit(train, donate_argnums=0)
    first = [jnp.array(weight.numpy()) for weight in case.weights.values()]
    state = (first, *([jnp.zeros_like(weight) for weight in first] for _ in range(2)), jnp.float32(0))
    x, labels = jnp.asarray(case.x.numpy()), jnp.asarray(case.labels.numpy().astype(np.int32))

    def step() -> Any:
        nonlocal state
        state, loss = compiled(state, x, labels)
        return loss.block_until_ready()

    return step


def contenders(workload: Workload, device: str) -> dict[str, Callable[[Case], Step]]:
    found: dict[str, Callable[[Case], Step]] = {
        "brim": partial(brim_step, hybridized=True),
        "brim-eager": partial(brim_step, hybridized=False),
        "torch": torch_step,
        "torch-channels-last": partial(torch_step, channels_last=True),
        "torch-compile": partial(torch_step, channels_last=True, compiled=True),
    }
    if device == "cpu" and workload.loss is None:
        found["onnxruntime"] = onnxruntime_step
    if device == "cpu" and workload.network in (networks.mlp, networks.stencil):
        found["jax"] = jax_mlp_step if workload.network is networks.mlp else jax_stencil_step
    return found
