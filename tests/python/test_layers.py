"""Every layer, loss and function of `brim.nn` against PyTorch's, eager and hybridized."""

import copy
import inspect
import math
import pickle

import pytest
import torch
from twins import assert_close, assert_same_call, assert_same_state, make_twins, names_in_everyday_tests

import brim
from brim import nn
from brim.nn import functional as F

SHAPES = {1: (3, 4, 11), 2: (3, 4, 9, 8), 3: (2, 4, 5, 6, 7)}


def case(name, shape, *args, **kwargs):
    return pytest.param(name, shape, args, kwargs, id=f"{name}{args}{kwargs or ''}{len(shape)}")


def spatial_cases(rank):
    shape, d = SHAPES[rank], f"{rank}d"
    uneven = (2, 3, 1)[:rank]
    return [
        case("Conv" + d, shape, 4, 6, 3),
        case("Conv" + d, shape[1:], 4, 6, uneven, 2, 1, bias=False),
        case("Conv" + d, shape, 4, 6, 2, stride=uneven, dilation=2, groups=2),
        *(case("Conv" + d, shape, 4, 2, 3, padding=2, padding_mode=m) for m in ("reflect", "replicate", "circular")),
        case("Conv" + d, shape, 4, 4, 2, padding="same", groups=4),
        case("Conv" + d, shape, 4, 2, 4, padding="same", padding_mode="circular"),
        case("Conv" + d, shape, 4, 2, 3, padding="valid"),
        case("ConvTranspose" + d, shape, 4, 3, 3),
        case("ConvTranspose" + d, shape, 4, 6, uneven, 2, 1, 1, groups=2, bias=False, dilation=2),
        case("MaxPool" + d, shape, 2),
        case("MaxPool" + d, shape[1:], 3, 2, 1, ceil_mode=True),
        case("MaxPool" + d, shape, uneven, 1, dilation=2),
        case("AvgPool" + d, shape, 2),
        case("AvgPool" + d, shape, 3, 2, 1, ceil_mode=True),
        case("AvgPool" + d, shape, 3, 2, 1, count_include_pad=False),
        case("AdaptiveAvgPool" + d, shape, 1),
        case("AdaptiveAvgPool" + d, shape, (4, 3, 5)[:rank]),
        case("BatchNorm" + d, shape, 4),
        case("BatchNorm" + d, shape, 4, 0.1, None, False),
        case("BatchNorm" + d, shape, 4, track_running_stats=False),
        case("InstanceNorm" + d, shape[1:], 4),
        case("InstanceNorm" + d, shape, 4, momentum=0.3, affine=True, track_running_stats=True),
        case("Upsample", shape, scale_factor=2),
        case("Upsample", shape, (7, 12, 3)[:rank]),
        case("Upsample", shape, scale_factor=1.5, mode=("linear", "bilinear", "trilinear")[rank - 1]),
        case("Upsample", shape, 6, mode=("linear", "bilinear", "trilinear")[rank - 1], align_corners=True),
    ]


LAYERS = [
    *(found for rank in SHAPES for found in spatial_cases(rank)),
    case("Linear", (5, 4), 4, 3),
    case("Linear", (2, 5, 4), 4, 3, bias=False),
    case("Linear", (4,), 4, 3),
    case("BatchNorm1d", (6, 4), 4),
    case("LayerNorm", (3, 4, 5), 5),
    case("LayerNorm", (3, 4, 5), (4, 5), 0.1, bias=False),
    case("LayerNorm", (3, 5), [5], elementwise_affine=False),
    case("RMSNorm", (3, 4, 5), 5),
    case("RMSNorm", (3, 4, 5), (4, 5), 0.1, elementwise_affine=False),
    case("Embedding", (3, 5), 6, 4),
    case("Embedding", (20,), 6, 4, -2),
    case("Embedding", (), 6, 4, padding_idx=0),
    case("GroupNorm", SHAPES[2], 2, 4),
    case("GroupNorm", SHAPES[1], 4, 4, affine=False),
    case("Upsample", SHAPES[2], (20, 3), mode="bicubic"),
    case("Upsample", SHAPES[2], scale_factor=1.7, mode="bicubic"),
    case("Upsample", SHAPES[2], (1, 13), mode="bicubic", align_corners=True),
    case("Flatten", SHAPES[3]),
    case("Flatten", SHAPES[3], 0, 2),
    case("Dropout", (3, 4), 0.0),
    case("Dropout", (3, 4), 1.0),
    *(case(name, (3, 7)) for name in ("Identity", "ReLU", "LeakyReLU", "ELU", "Softplus", "Tanh", "Sigmoid")),
    *(case("GELU", (3, 7), form) for form in ("none", "tanh")),
    case("SiLU", (3, 7)),
    case("LeakyReLU", (3, 7), 0.3),
    case("ELU", (3, 7), 0.5),
    case("Softplus", (3, 7), 2.0, 1.0),
    *(case(name, (3, 4, 5), dim) for name in ("Softmax", "LogSoftmax") for dim in (0, -1)),
]
LOSSES = ["CrossEntropyLoss", "NLLLoss", "MSELoss", "L1Loss"]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(("name", "shape", "args", "kwargs"), LAYERS)
def test_layer(name, shape, args, kwargs, hybridized, dtype, tolerance):
    ours, theirs = make_twins(lambda library: getattr(library, name)(*args, **kwargs), dtype)
    ours.hybridize(hybridized)
    for training in (True, True, False):
        x = torch.randint(args[0], shape) if name == "Embedding" else torch.randn(shape, dtype=getattr(torch, dtype))
        assert_same_call(ours.train(training), theirs.train(training), [x], tolerance)
        assert_same_state(ours, theirs, tolerance)


