"""Each workload as Brim and its peers run it. A contender is a function that does one step and returns its result."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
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
    shape: tuple[int, ...]
    loss: str | None = None  # None for inference
    gpu_shape: tuple[int, ...] = ()  # if it is larger there

    def shape_on(self, device: str) -> tuple[int, ...]:
        if is_rehearsal(device):
            batch, *others = self.shape
            if self.network in (networks.lstm, networks.vocoder):
                return (2, 3, others[-1]) if self.network is networks.lstm else (1, others[0], 4)
            largest = (
                8 if self.network in (networks.unet3d, networks.gpt) else 16 if self.network is networks.style else 32
            )
            return (min(batch, 8), *(min(size, largest) for size in others))
        return self.gpu_shape if device == "cuda" and self.gpu_shape else self.shape


WORKLOADS = {
    "mlp-train": Workload(networks.mlp, (32, 32), "cross_entropy"),
    "fashion-train": Workload(networks.fashion, (128, 1, 28, 28), "cross_entropy"),
    "style-infer": Workload(networks.style, (1, 3, 256, 256), gpu_shape=(8, 3, 512, 512)),
    "style-train": Workload(networks.style, (2, 3, 128, 128), "mse_loss", (8, 3, 256, 256)),
    "resnet50-infer": Workload(networks.resnet50, (1, 3, 224, 224)),
    "resnet18-train": Workload(networks.resnet18, (16, 3, 112, 112), "cross_entropy", (256, 3, 224, 224)),
    "resnext50-infer": Workload(networks.resnext50, (1, 3, 224, 224)),
    "mobilenet-train": Workload(networks.mobilenet, (16, 3, 96, 96), "cross_entropy"),
    "unet3d-infer": Workload(networks.unet3d, (1, 1, 48, 48, 48)),
    "unet3d-train": Workload(networks.unet3d, (1, 1, 32, 32, 32), "mse_loss"),
    "vocoder-infer": Workload(networks.vocoder, (1, 80, 64)),
    "gpt-train": Workload(networks.gpt, (4, 256), "cross_entropy", (16, 1024)),
    "lstm-train": Workload(networks.lstm, (32, 100, 64), "cross_entropy"),
    "stencil": Workload(networks.stencil, (1, 1, 1024, 1024), gpu_shape=(1, 1, 8192, 8192)),
}


class Case:
    """A workload with the weights and the batch that all contenders start from."""

    def __init__(
        self,
        workload: Workload,
        device: str,
        threads: int,
        dropout: bool = True,
        autocast: bool = False,
        tf32: bool = False,
    ) -> None:
        torch.manual_seed(0)
        self.workload, self.device, self.threads, self.dropout = workload, device, threads, dropout
        self.dtype = "float32" if device == "cpu" or tf32 or workload.network is networks.stencil else "bfloat16"
        self.autocast = autocast
        self.precision = "bfloat16" if autocast else "tf32" if tf32 else self.dtype
        self.weights = workload.network(torch.nn).state_dict()
        self.x = torch.rand(workload.shape_on(device))
        self.labels = torch.randint(10, self.x.shape[:1])
        if workload.network is networks.gpt:
            self.x = torch.randint(networks.WORDS, self.x.shape)
            self.labels = self.x.roll(-1, 1).flatten()

    def input(self) -> Any:
        return self.x.to(getattr(torch, self.dtype)) if self.x.is_floating_point() else self.x

    def network(self, library: Any) -> Any:
        net = self.workload.network(library.nn)
        net.load_state_dict(self.weights)
        for layer in net.modules():
            if isinstance(layer, library.nn.Dropout) and not self.dropout:
                layer.p = 0.0
        device = self.device if library is brim else peer_device(self.device)
        return net.to(getattr(library, self.dtype)).to(device).train(self.workload.loss is not None)

    @cached_property
    def onnx_model(self) -> bytes:
        program = torch.onnx.export(self.network(torch), (self.x,), input_names=["x"], verbose=False)
        return program.model_proto.SerializeToString()

    def function(self, library: Any, net: Any, **adam_options: Any) -> Callable[[Any, Any], Any]:
        """Inference, or forward, loss, backward and Adam."""

        def scope() -> Any:
            return nullcontext() if not self.autocast else brim.autocast() if library is brim else torch.autocast("cpu")

        def infer(x: Any, labels: Any) -> Any:
            with scope():
                return net(x)

        if self.workload.loss is None:
            return library.no_grad()(infer)
        adam = library.optim.Adam(net.parameters(), **adam_options)
        loss_of = getattr(library.nn.functional, self.workload.loss)

        def train(x: Any, labels: Any) -> Any:
            adam.zero_grad()
            with scope():
                loss = loss_of(net(x), x if self.workload.loss == "mse_loss" else labels)
            loss.backward()
            adam.step()
            return loss.detach()

        return train


def brim_step(case: Case, hybridized: bool, in_float32: bool = False) -> Step:
    if in_float32:
        case = copy(case)
        case.autocast = False
    function = case.function(brim, case.network(brim))
    x, labels = brim.tensor(case.input(), device=case.device), brim.tensor(case.labels, device=case.device)
    return partial(brim.hybridize(function) if hybridized else function, x, labels)


def torch_step(case: Case, channels_last: bool = False, compiled: bool = False) -> Step:
    """The contenders that are tuned with channels-last data get the fused Adam too."""
    device = peer_device(case.device)
    net, x = case.network(torch), case.input().to(device)
    if channels_last and x.ndim >= 4:
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        net, x = net.to(memory_format=layout), x.to(memory_format=layout)
    if compiled:
        net = torch.compile(net, mode=None if device == "cpu" else "reduce-overhead")
    return partial(case.function(torch, net, fused=channels_last or None), x, case.labels.to(device))


def onnxruntime_step(case: Case) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    session, feed = onnxruntime.InferenceSession(case.onnx_model, options), {"x": case.x.numpy()}
    return lambda: session.run(None, feed)[0]


def openvino_step(case: Case) -> Step:
    return openvino_call(case.onnx_model, {"x": case.x.numpy()}, case.threads, "bf16" if case.autocast else "f32")


def openvino_call(model: bytes | Path, feed: dict[str, Any], threads: int, precision: str = "f32") -> Step:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it would report its use
    import openvino

    # Left to itself it computes in bfloat16 where it can.
    options = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(x.shape) for name, x in feed.items()})
    request = core.compile_model(graph, "CPU", options).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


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


def contenders(workload: Workload, device: str, autocast: bool = False) -> dict[str, Callable[[Case], Step]]:
    found: dict[str, Callable[[Case], Step]] = {
        "brim": partial(brim_step, hybridized=True),
        "brim-eager": partial(brim_step, hybridized=False),
        "torch": torch_step,
        "torch-channels-last": partial(torch_step, channels_last=True),
        "torch-compile": partial(torch_step, channels_last=True, compiled=True),
    }
    if device == "cpu" and workload.loss is None:
        found["onnxruntime"] = onnxruntime_step
        if workload.network is not networks.stencil:  # OpenVINO has no circular pad
            found["openvino"] = openvino_step
    if device == "cpu" and workload.network in (networks.mlp, networks.stencil):
        found["jax"] = jax_mlp_step if workload.network is networks.mlp else jax_stencil_step
    if autocast:
        found["brim-float32"] = partial(brim_step, hybridized=True, in_float32=True)
        return {name: make for name, make in found.items() if name not in ("onnxruntime", "jax")}
    return found
