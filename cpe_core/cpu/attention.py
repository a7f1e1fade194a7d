"""Attention in bf16 for CPUs with AVX-512 BF16, compiled by llvmlite at its first use.

It is flash attention (Dao et al., 2022) with a query in each vector lane, so that a softmax needs no sum
across lanes. torch spends as long on the softmax as on both products, and Numba cannot emit VDPBF16PS.
"""

import math
import sys
from collections.abc import Callable
from functools import cache

import torch
from llvmlite import binding, ir
from torch import Tensor

from .vector_code import FLOAT, FLOATS, INDEX, LANES, WORD, WORDS, Code, Kernel, Value

WIDTH, PAIRS = 64, 32  # of a head, in values and in words
QUERIES, KEYS = 64, 64  # in a tile, whose logits stay in the first-level cache
ROWS, COLUMNS = 4, range(0, QUERIES, LANES)  # a product keeps ROWS vectors for each of COLUMNS in registers
LOWEST = -1e30  # the logit of a key that is only padding
TWO_ONES = 0x3F803F80  # in bfloat16


@cache
def is_supported() -> bool:
    """With AMX, oneDNN's products are faster than these. Only Linux has been tried."""
    if sys.platform != "linux" or not torch.cpu._is_avx512_bf16_supported():
        return False
    try:
        binding.check_jit_execution()
    except OSError:  # the system forbids executable memory
        return False
    return not torch.cpu._is_amx_tile_supported()