def test_every_layer_is_compared():
    layers = {name for name, kind in vars(nn).items() if isinstance(kind, type) and issubclass(kind, nn.Module)}
    elsewhere = {
        name
        for name in layers
        if any(part in name for part in ("Pad", "Module", "Parameter", "Sequential", "RNN", "GRU", "LSTM"))
    }
    here = {found.values[0] for found in LAYERS} | set(LOSSES) | {"MultiheadAttention"}
    assert layers - elsewhere - here - names_in_everyday_tests() == set()


@pytest.mark.parametrize("name", sorted({found.values[0] for found in LAYERS} | set(LOSSES) | {"MultiheadAttention"}))
def test_arguments_are_pytorchs(name):
    # Asked about the class, Python 3.11.2 describes an inherited __new__ instead.
    theirs = list(inspect.signature(getattr(torch.nn, name).__init__).parameters.values())
    for position, own in enumerate(inspect.signature(getattr(nn, name).__init__).parameters.values()):
        if (name, own.name, own.kind) == ("Upsample", "antialias", own.KEYWORD_ONLY):
            continue  # in PyTorch only `interpolate` has it
        wanted = next(found for found in theirs if found.name == own.name)
        assert own.kind is own.KEYWORD_ONLY or theirs[position] is wanted
        assert own.default in (wanted.default, own.empty)


@pytest.mark.parametrize(
    "make",
    [
        lambda library: library.Linear(300, 200),
        lambda library: library.Conv2d(40, 200, 3, groups=2),
        lambda library: library.ConvTranspose1d(30, 200, 5),
        lambda library: library.BatchNorm2d(3),
        lambda library: library.LayerNorm(3),
        lambda library: library.RMSNorm(3),
        lambda library: library.MultiheadAttention(96, 4),
    ],
)
def test_initial_weights_are_spread_as_pytorchs(make):
    for own, wanted in zip(make(nn).parameters(), make(torch.nn).parameters(), strict=True):
        assert float(own.max()) == pytest.approx(wanted.max().item(), rel=0.1)
        assert float(own.min()) == pytest.approx(wanted.min().item(), rel=0.1)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("name", LOSSES)
def test_loss(name, reduction, in_mode):
    scores, weight = torch.randn(6, 4, 3).double(), torch.rand(4).double()
    calls = [({}, torch.randn_like(scores))]
    if name in ("CrossEntropyLoss", "NLLLoss"):
        labels = torch.randint(4, (6, 3))
        calls = [({}, labels), ({"weight": weight, "ignore_index": 2}, labels)]
    if name == "CrossEntropyLoss":
        smoothed = {"weight": weight, "label_smoothing": 0.25}
        calls += [(smoothed | {"ignore_index": 1}, labels), (smoothed, torch.randn_like(scores).softmax(1))]
    for options, target in calls:
        ours, theirs = (getattr(library, name)(reduction=reduction, **options) for library in (nn, torch.nn))
        assert_same_call(in_mode(ours), theirs.forward, [scores, target])


def test_the_weight_of_a_loss_is_a_member():
    loss, scores, label = (
        nn.NLLLoss(torch.tensor([1.0, 3.0]), reduction="sum"),
        brim.tensor([-2.0, -5.0]),
        brim.tensor(1),
    )
    assert b"torch" not in pickle.dumps(loss)
    assert copy.deepcopy(loss)(scores, label).item() == 15
    loss.weight = nn.Parameter([1.0, 2.0])
    loss.ignore_index = 0
    assert loss(scores, label).item() == 10
    assert not hasattr(nn.MSELoss(), "weight")


