"""Calls that read the same in PyTorch and in Brim. Each is source text, with `t` for the library and `F` and `nn`.

`x`, `y` and `z` are its inputs, of the shapes given. N is a batch, which is tried at several sizes and at 0.
"""

from typing import NamedTuple

N = "N"


class Case(NamedTuple):
    source: str
    shapes: tuple
    # "e": also on huge, tiny and zero inputs. "n": also with a NaN. "0": PyTorch refuses an empty batch.
    # "x": ONNX Runtime lacks an operator for it. "f": the reference has a constant of float32.
    flags: str = ""


def cases(shapes, flags, *sources):
    return [Case(source, shapes, flags) for source in sources]


ROWS, TWO, THREE, IMAGES, SQUARE = ((N, 6),), ((N, 6),) * 2, ((N, 6),) * 3, ((N, 4, 6, 8),), ((N, 4, 4),)
SHARE = "t.sigmoid(y).detach()"
LABELS = "(x.detach().abs() * 1000).long() % 5"
WELL = "(x + 4 * t.eye(4, dtype=x.dtype))"
POSITIVE = "(x @ x.mT + t.eye(4, dtype=x.dtype))"
COMPLEX = "t.complex(x, y)"
HANN = "t.hann_window({}, dtype=x.dtype)"

ACTIVATIONS = [
    *cases(ROWS, "en", *(f"nn.{name}()(4 * x)" for name in "ReLU6 Hardswish Hardtanh Mish".split())),
    # PyTorch rounds the constants of these gradients, 1 / 6 and 1e-12, to float32.
    *cases(ROWS, "enf", "nn.Hardsigmoid()(4 * x)", "F.hardsigmoid(x)"),
    *cases(TWO, "f", "F.binary_cross_entropy(x - x.detach() + (x > 0), (y > 0).to(x.dtype), reduction='none')"),
    *cases(ROWS, "en", *(f"nn.{name}()(4 * x)" for name in "SELU CELU GLU LogSigmoid Softsign".split())),
    *cases(
        ROWS, "e", "F.relu6(2 * x, True)", "F.hardtanh(x, -0.5, 2)", "F.celu(x, 0.5)", "F.mish(x)", "F.logsigmoid(x)"
    ),
    *cases(IMAGES, "", "F.glu(x, 1)", "F.hardswish(x)", "F.selu(x)", "F.softsign(x)"),
    *cases(((N, 3, 2), (3,)), "e", "F.prelu(x, y)", "F.prelu(x, y[:1])"),
]

LOSSES = [
    *cases(TWO, "", *(f"nn.{name}(reduction='none')(x, y)" for name in ("HuberLoss", "SmoothL1Loss"))),
    *cases(TWO, "e", "F.huber_loss(x, y, 'sum', 0.5)", "F.smooth_l1_loss(x, y, beta=0.5)"),
    *cases(TWO, "e", "F.smooth_l1_loss(x, y, beta=0.0)", f"nn.BCEWithLogitsLoss(reduction='none')(x, {SHARE})"),
    *cases(TWO, "", "F.binary_cross_entropy(x.sigmoid(), y.sigmoid())",
           "nn.BCELoss(reduction='sum')(x.sigmoid(), y.sigmoid())"),
    *cases(((N, 6), (N, 6), (6,)), "",
           f"F.binary_cross_entropy(x.sigmoid(), {SHARE}, z.detach())",
           "F.binary_cross_entropy_with_logits(x, y.sigmoid(), z.detach(), pos_weight=z.detach().exp())"),
    *cases(TWO, "", "F.kl_div(x.log_softmax(1), y.softmax(1), reduction='sum')",
           "nn.KLDivLoss(reduction='none', log_target=True)(x, y)"),
    *cases(TWO, "0", "nn.KLDivLoss(reduction='batchmean')(x, y.relu().detach())"),
    *cases(THREE, "", "nn.CosineEmbeddingLoss(0.1, reduction='none')(x, y, z[:, 0].sign().detach())",
           "F.cosine_embedding_loss(x, y, z[:, 0].sign().detach())",
           "nn.TripletMarginLoss()(x, y, z)", "F.triplet_margin_loss(x, y, z, 2, 3, swap=True, reduction='none')"),
    *cases(((7, N, 5), (N, 4)), "0", *(
        f"{loss}(x.log_softmax(2), (y.detach().abs() * 99).long() % 3 + 1,"
        " 7 - t.arange(y.size(0)) % 3 * 2, (t.arange(y.size(0)) * 2 + 4) % 5)"
        for loss in ("nn.CTCLoss(zero_infinity=True)", "nn.CTCLoss(4, 'none', True)"))),
    *cases(((6, 3, 4),), "",
           "F.ctc_loss(x.log_softmax(2), t.tensor([1, 1, 2, 3, 2]), (6, 5, 2), (3, 2, 0), reduction='sum')",
           "F.ctc_loss(x[:, 0].log_softmax(1), t.tensor([1, 2]), t.tensor(6), t.tensor(2))"),
]  # fmt: skip

