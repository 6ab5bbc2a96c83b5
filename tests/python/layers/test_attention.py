"""Attention against PyTorch's, and the memory that it takes."""

import functools
import itertools

import pytest
import torch
from twins import assert_close, assert_same_call, make_twins, run_script

import brim
from brim import nn

attention = nn.functional.scaled_dot_product_attention
reference = torch.nn.functional.scaled_dot_product_attention

# Queries, keys and the sizes of a key and a value, on both sides of each block of the kernel.
SIZES = [
    (1, 1, 16, 16),
    (1, 200, 64, 80),
    (4, 97, 32, 64),
    (8, 5, 16, 48),
    (3, 20, 5, 7),
    (17, 96, 8, 3),
    (197, 197, 64, 64),
    (70, 300, 16, 130),
    (300, 70, 3, 16),
]


def heads_of(length, size, heads=3):
    """(batch, heads, length, size), as a view of rows that hold more than that."""
    return torch.randn(2, length, 2, heads, size)[:, :, 1].transpose(1, 2)


def masks_for(queries, keys):
    scattered = torch.rand(2, 1, queries, keys) < 0.5
    scattered[0, 0, 0] = False
    additive = torch.randn(3, keys, queries).mT * 3
    additive[1, -1] = additive[2, :, : keys // 2] = -torch.inf
    lowest = torch.zeros(queries, keys).masked_fill(~scattered[1, 0], torch.finfo().min)
    padding = torch.arange(keys) < torch.tensor([0, keys // 3 + 1]).reshape(2, 1, 1, 1)
    return [None, scattered, additive, lowest, padding, ~padding, torch.rand(queries, 1) < 0.5, torch.randn(1, keys)]


def expected_of(query, key, value, mask=None, is_causal=False, **options):
    if mask is not None and is_causal:
        visible = torch.ones(query.shape[-2], key.shape[-2], dtype=bool).tril()
        mask, is_causal = (mask & visible if mask.dtype == torch.bool else mask.where(visible, -torch.inf)), False
    if mask is not None and mask.is_floating_point():
        mask = mask.double()
    return reference(query.double(), key.double(), value.double(), mask, 0, is_causal, **options).to(query.dtype)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("queries", "keys", "key_size", "value_size"), SIZES)
def test_values(queries, keys, key_size, value_size, is_causal, in_mode):
    inputs = [heads_of(queries, key_size), heads_of(keys, key_size), heads_of(keys, value_size)]
    call = in_mode(lambda *x: attention(*x, is_causal=is_causal))
    for mask in masks_for(queries, keys):
        actual = call(*(x if x is None else brim.from_dlpack(x) for x in [*inputs, mask]))
        assert_close(actual, expected_of(*inputs, mask, is_causal), 5e-6)


@pytest.mark.parametrize("queries", [1, 80])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.4}, {"enable_gqa": True}])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 5e-5)])
def test_gradients(dtype, tolerance, options, queries, in_mode):
    shared = 1 if "enable_gqa" in options else 3
    inputs = [x.to(dtype) for x in (heads_of(queries, 16), heads_of(9, 16, shared), heads_of(9, 32, shared))]
    for mask in [None] if "is_causal" in options else masks_for(queries, 9)[:3]:
        given = [] if mask is None else [mask.to(dtype) if mask.is_floating_point() else mask]
        ours = in_mode(lambda *x: attention(*x, **options))
        assert_same_call(ours, lambda *x: reference(*x, **options), inputs + given, tolerance)


@pytest.mark.parametrize("queries", [1, 30])
def test_grouped_heads_and_transposed_keys(queries):
    query, value = heads_of(queries, 16, 6), heads_of(150, 16, 2)
    for key in (heads_of(150, 16, 2), torch.randn(2, 2, 16, 150).mT):
        for mask in (torch.randn(6, queries, 150), torch.rand(1, 150) < 0.5):
            actual = attention(*map(brim.from_dlpack, (query, key, value, mask)), enable_gqa=True)
            assert_close(actual, expected_of(query, key, value, mask, enable_gqa=True), 5e-6)


@pytest.mark.parametrize("queries", [1, 20])
def test_scores_far_apart_and_nan(queries):
    query, key, value = torch.randn(3, queries, 16), torch.randn(3, 300, 16), torch.randn(3, 300, 16)
    key[1, 7, 3] = query[2, 0, 0] = torch.nan
    assert_close(attention(query, key, value, scale=1e6), expected_of(query, key, value, scale=1e6), 1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-3), ("float64", 1e-12)])
def test_other_dtypes_in_several_blocks(dtype, tolerance):
    query, key, value = torch.randn(3, 2, 1500, 4, dtype=getattr(torch, dtype))
    mask = torch.randn(1500, 1500, dtype=query.dtype)
    assert_close(
        attention(query, key, value, mask, is_causal=True), expected_of(query, key, value, mask, True), tolerance
    )


