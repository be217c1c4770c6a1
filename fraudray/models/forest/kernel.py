"""The compiled loops of the forest scorer. `scorer.py` explains the method and builds their tables.

The inner ones are written as LLVM vectors, which LLVM lowers to whatever the CPU has. Only the table look-ups name
an instruction, the permute of AVX-512 or of AVX2, and every CPU gets the same bits. All are in one file, because
Numba's cache would not notice a change in another.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fraudray.compiling import compiled, inlined

BLOCK = 512  # rows at a time: a walk's registers, at their widest
# A plane's byte is signed, because that is what vector units compare.
LOWEST, HIGHEST = -128, 127
PLANES_A_WORD = 4
LONGEST_PERMUTED = 128  # look-ups may read this far into any table
STEP = np.dtype([("plane", np.uint32), ("mask", np.int8), ("above", np.int8), ("here", np.uint8), ("there", np.uint8)])

_BYTE, _WORD = ir.IntType(8), ir.IntType(32)
_FLOAT, _DOUBLE = ir.FloatType(), ir.DoubleType()
_CACHE_LINE = 64
_WALK_REGISTERS = 8  # enough to hide the wait for each compare, and half of what AVX2 has
_LONGEST_AVX2_PERMUTED = 32  # a permute reaches only eight entries, so loads are as fast for a longer table
_PERMUTES = {_WORD: ("d", 32), _FLOAT: ("ps", 32), _DOUBLE: ("pd", 64)}


class _Code:
    """LLVM's builder, with vectors read from and written to plain arrays."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.builder = builder
        features = context.codegen().magic_tuple()[2].split(",")
        self.has_avx512, self.has_avx2 = "+avx512bw" in features, "+avx2" in features
        self.register_bytes = 64 if self.has_avx512 else 32 if self.has_avx2 else 16

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def at(self, array: Any, offset: Any) -> Any:
        return self.gep(array, [_WORD(offset) if isinstance(offset, int) else offset])

    def read(self, array: Any, lanes: int) -> Any:
        return self.load(self.bitcast(array, ir.VectorType(array.type.pointee, lanes).as_pointer()), align=1)

    def write(self, vector: Any, array: Any) -> None:
        self.store(vector, self.bitcast(array, vector.type.as_pointer()), align=1)

    def spread(self, value: Any, lanes: int) -> Any:
        first_lane = self.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _WORD(0))
        return self.shuffle_vector(first_lane, first_lane, ir.VectorType(_WORD, lanes)(None))

    def narrowed(self, words: Any) -> Any:
        return self.trunc(words, ir.VectorType(_BYTE, words.type.count))

    def each(self, lanes: int, body: Callable[[Any], None]) -> None:
        with cgutils.for_range(self.builder, cgutils.intp_t(BLOCK // lanes)) as loop:
            body(self.mul(loop.index, loop.index.type(lanes)))

    def look_up(self, table: Any, size: Any, places: Any, use: Callable[[Any, Any], None]) -> None:
        """Call `use(row, entries)` for each run of rows. A table that fits in a few registers stays in them."""
        kind = table.type.pointee
        lanes = 8 * self.register_bytes // _PERMUTES[kind][1]
        if self.has_avx512:
            longest = LONGEST_PERMUTED
        else:  # AVX2 has no such permute for doubles
            longest = _LONGEST_AVX2_PERMUTED if self.has_avx2 and kind != _DOUBLE else 0

        def run(count: int) -> None:
            if count * lanes > longest:
                self.each(lanes, lambda row: use(row, self._loaded(table, self.at(places, row), lanes)))
                return
            with self.if_else(self.icmp_signed("<=", size, size.type(count * lanes))) as (fits, longer):
                with fits:
                    registers = [self.read(self.at(table, i * lanes), lanes) for i in range(count)]
                    self.each(lanes, lambda row: use(row, self._permuted(registers, self.at(places, row))))
                with longer:
                    run(2 * count)

        run(2 if self.has_avx512 else 1)  # the registers that one permute reads

    def _loaded(self, table: Any, places: Any, lanes: int) -> Any:
        entries = ir.VectorType(table.type.pointee, lanes)(ir.Undefined)
        for lane in range(lanes):
            place = self.zext(self.load(self.at(places, lane)), cgutils.intp_t)
            entries = self.insert_element(entries, self.load(self.at(table, place)), _WORD(lane))
        return entries

    def _permuted(self, registers: Sequence[Any], places: Any) -> Any:
        kind = registers[0].type
        suffix, bits = _PERMUTES[kind.element]
        index = self.zext(self.read(places, kind.count), ir.VectorType(ir.IntType(bits), kind.count))
        if len(registers) == 1:
            return self._call(f"llvm.x86.avx2.perm{suffix}", registers[0], index)
        if len(registers) == 2 and self.has_avx512:
            return self._call(f"llvm.x86.avx512.vpermi2var.{suffix}.512", registers[0], index, registers[1])
        half = len(registers) // 2
        is_later = self.icmp_unsigned("!=", self.and_(index, index.type(half * kind.count)), index.type(0))
        return self.select(is_later, self._permuted(registers[half:], places), self._permuted(registers[:half], places))

    def _call(self, name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, signature, name), arguments)


def _emitted(emit: Callable[..., None]) -> Any:
    """A function that compiled code can call. `emit` gets each contiguous array as a pointer to its start."""

    @intrinsic
    def call(_: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True)
            ]
            emit(_Code(context, builder), *values)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(given)), generate

    return call