FUNCTIONS = {
    **{name: ([(3, 5)], {}) for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "tanh", "sigmoid")},
    **{name: ([(3, 5)], {"dim": 0}) for name in ("softmax", "log_softmax")},
    **{name: ([(3, 5), (3, 5)], {}) for name in ("mse_loss", "l1_loss", "cross_entropy")},
    **{f"conv{r}d": ([SHAPES[r], (6, 2, *[2] * r), (6,)], {"stride": 2, "padding": 1, "groups": 2}) for r in SHAPES},
    **{f"conv_transpose{r}d": ([SHAPES[r], (4, 3, *[2] * r)], {"stride": 2, "output_padding": 1}) for r in SHAPES},
    **{f"{kind}_pool{r}d": ([SHAPES[r]], {"kernel_size": 3, "padding": 1}) for kind in ("max", "avg") for r in SHAPES},
    **{f"adaptive_avg_pool{r}d": ([SHAPES[r]], {"output_size": 3}) for r in SHAPES},
    "linear": ([(3, 5), (2, 5), (2,)], {}),
    "dropout": ([(3, 5)], {"training": False}),
    "interpolate": ([SHAPES[2]], {"scale_factor": (2, 0.5), "mode": "bilinear"}),
    "batch_norm": ([SHAPES[2]], {"running_mean": None, "running_var": None, "training": True}),
    "instance_norm": ([SHAPES[2]], {"eps": 0.1}),
    "layer_norm": ([SHAPES[2]], {"normalized_shape": (9, 8)}),
    "rms_norm": ([SHAPES[2]], {"normalized_shape": (9, 8)}),
    "embedding": ([torch.tensor([[4, 0], [2, 4]]), (5, 3)], {"padding_idx": 2}),
    "scaled_dot_product_attention": ([(2, 3, 4), (2, 5, 4), (2, 5, 6)], {}),
    "group_norm": ([SHAPES[2]], {"num_groups": 2}),
    "nll_loss": ([(3, 5), torch.tensor([4, 0, 2])], {"reduction": "sum"}),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, in_mode):
    shapes, options = FUNCTIONS[name]
    ours, theirs = getattr(F, name), getattr(torch.nn.functional, name)
    inputs = [torch.randn(shape).double() if isinstance(shape, tuple) else shape for shape in shapes]
    assert_same_call(in_mode(lambda *x: ours(*x, **options)), lambda *x: theirs(*x, **options), inputs)


def test_every_function_is_compared():
    assert {name for name in vars(F) if not name.startswith("_")} - {
        "pad",
        *FUNCTIONS,
        *names_in_everyday_tests(),
    } == set()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arguments_of_functions_are_pytorchs(name):
    try:
        theirs = list(inspect.signature(getattr(torch.nn.functional, name)).parameters.values())
    except ValueError:
        pytest.skip("PyTorch has no signature for it")
    if theirs[0].kind is theirs[0].VAR_POSITIONAL:
        pytest.skip("PyTorch has no signature for it")
    for position, own in enumerate(inspect.signature(getattr(F, name)).parameters.values()):
        wanted = next(found for found in theirs if found.name == own.name)
        assert own.kind is own.KEYWORD_ONLY or theirs[position] is wanted
        assert own.default in (wanted.default, own.empty) or (own.default, wanted.default) == (None, own.empty)


def test_sizes_read_back_as_in_pytorch():
    def sizes(library):
        conv, pool = library.Conv2d(1, 1, 3, 2), library.MaxPool2d(2)
        others = library.LayerNorm(3).normalized_shape, library.ZeroPad2d(1).padding
        return conv.kernel_size, conv.stride, conv.padding, pool.kernel_size, pool.stride, *others

    assert sizes(nn) == sizes(torch.nn)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3)])
@pytest.mark.parametrize(("name", "options"), [("gelu", {}), ("gelu", {"approximate": "tanh"}), ("silu", {})])
def test_gated_activations_far_from_zero(name, options, dtype, tolerance, in_mode):
    x = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-6e4, -300, 300, 6e4])]).to(getattr(torch, dtype))
    wide, own = x.double().requires_grad_(), brim.tensor(x, requires_grad=True)
    expected = getattr(torch.nn.functional, name)(wide, **options)
    actual = in_mode(lambda x: getattr(F, name)(x, **options))(own)
    assert_close(actual, expected.to(x.dtype), tolerance)
    assert_close(
        brim.grad(actual.sum(), own)[0], torch.autograd.grad(expected.sum(), wide)[0].to(x.dtype), 2 * tolerance
    )


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_rms_norm_of_halves_has_pytorchs_eps_and_does_not_overflow(scale):
    x = (torch.randn(3, 64) * scale).half()
    assert_close(F.rms_norm(brim.tensor(x), (64,)), torch.nn.functional.rms_norm(x, (64,)), 2e-3)