def attend(qkv: Tensor) -> Tensor:
    """Each head's `softmax(q @ k.T) @ v` as [N, heads, 64], from bfloat16 `qkv` [N, 3, heads, 64]."""
    tokens, _, heads, _ = qkv.shape
    if qkv.shape[1::2] != (3, WIDTH) or qkv.dtype != torch.bfloat16 or not qkv.is_cpu:
        raise ValueError(f"attend takes bfloat16 [N, 3, heads, {WIDTH}] on the CPU")
    qkv, padded = qkv.contiguous(), math.ceil(tokens / ROWS) * ROWS
    packed, out = qkv.new_empty(heads, 2, padded, WIDTH), qkv.new_empty(tokens, heads, WIDTH)
    arguments = (qkv.data_ptr(), packed.data_ptr(), tokens, padded, heads)
    pack, attend_tiles = kernels()
    pack(heads * padded // 2, *arguments)
    attend_tiles(heads * math.ceil(tokens / QUERIES), *arguments, out.data_ptr())
    return out


@cache
def kernels() -> tuple[Kernel, Kernel]:
    return Kernel(_pack, 5), Kernel(_attend_tile, 6)


def _row(code: Code, qkv: Value, token: Value, which: int, head: Value, tokens: Value, heads: Value) -> Value:
    """The address of qkv[token, which, head]. Past the end, the last token is repeated."""
    token = code.smaller(token, code.index(tokens, -1))
    return code.at(code.words_at(qkv), (code.index((code.index((token, 3), which), heads), head), PAIRS))


def _packed(code: Code, packed: Value, head: Value, padded: Value) -> list[Value]:
    """A head's keys, as words [padded, PAIRS], and its values, as words [padded / 2, WIDTH] of two tokens."""
    size = code.index((padded, PAIRS))
    return [code.at(code.words_at(packed), (code.index((head, 2), which), size)) for which in (0, 1)]


def _pack(
    code: Code, task: Value, qkv: Value, packed: Value, tokens: Value, padded: Value, heads: Value
) -> None:
    """Copy two tokens' keys and values of one head into the layout of `_packed`."""
    head, first = (divide(code.index((task, 2)), padded) for divide in (code.sdiv, code.srem))
    keys, values = (code.at(x, (first, PAIRS)) for x in _packed(code, packed, head, padded))

    def rows(which: int) -> list[Value]:
        places = (_row(code, qkv, code.index(first, i), which, head, tokens, heads) for i in (0, 1))
        return [code.read(place, ir.VectorType(ir.IntType(16), WIDTH)) for place in places]

    order = ir.VectorType(WORD, 2 * WIDTH)
    code.write(keys, code.shuffle_vector(*rows(1), order(list(range(2 * WIDTH)))))
    code.write(
        values, code.shuffle_vector(*rows(2), order([i // 2 + i % 2 * WIDTH for i in range(2 * WIDTH)]))
    )


def _product(
    code: Code, left: Callable[[int, Value], Value], right: Value, depth: Value, sums: list[Value]
) -> list[Value]:
    """`sums` [ROWS * COLUMNS] plus `left` times `right` [depth, QUERIES]. `left(row, i)` is an address."""

    def step(i: Value, *sums: Value) -> list[Value]:
        vectors = [code.read(code.at(right, (i, QUERIES), column), WORDS) for column in COLUMNS]
        words = (code.broadcast(code.read(left(row, i), WORD)) for row in range(ROWS))
        totals = iter(sums)
        return [code.add_pair_products(next(totals), word, vector) for word in words for vector in vectors]

    return code.loop(0, depth, 1, step, sums)


def _tile(code: Code, matrix: Value, row: Value, rows: int = ROWS) -> list[Value]:
    """The addresses of the vectors in `rows` rows of a `matrix` [..., QUERIES], from `row` on."""
    first = code.at(matrix, (row, QUERIES))
    return [code.at(first, i * QUERIES + column) for i in range(rows) for column in COLUMNS]


def _exp_of_difference(code: Code, x: Value, largest: Value) -> Value:
    return code.exp2(code.fmul(code.fsub(x, largest), FLOATS(math.log2(math.e))))


def _attend_tile(
    code: Code, task: Value, qkv: Value, packed: Value, tokens: Value, padded: Value, heads: Value, out: Value
) -> None:
    """Attend with QUERIES queries of one head. Each matrix on the stack has a column for each query."""
    tiles = code.sdiv(code.index(tokens, QUERIES - 1), INDEX(QUERIES))
    head, first = code.sdiv(task, tiles), code.index((code.srem(task, tiles), QUERIES))
    keys, values = _packed(code, packed, head, padded)
    queries, logits, mixed = (code.scratch(rows * QUERIES) for rows in (PAIRS, KEYS, WIDTH))
    weights = logits  # [KEYS / 2, QUERIES] pairs, written over the logits that have been read
    columns = len(COLUMNS)

    def read_query(i: Value) -> None:
        row = _row(code, qkv, code.index(first, i), 0, head, tokens, heads)
        for pair in range(PAIRS):
            code.write(code.at(queries, i, pair * QUERIES), code.read(code.at(row, pair), WORD))

    def add_keys(start: Value, *state: Value) -> list[Value]:
        """Take in up to KEYS more keys. `state` is each query's largest logit and sum of weights so far."""
        count = code.smaller(KEYS, code.sub(padded, start))
        pairs = code.sdiv(count, INDEX(2))

        def find_logits(row: Value, *largest: Value) -> list[Value]:
            key, sums = code.index(start, row), []
            for i in range(ROWS):
                is_real = code.icmp_signed("<", code.index(key, i), tokens)
                sums += [code.broadcast(code.select(is_real, FLOAT(0), FLOAT(LOWEST)))] * columns
            source = code.at(keys, (key, PAIRS))
            sums = _product(code, lambda i, pair: code.at(source, pair, i * PAIRS), queries, PAIRS, sums)
            result = list(largest)
            for i, (place, logit) in enumerate(zip(_tile(code, logits, row), sums, strict=True)):
                code.write(place, logit)
                result[i % columns] = code.larger(logit, result[i % columns])
            return result

        largest = code.loop(0, count, ROWS, find_logits, state[:columns])
        factors = [_exp_of_difference(code, old, new) for old, new in zip(state, largest, strict=False)]

        def find_weights(pair: Value, *totals: Value) -> list[Value]:
            places = zip(_tile(code, logits, code.index((pair, 2)), 2), largest * 2, strict=True)
            exps = [_exp_of_difference(code, code.read(place), top) for place, top in places]
            result = []
            for i, place in enumerate(_tile(code, weights, pair, 1)):
                # The total is of the truncated weights, so that truncating them adds no bias.
                code.write(place, both := code.pair(exps[i], exps[columns + i], rounded=False))
                result.append(code.add_pair_products(totals[i], both, WORDS(TWO_ONES)))
            return result

        totals = code.loop(0, pairs, 1, find_weights, list(map(code.fmul, state[columns:], factors)))

        def mix(row: Value) -> None:
            places, source = _tile(code, mixed, row), code.at(values, (start, PAIRS), row)
            sums = list(map(code.fmul, map(code.read, places), factors * ROWS))
            sums = _product(code, lambda i, pair: code.at(source, (pair, WIDTH), i), weights, pairs, sums)
            for place, total in zip(places, sums, strict=True):
                code.write(place, total)

        code.loop(0, WIDTH, ROWS, mix)
        return largest + totals

    code.loop(0, QUERIES, 1, read_query)
    code.loop(0, WIDTH * QUERIES, LANES, lambda i: code.write(code.at(mixed, i), FLOATS(0.0)))
    state = code.loop(0, padded, KEYS, add_keys, [FLOATS(LOWEST)] * columns + [FLOATS(0.0)] * columns)
    inverses = [code.fdiv(FLOATS(1.0), total) for total in state[columns:]]

    def normalise(pair: Value) -> None:
        means = list(
            map(code.fmul, map(code.read, _tile(code, mixed, code.index((pair, 2)), 2)), inverses * 2)
        )
        for i, place in enumerate(_tile(code, mixed, pair, 1)):
            code.write(place, code.pair(means[i], means[columns + i]))

    def write_result(i: Value) -> None:
        row = code.at(code.words_at(out), (code.index((code.index(first, i), heads), head), PAIRS))
        for pair in range(PAIRS):
            code.write(code.at(row, pair), code.read(code.at(mixed, i, pair * QUERIES), WORD))

    code.loop(0, PAIRS, 1, normalise)
    code.loop(0, code.smaller(QUERIES, code.sub(tokens, first)), 1, write_result)
