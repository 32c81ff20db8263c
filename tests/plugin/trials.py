"""`python -m tests.plugin.trials ENGINE SEEDS` prints, as JSON, each kernel's worst error against plain numpy.

An error is counted in the product of the two rows' lengths, or for attention in the values' size.
"""

import json
import sys
from functools import partial

import numpy as np
from gguf import GGML_QUANT_SIZES, dequantize, quantize
from gguf import GGMLQuantizationType as Type

from tests.plugin.ggml import Ggml, Graph

# Where a block has its 16-bit floats. All its other bytes may be anything.
SCALES_AT = {
    Type.Q4_0: [0], Type.IQ4_NL: [0], Type.Q5_0: [0], Type.Q8_0: [0], Type.Q3_K: [108], Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2], Type.Q6_K: [208], Type.IQ4_XS: [0], Type.MXFP4: [],
}  # fmt: skip


def pick(chance, *choices):
    return choices[chance.integers(len(choices))]


def random_blocks(chance, kind, *shape):
    """Their bytes, and the weights that those stand for. Some blocks have every bit set, or all but the highest."""
    weights, size = GGML_QUANT_SIZES[kind]
    blocks = chance.integers(0, 256, (int(np.prod(shape)) // weights, size), np.uint8)
    blocks[::7], blocks[3::7] = 0xFF, 0x7F
    for place in SCALES_AT[kind]:
        blocks[:, place : place + 2] = chance.normal(0, 0.01, (len(blocks), 1)).astype(np.float16).view(np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = chance.choice([0, 1, *range(115, 125)], len(blocks))
        blocks[:: shape[-1] // weights, 0] = 120
    packed = blocks.reshape(*shape[:-1], -1)
    return packed, dequantize(packed, kind).astype(np.float64)


def tokens_and_rounded(chance, *shape):
    """Inputs, and what they are in eight bits by runs of 32. None lies near a tie, and some runs are extreme."""
    whole = chance.integers(-126, 127, (int(np.prod(shape)) // 32, 32)).astype(np.float64)
    off = chance.uniform(-0.4, 0.4, whole.shape)
    whole[:, 5], off[:, 5] = chance.choice([-127, 127], len(whole)), 0
    for first, value in ((1, 127), (3, -127), (6, 0)):
        whole[first::11], off[first::11] = value, 0
    scales = 2.0 ** chance.uniform(-9, -3, (len(whole), 1))
    return ((whole + off) * scales).astype(np.float32).reshape(shape), (whole * scales).reshape(shape)


def product_error(got, weights, inputs):
    lengths = np.linalg.norm(inputs, axis=-1)[..., None] * np.linalg.norm(weights, axis=-1)
    return np.abs(got - inputs @ weights.T) / np.maximum(lengths, 1e-30)


def strided(graph, values):
    """The same tensor, with its two middle dimensions swapped in memory."""
    return graph.operation("permute", graph.tensor(values.swapaxes(-2, -3)), 0, 2, 1, 3)


def matmul(kind, graph, chance):
    rows, width = 32 * pick(chance, 1, 2, 3, 9), GGML_QUANT_SIZES[kind][0] * pick(chance, 1, 2, 3, 7)
    planes, tokens = pick(chance, (1, 1), (1, 2), (2, 1), (1, 3), (1, 16), (3, 21), (1, 64), (1, 65), (2, 75))
    packed, weights = random_blocks(chance, kind, rows, width)
    inputs, rounded = tokens_and_rounded(chance, planes, tokens, width)
    matrix = graph.tensor(packed, kind, in_panels=True)
    assert np.array_equal(graph.bytes_of(matrix), packed.ravel())
    result = graph.operation("mul_mat", matrix, strided(graph, inputs))
    return product_error(graph.computed(result, (planes, tokens, rows)), weights, rounded)


def experts(kind, graph, chance):
    rows, width = 32 * pick(chance, 1, 3), GGML_QUANT_SIZES[kind][0] * pick(chance, 1, 3)
    (count, used), tokens = pick(chance, (1, 1), (2, 2), (8, 2), (40, 6)), pick(chance, 1, 2, 17, 70, 200)
    packed, weights = random_blocks(chance, kind, count, rows, width)
    inputs, rounded = tokens_and_rounded(chance, tokens, pick(chance, 1, used), width)
    ranking = np.argsort(chance.random((tokens, count))).astype(np.int32)
    # As in a model, the choices are the first columns of a ranking.
    choices = graph.operation("view_2d", graph.tensor(ranking), used, tokens, 4 * count, 0)
    result = graph.operation("mul_mat_id", graph.tensor(packed, kind, in_panels=True), graph.tensor(inputs), choices)
    got = graph.computed(result, (tokens, used, rows))
    places = np.ndindex(tokens, used)
    return [
        product_error(got[it, rank], weights[ranking[it, rank]], rounded[it, rank % inputs.shape[1]])
        for it, rank in places
    ]


def token_table(kind, graph, chance):
    packed, weights = random_blocks(chance, kind, 96, GGML_QUANT_SIZES[kind][0] * pick(chance, 1, 3))
    ids = chance.integers(0, 96, pick(chance, 1, 2, 33), np.int32)
    result = graph.operation("get_rows", graph.tensor(packed, kind, in_panels=True), graph.tensor(ids))
    return np.abs(graph.computed(result, weights[ids].shape) - weights[ids]) / np.abs(weights).max()


def dense(kind, graph, chance):
    rows, width = 16 * pick(chance, 1, 2, 3, 4, 11), 32 * pick(chance, 1, 3, 4, 5, 12)
    planes, tokens = pick(chance, (1, 16), (1, 17), (3, 21), (1, 256), (2, 290))
    plain, inputs = chance.normal(0, 0.05, (rows, width)), chance.normal(0, 1, (planes, tokens, width))
    # Rows that are empty, that are one value, and that point the same way: those give the largest sums.
    plain[1], plain[2, 1:], inputs[:, 1], inputs[:, 2, 1:] = 0, 0, 0, 0
    inputs[:, 3], inputs[:, 4], inputs[:, 5, 7] = plain[3] * 1e4, plain[3] * -1e-6, 300
    packed, inputs = quantize(plain.astype(np.float32), kind), inputs.astype(np.float32)
    result = graph.operation("mul_mat", graph.tensor(packed.view(np.uint8), kind), strided(graph, inputs))
    got = graph.computed(result, (planes, tokens, rows))
    return product_error(got, dequantize(packed, kind).astype(np.float64), inputs.astype(np.float64))


def random_mask(chance, sequences, tokens, keys):
    """Causal, over a window, with holes, or with biases. A token may see nothing."""
    last = (chance.integers(0, keys, (sequences, 1, 1, 1)) + np.arange(tokens)[:, None]) % keys
    distance = last - np.arange(keys)
    seen = (distance >= 0) & (distance < pick(chance, keys, keys, 5, 70))
    seen &= chance.random(seen.shape) > pick(chance, 0, 0, 0.4)
    return np.where(seen, chance.normal(0, pick(chance, 0, 0, 1), seen.shape), -np.inf).astype(np.float16)


def attention(is_reply, graph, chance, ggml):
    size, kv_heads, sequences = pick(chance, 32, 64, 96, 128, 256), pick(chance, 1, 2, 3), pick(chance, 1, 1, 3)
    if is_reply:
        (tokens, group), keys = pick(chance, (1, 1), (1, 2), (1, 3), (2, 1), (3, 1)), pick(chance, 16, 256, 528)
        kv_heads = pick(chance, kv_heads, 20)
    else:
        tokens, group, keys = pick(chance, 8, 17, 49, 130), pick(chance, 1, 3, 8), pick(chance, 7, 64, 100, 256, 333)
    heads, scale = kv_heads * group, pick(chance, 1, 3) / np.sqrt(size)
    q = chance.normal(0, 1, (sequences, heads, tokens, size)).astype(np.float32)
    k, v = chance.normal(0, 1, (2, sequences, kv_heads, keys, size)).astype(np.float16)
    mask = random_mask(chance, sequences, tokens, keys) if is_reply or chance.random() < 0.8 else None
    sinks = chance.normal(0, 3, heads).astype(np.float32) if chance.random() < 0.3 else None

    scores = q.astype(np.float64) @ k.repeat(group, 1).swapaxes(-1, -2) * scale + (0 if mask is None else mask)
    sunk = np.full(heads, -1e30) if sinks is None else sinks
    scores = np.concatenate([scores, np.broadcast_to(sunk[:, None, None], (*scores.shape[:-1], 1))], -1)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    expected = ((shares / shares.sum(-1, keepdims=True))[..., :-1] @ v.repeat(group, 1)).swapaxes(1, 2)

    if mask is not None:
        # A cell that no token sees may hold anything.
        unused = np.broadcast_to(np.isinf(mask).all(2), k.shape[:3])
        k[unused], v[unused] = np.nan, np.nan
    tensors = (*(strided(graph, it) for it in (q, k, v)), None if mask is None else graph.tensor(mask))
    result = graph.operation("flash_attn_ext", *tensors, float(scale), 0.0, 0.0)
    if sinks is not None:
        ggml.call("flash_attn_ext_add_sinks", result, graph.tensor(sinks))
    return np.abs(graph.computed(result, expected.shape) - expected)


def norm(name, is_weighted, graph, chance):
    shape = (*pick(chance, (1, 1), (2, 5)), 16 * pick(chance, 1, 4, 5, 36))
    rows, weights = (chance.normal(pick(chance, 0, 3), pick(chance, 1e-3, 1, 50), it) for it in (shape, shape[-1:]))
    rows = rows.astype(np.float32) * (np.arange(shape[1]) != 2)[:, None]
    result = graph.operation(name, strided(graph, rows), 1e-2)
    centred = rows - rows.mean(-1, np.float64, keepdims=True) * (name == "norm")
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-2)
    if is_weighted:
        result, expected = graph.operation("mul", result, graph.tensor(weights.astype(np.float32))), expected * weights
    return np.abs(graph.computed(result, shape) - expected) / max(1, np.abs(expected).max())


def gelu(is_gated, graph, chance):
    x, gate = chance.normal(0, pick(chance, 1, 3, 1e4), (2, pick(chance, 1, 9), 48)).astype(np.float32)
    arguments = ("geglu_split", graph.tensor(x), graph.tensor(gate)) if is_gated else ("gelu", graph.tensor(x))
    got, x = graph.computed(graph.operation(*arguments), x.shape), x.astype(np.float64)
    expected = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return np.abs(got / (gate if is_gated else 1) - expected) / np.maximum(1, np.abs(x))


def trials(ggml):
    """By name: ggml's name of the operation, and the trial."""
    of_formats = {"matmul": ("MUL_MAT", matmul), "experts": ("MUL_MAT_ID", experts), "rows": ("GET_ROWS", token_table)}
    return {
        **{
            f"{name} {it.name}": (op, partial(trial, it))
            for name, (op, trial) in of_formats.items()
            for it in SCALES_AT
        },
        **{f"dense {it.name}": ("MUL_MAT", partial(dense, it)) for it in (Type.F16, Type.BF16)},
        "norm layer": ("NORM", partial(norm, "norm", False)),
        "norm rms": ("RMS_NORM", partial(norm, "rms_norm", False)),
        "norm weighted": ("MUL", partial(norm, "rms_norm", True)),
        "gelu plain": ("UNARY", partial(gelu, False)),
        "gelu gated": ("GLU", partial(gelu, True)),
        "attention reply": ("FLASH_ATTN_EXT", partial(attention, True, ggml=ggml)),
        "attention prompt": ("FLASH_ATTN_EXT", partial(attention, False, ggml=ggml)),
    }


def main(engine, seeds):
    ggml, worst = Ggml(engine), {}
    for number, (name, (operation, trial)) in enumerate(trials(ggml).items()):
        errors = []
        for seed in range(int(seeds) * (3 if name.startswith("attention") else 1)):
            ggml.use_threads((1, 2, 3, 7)[seed % 4])
            before = ggml.times_ours_ran(operation)
            errors.append(np.max(trial(Graph(ggml), np.random.default_rng([number, seed]))))
            assert ggml.times_ours_ran(operation) == before + 1, f"{name}, seed {seed}, was left to the stock kernels"
        # A NaN is kept, and fails every bound.
        worst[name] = float(np.max(errors))
    print(json.dumps(worst))


if __name__ == "__main__":
    main(*sys.argv[1:])