@_emitted
def _descend(code: _Code, values: Any, search_tree: Any, width: Any, ranks: Any) -> None:
    """One level of a binary search, whose `width` thresholds begin at `search_tree[width]`."""

    def use(row: Any, thresholds: Any) -> None:
        lanes = thresholds.type.count
        rank = code.read(code.at(ranks, row), lanes)
        is_above = code.fcmp_ordered(">", code.read(code.at(values, row), lanes), thresholds)
        code.write(code.add(code.add(rank, rank), code.zext(is_above, rank.type)), code.at(ranks, row))

    code.look_up(code.at(search_tree, width), width, ranks, use)


@_emitted
def _store_ranks(code: _Code, values: Any, ranks: Any, planes: Any) -> None:
    """Two planes: the ranks, among which NaN is lowest, and the same with NaN highest."""
    lanes = 64

    def store(row: Any) -> None:
        low, value = code.narrowed(code.read(code.at(ranks, row), lanes)), code.read(code.at(values, row), lanes)
        low = code.add(low, low.type(LOWEST))
        code.write(low, code.at(planes, row))
        high = code.select(code.fcmp_unordered("uno", value, value), low.type(HIGHEST), low)
        code.write(high, code.at(code.at(planes, BLOCK), row))

    code.each(lanes, store)


@_emitted
def _store_answers(code: _Code, words: Any, size: Any, codes: Any, planes: Any) -> None:
    """A plane from each byte of the word that a row's code picks."""

    def use(row: Any, word: Any) -> None:
        for plane in range(PLANES_A_WORD):
            answers = code.narrowed(code.lshr(word, word.type(8 * plane)))
            code.write(answers, code.at(code.at(planes, plane * BLOCK), row))

    code.look_up(words, size, codes, use)


def _emit_walk(code: _Code, planes: Any, steps: Any, start: Any, stop: Any, leaves: Any, *, masked: bool) -> None:
    """For each step of a tree, `leaf = there where leaf == here and plane > above`."""
    lanes = code.register_bytes
    steps = code.bitcast(steps, _BYTE.as_pointer())
    # One variable a register: given one long vector, LLVM does each operation on all of it, and runs out of registers.
    registers = [cgutils.alloca_once(code.builder, ir.VectorType(_BYTE, lanes)) for _ in range(_WALK_REGISTERS)]

    def walk(row: Any) -> None:
        for leaf in registers:
            code.store(leaf.type.pointee(0), leaf)
        with cgutils.for_range(code.builder, stop, start=start) as loop:
            step = code.at(steps, code.mul(loop.index, loop.index.type(STEP.itemsize)))
            number = code.zext(code.load(code.bitcast(step, _WORD.as_pointer())), cgutils.intp_t)
            mask, above, here, there = (code.spread(code.load(code.at(step, byte)), lanes) for byte in range(4, 8))
            rows = code.at(code.at(planes, row), code.mul(number, number.type(BLOCK)))
            for i, leaf in enumerate(registers):
                plane = code.read(code.at(rows, i * lanes), lanes)
                passes = code.icmp_signed(">", code.and_(plane, mask) if masked else plane, above)
                turns = code.and_(passes, code.icmp_signed("==", code.load(leaf), here))
                code.store(code.select(turns, there, code.load(leaf)), leaf)
        for i, leaf in enumerate(registers):
            code.write(code.load(leaf), code.at(code.at(leaves, row), i * lanes))

    code.each(_WALK_REGISTERS * lanes, walk)