LAYERS = [
    *cases(((N, 2, 4, 6, 6),), "0", "nn.AdaptiveMaxPool3d((3, 2, 4), True)(x)",
           "nn.MaxUnpool3d(2)(*F.max_pool3d(x, 2, return_indices=True))"),
    *cases(IMAGES, "0", "F.adaptive_max_pool1d(x[:, 0], 3)",
           "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)",
           "F.pixel_shuffle(x, 2)", "F.pixel_unshuffle(x, 2)"),
    *cases(IMAGES, "en0", "nn.PixelShuffle(2)(x)"),
    *cases(IMAGES, "en", "nn.Unflatten(3, (2, -1))(x)", "nn.Unfold((2, 3), 2, (1, 0), 2)(x)"),
    *cases(IMAGES, "0", "nn.PixelUnshuffle(2)(x)", "F.unfold(x[0], 3)", "F.fold(x[0].flatten(1), (7, 9), 2)"),
    *cases(IMAGES, "", "nn.Fold((6, 8), 3, padding=1, stride=2)(F.unfold(x, 3, padding=1, stride=2))"),
    *cases(IMAGES, "", "nn.AdaptiveMaxPool2d((4, 3), True)(x)", "F.adaptive_max_pool2d(x, 7)",
           "nn.AdaptiveMaxPool1d(3)(x[:, 0])"),
    *cases(IMAGES, "", "F.adaptive_max_pool3d(x[:, None].round(), 2, True)",
           "nn.MaxPool2d(3, 2, 1, return_indices=True)(x)"),
    *cases(IMAGES, "", "nn.MaxUnpool2d(2)(*F.max_pool2d(x, 2, return_indices=True))",
           "nn.MaxUnpool1d(3)(*F.max_pool1d(x[:, 0], 3, return_indices=True), output_size=x[:, 0].size())",
           "F.max_unpool3d(*F.max_pool3d(x[:, None], 2, return_indices=True), 2)"),
    *cases(((N, 2, 5, 6), (N, 3, 4, 2)), "", *(
        f"F.grid_sample(x, y, '{mode}', '{padding}', {corners})"
        for mode in ("bilinear", "nearest", "bicubic") for padding in ("zeros", "border",
           "reflection") for corners in (False, True))),
    *cases(((N, 2, 3, 4, 5), (N, 2, 2, 3, 3)), "", "F.grid_sample(x, y, align_corners=False)"),
    *cases(((N, 2, 3),), "0", "F.affine_grid(x, (x.size(0), 1, 3, 4), False)",
           "F.affine_grid(x, (x.size(0), 1, 2, 5), True)"),
    *cases(((N, 3, 4),), "0", "F.affine_grid(x, (x.size(0), 1, 2, 3, 4), False)"),
    *cases(TWO, "e", "F.normalize(x)", "F.normalize(x, 1, 0)", "F.cosine_similarity(x, y)",
           "F.cosine_similarity(x[:, None], y, -1)"),
    *cases(ROWS, "", f"F.one_hot({LABELS}, 7)", "nn.utils.rnn.pad_sequence([x[:1], x, x[1:]], True, 2.5, 'left')"),
    *cases(ROWS, "0", f"F.one_hot({LABELS})", "nn.utils.rnn.pad_sequence([x[:1], x])"),
]  # fmt: skip

TENSORS = [
    *cases(ROWS, "e", "t.sort(x, dim=0, stable=True)", "x.sort(descending=True, stable=True)", "x.cumprod(1)"),
    *cases(ROWS, "", "x.round().argsort(dim=1, descending=True, stable=True)", "x.median(dim=1)",
           "x.relu().cumprod(dim=0)"),
    *cases(TWO, "", "t.searchsorted(x.sort().values, y)",
           "t.searchsorted(x.flatten().round().sort()[0], y.round(), right=True)",
           "t.isin(x.round(), y[:, 0].round())", "t.bucketize(x, t.tensor([-1, 0, 2], dtype=x.dtype))",
           "t.copysign(x, y)"),
    *cases(ROWS, "", f"t.unique({LABELS}, return_inverse=True, return_counts=True)",
           f"t.bincount(({LABELS}).flatten(), minlength=3)"),
    *cases(ROWS, "0", f"t.unique(({LABELS})[:, :2] % 2, dim=0, return_inverse=True, return_counts=True)"),
    *cases(((N, 2), (N, 2), (N,)), "", "nms(t.cat([x / 4, x / 4 + y.abs() + 1], 1), z, 0.4)"),
]  # fmt: skip

