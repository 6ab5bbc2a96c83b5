"""Published ONNX models in the `brim` command, which has no Python, against ONNX Runtime."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download

import brim

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import onnx_networks

COMMAND = Path(brim.__file__).parent / "bin" / "brim"
random = np.random.default_rng(0)


def run(path, arrays, count, folder):
    for i, array in enumerate(arrays):
        np.save(folder / f"in{i}.npy", array)
    inputs = [f"in{i}.npy" for i in range(len(arrays))]
    subprocess.run([COMMAND, "run", path, *inputs, *(f"-oout{i}.npy" for i in range(count))], cwd=folder, check=True)
    return [np.load(folder / f"out{i}.npy") for i in range(count)]


def reference(path, arrays, options=None):
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, dict(zip((x.name for x in session.get_inputs()), arrays, strict=True)))


def results(path, cases, folder):
    """Pairs of Brim's and the expected, from the model itself and from its conversion at the first case's shapes."""
    names = brim.load(path).input_names
    shapes = [f"--shape={name}={','.join(map(str, x.shape))}" for name, x in zip(names, cases[0], strict=True)]
    subprocess.run([COMMAND, "convert", path, folder / "net.brim", *shapes], check=True)
    for arrays in cases:
        expected = reference(path, arrays)
        for model in (path, folder / "net.brim"):
            yield from zip(run(model, arrays, len(expected), folder), expected, strict=True)


def compare(path, cases, folder, tolerance=1e-4):
    for ours, theirs in results(path, cases, folder):
        assert theirs.size > 0 and np.isfinite(theirs).all()
        np.testing.assert_allclose(ours, theirs, 0, tolerance * max(np.ptp(theirs), np.abs(theirs).max()), strict=True)


def sentences(name):
    return [list(onnx_networks.inputs(name, *sizes).values()) for sizes in ((2, 16), (1, 128), (3, 40))]


def test_the_encoder(tmp_path):
    compare(onnx_networks.model_file(onnx_networks.ENCODER), sentences(onnx_networks.ENCODER), tmp_path)


def test_the_encoder_in_8_bits_is_as_near_as_the_runtime_is_to_itself(tmp_path):
    name = f"{onnx_networks.ENCODER}-int8"
    path, plain = onnx_networks.model_file(name), onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def distance(pairs):
        return max(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs)

    own = distance((reference(path, x, plain)[0], reference(path, x)[0]) for x in sentences(name))
    assert distance(results(path, sentences(name), tmp_path)) < 1.5 * own


def test_a_piper_voice_without_noise(tmp_path):
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    cases = [[random.integers(1, 100, (1, n)), np.array([n]), np.float32([0, 1, 0])] for n in (30, 11, 70)]
    # Its flows amplify rounding: ONNX Runtime and OpenVINO differ by up to 2e-4.
    compare(path, cases, tmp_path, 1e-3)


def test_silero_vad_at_both_rates(tmp_path):
    path = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    cases = [
        [np.float32(random.normal(0, 0.1, shape)) for shape in ((batch, size), (2, batch, 128))] + [np.array(rate)]
        for batch, size, rate in ((2, 576, 16000), (1, 576, 16000), (3, 288, 8000))
    ]
    compare(path, cases, tmp_path)


@pytest.mark.filterwarnings("ignore")  # the exporter's own
@pytest.mark.parametrize("name", ["ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"])
def test_a_detector_with_its_suppression(name, tmp_path):
    torch.manual_seed(0)
    most = {"detections_per_img" if "ssd" in name else "box_detections_per_img": 20}
    net = torchvision.models.get_model(name, weights_backbone=None, num_classes=5, **most).eval()
    # With the default statistics, the activations vanish and all scores tie.
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    net(list(torch.rand(4, 3, 240, 320)))
    options = {"input_names": ["image"], "dynamic_axes": {"image": {1: "height", 2: "width"}}, "dynamo": False}
    torch.onnx.export(net.eval(), ([torch.rand(3, 240, 320)],), tmp_path / "net.onnx", opset_version=17, **options)
    cases = [[np.random.default_rng(0).random((3, *size), np.float32)] for size in ((240, 320), (200, 150))]
    compare(tmp_path / "net.onnx", cases, tmp_path)


def test_kokoro(tmp_path):
    """It takes the phases of rounding noise, so the sounds agree only once both have the same spectrum there."""
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    inputs = [random.integers(1, 100, (1, 20)), np.float32(random.normal(0, 0.1, (1, 256))), np.float32([1])]
    for ours, theirs in results(path, [inputs], tmp_path):
        assert ours.shape == theirs.shape and np.isfinite(ours).all()

    model, spectrum = onnx.load(path), "/decoder/decoder/generator/Concat_3_output_0"
    model.graph.output.add(name=spectrum)
    inputs.append(reference(model.SerializeToString(), inputs)[1])
    model.graph.output.pop()
    next(node for node in model.graph.node if spectrum in node.output).output[0] = "unused"
    model.graph.input.append(onnx.helper.make_tensor_value_info(spectrum, onnx.TensorProto.FLOAT, None))
    onnx.save(model, tmp_path / "cut.onnx")
    compare(tmp_path / "cut.onnx", [inputs], tmp_path)