def test_the_thread_count_changes_no_bit():
    x, threads, results = brim.randn(3, 500, 32), brim.get_num_threads(), []
    for count in (1, 2, 5, threads):
        brim.set_num_threads(count)
        results.append(attention(x, x, x, is_causal=True))
    assert all(brim.array_equal(result, results[0]) for result in results)


def test_dropout_zeroes_weights_and_scales_the_rest(in_mode):
    x = brim.zeros((200, 200))
    weights = in_mode(lambda x: attention(x, x, brim.eye(200), dropout_p=0.25))(x)
    assert sorted(set(weights.reshape(-1).tolist())) == pytest.approx([0, 1 / 200 / 0.75])
    assert float((weights == 0).mean()) == pytest.approx(0.25, abs=0.01)


def test_one_trace_serves_every_size(count_traces):
    @brim.hybridize
    def slope(query, key):
        return brim.grad(attention(query, key, key, is_causal=True, enable_gqa=True).sum(), key)[0]

    for heads, length, size in [(4, 3, 8), (6, 5, 2)]:
        query, key = torch.randn(heads, length, size), torch.randn(2, length + 1, size, requires_grad=True)
        (expected,) = torch.autograd.grad(reference(query, key, key, is_causal=True, enable_gqa=True).sum(), key)
        assert_close(slope(brim.tensor(query), brim.tensor(key.detach(), requires_grad=True) + 0), expected, 1e-5)
    assert count_traces(slope) == 1


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("dtype", "length", "megabytes"), [("float32", 16384, 16), ("bfloat16", 16384, 16), ("float64", 8192, 192)]
)
def test_never_stores_all_the_scores(dtype, length, megabytes, hybridized):
    """They would take 1024 MiB in float32, and 512 MiB in float64."""
    growth = run_script(f"""
        import brim

        def peak():
            return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 1024

        def attend(x):
            x = brim.nn.functional.scaled_dot_product_attention(x, x, x, x[:, 0] > -1, is_causal=True)
            return brim.nn.functional.scaled_dot_product_attention(x, x, x, x[:, :1], is_causal=True)

        x = brim.randn({length}, 2).astype("{dtype}")
        before = peak()
        (brim.hybridize(attend) if {hybridized} else attend)(x)
        print(peak() - before)
    """)
    assert float(growth) < megabytes


@pytest.mark.parametrize("options", [{}, {"batch_first": True, "bias": False}, {"kdim": 3, "vdim": 5}])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_multihead(options, batch, in_mode):
    ours, theirs = make_twins(lambda library: library.MultiheadAttention(8, 2, **options))
    assert list(ours.state_dict()) == list(theirs.state_dict())

    def sequence(length, size):
        return torch.randn((*batch, length, size) if "batch_first" in options else (length, *batch, size)).double()

    inputs = [sequence(4, 8), sequence(6, options.get("kdim", 8)), sequence(6, options.get("vdim", 8))]
    padding = (torch.arange(6) > 3).expand(*batch, 6)
    per_head = torch.randn(6 if batch else 2, 4, 6).double()
    masks = [
        {},
        {"key_padding_mask": padding, "attn_mask": torch.ones(4, 6, dtype=bool).triu(1)},
        {"attn_mask": per_head},
    ]
    results = [(0, {"need_weights": False}), (0, {}), (1, {}), (1, {"average_attn_weights": False})]
    for mask, (index, wanted) in itertools.product(masks, results):
        own = {name: brim.tensor(x) for name, x in mask.items()} | wanted
        assert_same_call(
            in_mode(lambda *x, i=index, own=own: ours(*x, **own)[i]),
            lambda *x, i=index, given=mask | wanted: theirs(*x, **given)[i],
            inputs,
        )
    for own, wanted in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(own.grad, wanted.grad, 1e-9)


def test_multihead_self_attention_drops_out_in_training_only():
    ours, theirs = make_twins(lambda library: library.MultiheadAttention(8, 4, dropout=0.5))
    x, causal = torch.randn(5, 2, 8).double(), torch.ones(5, 5, dtype=bool).triu(1)
    own = brim.tensor(x)
    assert (ours(own, own, own, average_attn_weights=False)[1] == 0).any()
    output, weights = ours.eval()(own, own, own, need_weights=False, is_causal=True)
    assert_close(output, theirs.eval()(x, x, x, attn_mask=causal)[0])
    assert weights is None


@pytest.mark.parametrize("size", [5, 16])
def test_an_infinite_key_spoils_only_the_queries_that_see_it(size):
    ones = brim.ones((1, 1, 4, size))
    key = ones.copy()
    key[0, 0, 3, 0] = float("inf")
    result = nn.functional.scaled_dot_product_attention(ones, key, ones, is_causal=True)
    assert brim.allclose(result[:, :, :3], ones[:, :, :3])


def hiding_masks(queries, keys):
    """Options that hide the last key from all queries."""
    seen = torch.arange(keys).expand(queries, keys) < keys - 1
    seen = seen & (torch.arange(queries)[:, None] != 1)
    yield {"attn_mask": seen[0]}
    yield {"attn_mask": seen}
    yield {"attn_mask": torch.zeros(queries, keys).masked_fill(~seen, -torch.inf)}
    yield {"is_causal": True}