def test_a_new_embedding_is_standard_normal_but_for_its_padding():
    weight = nn.Embedding(300, 200, padding_idx=-1).weight
    assert (float(weight.mean()), float(weight.std())) == pytest.approx((0, 1), abs=0.02)
    assert not weight[299].any()


def test_an_embedding_of_given_rows():
    layer = nn.Embedding.from_pretrained(brim.tensor([[1.0, 2.0], [3.0, 4.0]]))
    assert layer(brim.tensor([1, 1, 0])).tolist() == [[3, 4], [3, 4], [1, 2]]
    assert not layer.weight.requires_grad


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("target", [{"size": (7, 50)}, {"size": (1, 23)}, {"size": (31, 4)}, {"scale_factor": 0.3}])
def test_antialiased_resize(mode, target, in_mode):
    options = target | {"mode": mode, "antialias": True}
    ours, theirs = in_mode(lambda x: F.interpolate(x, **options)), torch.nn.functional.interpolate
    assert_same_call(ours, lambda x: theirs(x, **options), [torch.randn(2, 3, 31, 23).double()])


def test_dropout_keeps_the_mean_and_draws_new_masks(in_mode):
    dropout, x = in_mode(nn.Dropout(0.25)), brim.ones(100_000)
    first, second = dropout(x), dropout(x)
    assert set(first.tolist()) == {0, float(brim.tensor(4 / 3))}
    assert float((first == 0).mean()) == pytest.approx(0.25, abs=0.01)
    assert not brim.array_equal(first, second)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 0.5}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": math.sqrt(5)}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("constant_", {"val": 3}),
        ("zeros_", {}),
        ("ones_", {}),
    ],
)
@pytest.mark.parametrize("kind", [nn.Parameter, brim.tensor])
def test_init(name, options, kind):
    weight = kind(brim.full((200, 50, 3, 3), 7.0))
    assert getattr(nn.init, name)(weight, **options) is weight
    expected = getattr(torch.nn.init, name)(torch.empty(weight.shape), **options)
    spread = expected.std().item()
    assert float(weight.std()) == pytest.approx(spread, rel=0.02)
    assert float(weight.mean()) == pytest.approx(expected.mean().item(), abs=0.02 * spread)


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"])
def test_gain(name):
    assert nn.init.calculate_gain(name, 0.2) == pytest.approx(torch.nn.init.calculate_gain(name, 0.2))


def test_an_option_that_is_set_later_takes_effect(in_mode):
    ours, theirs = make_twins(lambda library: library.Conv2d(4, 2, 3))
    call, x = in_mode(ours), torch.randn(SHAPES[2]).double()
    call(brim.tensor(x))
    ours.stride = theirs.stride = (2, 1)
    assert_close(call(brim.tensor(x)), theirs(x))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Linear(2.5, 3), TypeError, "in_features"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "groups"),
        (lambda: nn.Conv2d(3, 4, 3, padding_mode="mirror"), ValueError, "padding_mode must be one of"),
        (lambda: nn.GELU("fast"), ValueError, "approximate must be one of"),
        (lambda: nn.Embedding(3, 4, 3), ValueError, "padding_idx 3"),
        (lambda: nn.Embedding(3, 4)(brim.tensor([[0, 3]])), IndexError, "embedding: index 3 is out of range"),
        (lambda: nn.Embedding(3, 4)(brim.tensor([-1])), IndexError, "embedding: index -1 is out of range"),
        (lambda: nn.RMSNorm(3)(brim.ones((3, 2))), ValueError, "must end in"),
        (lambda: F.linear(brim.ones(2), None), TypeError, "linear: weight must be a tensor"),
        (lambda: F.conv1d(brim.ones((1, 2)), brim.ones((1, 1, 1)), stride=0.5), TypeError, "stride: expected"),
        (lambda: nn.ConvTranspose1d(1, 1, 1, padding_mode="reflect"), ValueError, "must be zeros"),
        (lambda: nn.Conv2d(3, 8, 3, stride=None), ValueError, "stride needs one value"),
        (lambda: nn.Linear(3, 8, "False"), TypeError, "bias: expected a bool"),
        (lambda: nn.Dropout(1.5), ValueError, "1.5"),
        (lambda: nn.Linear(3, 4)(brim.ones((2, 5))), ValueError, "5"),
        (lambda: nn.MSELoss(reduction="all")(brim.ones(2), brim.ones(2)), ValueError, "reduction"),
        (lambda: F.cross_entropy(brim.ones((1, 3)), brim.tensor([3])), IndexError, "3"),
    ],
)
def test_errors(make, error, message):
    with pytest.raises(error, match=message):
        make()