FOURIER = [
    *cases(((N, 3, 10),) * 2, "0", *(
        f"t.fft.{call}" for call in [
            f"fft({COMPLEX})", f"ifft({COMPLEX}, 7, 1)", "fft(x, 17, norm='ortho')", "rfft(x)",
           "rfft(x, 9, norm='forward')",
            f"irfft({COMPLEX})", f"irfft({COMPLEX}, n=5, dim=1)", f"fft2({COMPLEX})", "ifft2(x, (4, 4))",
           "rfft2(x, dim=(2, 0))",
            f"irfft2({COMPLEX}, s=(3, 7))", "fftn(x)", f"ifftn({COMPLEX}, dim=(0, 2))", "rfftn(x, (2, 6))",
           f"irfftn({COMPLEX})",
            "fftshift(x)", "ifftshift(x, dim=1)", "irfft(t.fft.rfft(x) * t.fft.rfft(y).conj() / (t.fft.rfft(y) + 9))",
        ])),
    *cases(((7,),), "", "t.fft.fftfreq(x.size(0), 0.5, dtype=x.dtype)", "t.fft.rfftfreq(x.size(0) + 1, dtype=x.dtype)",
           "t.hamming_window(6, False, dtype=x.dtype)", HANN.format(1)),
    *cases(((N, 40),), "0",
           *(f"t.stft(x, 8, window={HANN.format(8)}, pad_mode='{mode}', return_complex=True).abs()"
             for mode in ("reflect", "constant", "replicate", "circular")),
           f"t.stft(x, 9, 3, 6, {HANN.format(6)}, False, normalized=True, onesided=False, return_complex=True)",
           f"t.istft(t.stft(x, 8, window={HANN.format(8)}, return_complex=True) * x[:, :5, None], 8,"
           f" window={HANN.format(8)})",
           "t.istft(t.stft(x, 7, 3, return_complex=True), 7, 3, normalized=True, length=45)"),
]  # fmt: skip

# Signs and phases of vectors are arbitrary, so these cancel them.
LINALG = [
    *cases(((N, 4, 3),), "", *(f"t.linalg.norm(x, {order}, (1, 2))" for order in ("None", "'fro'",
           "'nuc'", 1, -1, 2, -2, "inf"))),
    *cases(ROWS, "e", *(f"t.linalg.vector_norm(x, {order}, dim=1, keepdim=True)" for order in (0, 1, 2, 3, "inf")),
           "x.norm()"),
    *cases(((N, 4, 4), (N, 4, 2)), "", f"t.linalg.solve({WELL}, y)", f"t.linalg.solve({WELL}, t.arange(4).to(x.dtype))",
           f"t.linalg.solve({WELL}[:, None], y)", "t.linalg.vecdot(x[..., :2], y, dim=1)"),
    *cases(SQUARE, "", f"t.linalg.inv({WELL})", "t.linalg.det(x)", "t.linalg.slogdet(x)",
           f"t.linalg.cholesky({POSITIVE})",
           f"t.linalg.cholesky({POSITIVE}, upper=True)", "t.linalg.eigvalsh(x)", "t.linalg.eigvalsh(x, 'U')",
           "(lambda w, v: (w, v * v[:, :1]))(*t.linalg.eigh(x + x.mT))"),
    *(case for shape in ((N, 5, 3), (N, 3, 5)) for case in cases((shape,), "", "t.linalg.qr(x)", "t.linalg.svdvals(x)",
           "(lambda u, s, vh: (u * u[:, :1], s, u @ vh))(*t.linalg.svd(x, False))")),
    *cases(((N, 5, 3),), "", "t.linalg.qr(x.detach(), 'complete')",
           "(lambda u, s, vh: (u @ u.mT, s, vh.abs()))(*t.linalg.svd(x.detach()))"),
    *cases(SQUARE * 2, "x", f"t.linalg.inv({COMPLEX})", f"t.linalg.slogdet({COMPLEX})",
           f"t.linalg.qr({COMPLEX}[..., :3])",
           f"t.linalg.cholesky({COMPLEX} @ {COMPLEX}.mH + t.eye(4))",
           f"t.linalg.eigh({COMPLEX} + {COMPLEX}.mH)[1].abs()",
           f"(lambda u, s, vh: (s, u @ vh))(*t.linalg.svd({COMPLEX}[:, :3], False))"),
]  # fmt: skip