_walk, _walk_masked = _emitted(partial(_emit_walk, masked=False)), _emitted(partial(_emit_walk, masked=True))


@_emitted
def _add_leaves(code: _Code, values: Any, start: Any, count: Any, leaves: Any, sums: Any) -> None:
    def use(row: Any, value: Any) -> None:
        code.write(code.fadd(code.read(code.at(sums, row), value.type.count), value), code.at(sums, row))

    code.look_up(code.at(values, start), count, leaves, use)


@inlined
def _copy_block(features: np.ndarray, start: int, size: int, block: np.ndarray) -> None:
    for feature in range(len(features)):
        source, target = features[feature, start:], block[feature * BLOCK :]
        for row in range(size):
            target[row] = source[row]


@inlined
def _fill_planes(block: np.ndarray, tables: Any, ranks: np.ndarray, planes: np.ndarray) -> None:
    for i, feature in enumerate(tables.search_feature):
        values, search_tree = block[feature * BLOCK :], tables.search_trees[i]
        for row in range(BLOCK):
            ranks[row] = 0
        for level in range(tables.search_depth[i]):
            _descend(values, search_tree, 1 << level, ranks)
        _store_ranks(values, ranks, planes[2 * i * BLOCK :])
    plane = 2 * len(tables.search_feature)
    for feature, code_count, word_count, start in tables.lookup_spans:
        values, other = block[feature * BLOCK :], np.float32(code_count)
        for row in range(BLOCK):
            value = values[row]
            ranks[row] = np.int32(value if (value >= 0) & (value < other) else other) + np.isnan(value)
        for word in range(word_count):
            words = tables.lookups[start + word * (code_count + 2) :]
            _store_answers(words, code_count + 2, ranks, planes[plane * BLOCK :])
            plane += PLANES_A_WORD


@inlined
def _add_small_trees(planes: np.ndarray, tables: Any, leaves: np.ndarray, sums: np.ndarray) -> None:
    steps, step_starts, leaf_values = tables.steps, tables.step_starts, tables.leaf_values
    for tree, needs_mask in enumerate(tables.needs_mask):
        start, stop = step_starts[tree], step_starts[tree + 1]
        if needs_mask:
            _walk_masked(planes, steps, start, stop, leaves)
        else:
            _walk(planes, steps, start, stop, leaves)
        _add_leaves(leaf_values, start + tree, stop - start + 1, leaves, sums)  # one more leaf than splits


@inlined
def _add_large_trees(planes: np.ndarray, tables: Any, size: int, sums: np.ndarray) -> None:
    for root in tables.large_roots:
        for row in range(size):
            node = root
            while tables.right[node] >= 0:
                test = tables.tests[node]
                node = tables.right[node] if planes[test.plane * BLOCK + row] & test.mask > test.above else node + 1
            sums[row] += tables.value[node]


@compiled
def _fill_margins(features: np.ndarray, bias: float, tables: Any, work: Any, result: np.ndarray) -> None:
    block, ranks, planes, leaves, sums = work
    for start in range(0, len(result), BLOCK):
        size = min(BLOCK, len(result) - start)
        _copy_block(features, start, size, block)
        _fill_planes(block, tables, ranks, planes)
        for row in range(BLOCK):
            sums[row] = bias
        _add_small_trees(planes, tables, leaves, sums)
        _add_large_trees(planes, tables, size, sums)
        for row in range(size):
            result[start + row] = sums[row]


def _blocks(count: int, kind: type) -> np.ndarray:
    """Zeroed, and placed so that no vector straddles two cache lines."""
    size = count * BLOCK * np.dtype(kind).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.int8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(kind)


def margins(features: np.ndarray, bias: float, plane_count: int, tables: Any) -> np.ndarray:
    """Log-odds for features laid out one feature a row."""
    counts, kinds = (len(features), 1, plane_count, 1, 1), (np.float32, np.int32, np.int8, np.int8, np.float64)
    result = np.empty(features.shape[1])
    _fill_margins(features, bias, tables, tuple(map(_blocks, counts, kinds)), result)
    return result