@pytest.mark.parametrize("wild", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (3, 4), (20, 100)])
def test_a_hidden_key_or_value_has_no_effect(queries, keys, dtype, wild, in_mode):
    clean = [torch.randn(2, length, 16, dtype=dtype).requires_grad_() for length in (queries, keys, keys)]
    spoiled = [x.detach().clone() for x in clean]
    spoiled[1][:, -1, 3] = spoiled[2][:, -1, 5] = wild
    for options in hiding_masks(queries, keys):
        if "attn_mask" in options and options["attn_mask"].is_floating_point():
            options["attn_mask"] = options["attn_mask"].to(dtype)
        expected = reference(*clean, **options)
        wanted = [expected, *torch.autograd.grad(expected.square().sum(), clean)]
        own = {name: brim.tensor(x) if name == "attn_mask" else x for name, x in options.items()}
        # A dropout too small to drop anything takes the way that has no kernel.
        for dropout_p in (0, 1e-30):
            inputs = [brim.tensor(x, requires_grad=True) for x in spoiled]
            actual = in_mode(functools.partial(attention, dropout_p=dropout_p, **own))(*inputs)
            for found, right in zip([actual, *brim.grad(actual.square().sum(), inputs)], wanted, strict=True):
                assert_close(found, right, 1e-4, str(options))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [4, 40])
def test_a_nan_reaches_exactly_the_queries_that_see_it(length, dtype):
    x = brim.randn(length, 16).astype(dtype)
    spoiled = x.copy()
    spoiled[2, 5] = brim.nan
    later = (brim.arange(length) >= 2)[:, None]
    by_key, by_value = attention(x, spoiled, x, is_causal=True), attention(x, x, spoiled, is_causal=True)
    assert (brim.isnan(by_key) == later).all()
    assert (brim.isnan(by_value) == (later & (brim.arange(16) == 5))).all()


MASKINGS = {
    "none": lambda scores, seen: scores,
    "added": lambda scores, seen: scores + brim.where(seen, 0.5, -brim.inf),
    "lowest": lambda scores, seen: brim.where(seen, 0.0, -3e38) + scores,
    "where": lambda scores, seen: brim.where(seen, scores, -brim.inf),
    "filled": lambda scores, seen: brim.where(~seen, -1e4, scores),
}


@pytest.mark.parametrize("clears_nans", [False, True])
@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize(("queries", "keys", "key_size", "value_size"), SIZES)
def test_attention_that_is_spelt_out_is_one_kernel_with_the_same_results(
    clears_nans, masking, queries, keys, key_size, value_size
):
    def spelt(query, key, value, seen):
        weights = brim.softmax(MASKINGS[masking](query @ key.mT / key_size**0.5, seen), -1)
        return (brim.where(brim.isnan(weights), 0, weights) if clears_nans else weights) @ value

    seen = torch.rand(2, 1, queries, keys) < 0.7
    seen[0, 0, 0] = seen[1, 0, :, keys // 2 :] = False
    graph = brim.hybridize(spelt)
    for spoilt, number in [(0, 0), (0, -1e3), *itertools.product(range(3), (torch.nan, torch.inf))]:
        given = [heads_of(queries, key_size), heads_of(keys, key_size), heads_of(keys, value_size)]
        given[spoilt][:, 0, -1, 0] = number
        if number == -1e3:  # scores below those of hidden keys, and exact
            given[0][:, 0], given[1][:, 0] = 0, 0
            given[0][:, 0, :, 0], given[1][:, 0, :, 0] = -1e6, 1
        arguments = [brim.tensor(x) for x in (*given, seen)]
        with brim.Profile() as profile:
            found = graph(*arguments)
        assert "spelt_attention" in profile.plans()[-1].text
        assert brim.allclose(found, spelt(*arguments), atol=2e-5, equal_nan=True), (spoilt, number)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize(("query", "key", "scale"), [(1e30, 1e-30, 1e10), (1e20, 1e20, 1e-10)])
def test_spelt_attention_overflows_where_its_steps_do(queries, query, key, scale):
    def spelt(q, k, v):
        return brim.softmax(q @ k.mT * scale, -1) @ v

    given = brim.rand(queries, 16) * query, brim.rand(5, 16) * key, brim.rand(5, 16)
    assert brim.allclose(brim.hybridize(spelt)(*given), spelt(*given), equal_nan=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda weights, x: (weights @ x, weights),
        lambda weights, x: (brim.where(brim.isnan(weights), 0, weights) @ x, weights),
        lambda weights, x: brim.where(brim.isnan(weights), 1, weights) @ x,
        lambda weights, x: brim.where(weights == weights, 0, weights) @ x,
    ],
)
def test_weights_that_are_read_twice_or_changed_are_kept(use):
    def spelt(x):
        return use(brim.softmax(x @ x.mT, -1), x)

    with brim.Profile() as profile:
        brim.hybridize(spelt)(brim.rand(2, 20, 16))
    assert "spelt_attention" not in profile.plans()[-1].text