DIALECT = [
    *cases(((N, 4, 4),) * 2, "",
           "t.addcdiv(x, y, y.exp(), value=2)", "t.addcmul(x, x, y)", "t.addmm(x.sum(0), x.sum(0), y.sum(0), alpha=2)",
           "t.bmm(x, y)", "t.mm(x.sum(0), y.sum(0))", "(t.clamp_max(x, 0.5), t.clamp_min(x, y))", "t.movedim(x, 2, 0)",
           "(t.eq(x, x), t.ne(x, y), t.ge(x, y), t.gt(x, 0), t.le(x, y), t.lt(x, 0))", "t.neg(t.mul(x, y))",
           "t.repeat_interleave(x, 2, dim=1)", "t.take_along_dim(x, y.argsort(dim=1), 1)",
           "t.scatter(x, 2, y.argsort(dim=2)[..., :2], y[..., :2])", "t.view_as_complex(x.view(-1, 2))",
           "x * t.FloatTensor([1, 2, 3, 4]) + t.LongTensor([4, 3, 2, 1]) + t.is_tensor(x) + t.is_floating_point(x)"),
    *cases(((N, 4, 6),), "",
           "x.view(x.size(0), 2, 12)", "x.permute(2, 0, 1).unsqueeze(1)", "x[:, :1].expand(2, -1, 3, -1)",
           "x.chunk(4, dim=2)",
           "x.split(4, 2)", "t.split(x, [1, 3], dim=1)", "x.unbind(1)",
           "t.cat([t.empty(0, dtype=x.dtype), x, x], dim=-1)",
           "x.clamp(min=0)", "x.masked_fill(x > 0, -1e9)", "x.gather(2, (x[:, :2].detach().abs() * 9).long() % 6)",
           "x.max(dim=1)", "x.min(2, True)", "t.max(x, -x)", "x.sum(1, True)", "x.mean(dim=(1, 2), keepdim=True)",
           "x.var(dim=1)", "x.std(2, False, True)", "t.var(x, dim=2, correction=1.5)", "x.flatten(start_dim=1)",
           "x.repeat(1, 2, 3)", "t.transpose(x, 0, 2)", "x.squeeze(dim=1)", "x.narrow(2, -3, 2)", "x.unfold(2, 3, 2)",
           "t.roll(x, shifts=(1, -2), dims=(1, 2))", "x.flip(dims=[1])", "x.triu(diagonal=1)", "x.softmax(dim=1)",
           "x.argmax(dim=1, keepdim=True)", "x.new_zeros(x.size(0), 2) + x.new_ones((2,)) * x.new_full((1,), 3)",
           "t.zeros(2, 3).to(x) + x.dim() + x.numel()", "x.clone().add_(x, alpha=2).mul_(3).clamp_(max=4).sigmoid_()",
           "x.clone().copy_(x[:, :1]).addcmul_(x, x, value=2)",
           "(x + 0).zero_() + x.clone().fill_(2).masked_fill_(x > 0, 5)",
           "t.zeros_like(x).scatter_(2, x.argmax(2, True), x[..., :1])",
           "x.scatter_add(1, (x.detach()[:, :2, :3] > 0).long(), x[:, :2, :3])",
           "t.div((x * 9).long(), 4, rounding_mode='trunc')", "x.lerp(x.exp(), 0.25).pow(2).rsqrt()", "x.amax(dim=2)",
           "x.index_select(2, t.tensor([5, 0]))", "t.baddbmm(x[..., :4], x, x.mT, beta=2, alpha=3)",
           "x.logsumexp(1, True)",
           "(x > 1).nonzero(as_tuple=False)", "x.masked_select(x[:, :1] > 0)", "t.view_as_real(t.polar(x.abs(), x))",
           "t.meshgrid([t.arange(2), t.arange(x.size(1))], indexing='ij')", "x.unflatten(2, (-1, 2)).float().double()"),
]  # fmt: skip

CASES = ACTIVATIONS + LOSSES + LAYERS + TENSORS + FOURIER + LINALG + DIALECT
