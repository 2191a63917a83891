"""The numba kernels that pick nearest neighbours from a block of products.

`top_k` works on 64 values at a time, as a bit mask of which ones reach a threshold. LLVM turns that comparison into
a few vector instructions on any CPU.
"""

# mypy: disable-error-code="call-arg, var-annotated"
# (numba drops the first parameter of an intrinsic, which mypy cannot know.)

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from uda_lightning.ops.compilation import cached_kernel
from uda_lightning.ops.cpu.kernels import count_tasks, rows_of

_LANES = 64
_ONE = np.uint64(1)


@intrinsic
def _reaching(typing_context: Any, values: Any, start: Any, threshold: Any) -> Any:
    """Bit i is set where `values[start + i] >= threshold`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        vector = ir.VectorType(arguments[2].type, _LANES)
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())
        first = builder.insert_element(ir.Constant(vector, None), arguments[2], ir.IntType(32)(0))
        everywhere = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), _LANES), None))
        return builder.bitcast(builder.fcmp_ordered(">=", builder.load(address, align=4), everywhere), ir.IntType(64))

    return types.uint64(values, types.intp, values.dtype), generate


@intrinsic
def _count_bits(typing_context: Any, mask: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@njit(forceinline=True)
def _kth_largest(values: NDArray, k: int) -> float:
    """Quickselect among the first 64 values. It gives -inf if fewer than k of them are numbers."""
    undecided, floor = ~np.uint64(0), values.dtype.type(-np.inf)
    while undecided:
        pivot = values[trailing_zeros(undecided)]
        reaching = _reaching(values, 0, pivot)
        count = _count_bits(reaching)
        if count == k:
            return pivot
        floor = pivot if count > k else floor
        undecided &= (undecided - _ONE) & (reaching if count > k else ~reaching)
    return floor


@njit(forceinline=True)
def _insert(best: NDArray, places: NDArray, value: float, place: int) -> None:
    """Into a falling row, whose last entry it beats."""
    slot = len(best) - 1
    while slot and best[slot - 1] < value:
        best[slot], places[slot] = best[slot - 1], places[slot - 1]
        slot -= 1
    best[slot], places[slot] = value, place


@njit
def _top_k(products: NDArray, half_norms: NDArray, rows: range, neighbours: NDArray) -> None:
    columns, k = products.shape[1], neighbours.shape[1]
    padded = (columns + _LANES - 1) // _LANES * _LANES
    scores, candidates = np.empty(padded, products.dtype), np.empty(padded, products.dtype)
    peaks, places, best = np.empty(_LANES, products.dtype), np.empty(padded, np.int32), np.empty(k, products.dtype)
    for column in range(columns, padded):
        scores[column] = np.nan  # it reaches no threshold
    for row in rows:
        for column in range(columns):
            scores[column] = products[row, column] - half_norms[column]
        for lane in range(_LANES):
            peaks[lane] = -np.inf
        for start in range(0, padded, _LANES):
            for lane in range(_LANES):
                score = scores[np.uint64(start + lane)]  # unsigned, so that numba adds no test for negatives
                peaks[lane] = score if score > peaks[lane] else peaks[lane]

        floor, found = _kth_largest(peaks, k), 0
        for lane in range(_LANES):
            candidates[lane] = -np.inf
        for start in range(0, padded, _LANES):
            mask = _reaching(scores, start, floor)
            while mask:
                place = np.uint64(start) + trailing_zeros(mask)
                candidates[np.uint64(found)], places[np.uint64(found)] = scores[place], place
                found += 1
                mask &= mask - _ONE

        mask = _reaching(candidates, 0, _kth_largest(candidates, k))
        if k <= found <= _LANES and _count_bits(mask) == k:
            for slot in range(k):
                neighbours[row, slot] = places[trailing_zeros(mask)]
                mask &= mask - _ONE
            continue
        for slot in range(k):  # ties, a large k, or NaN, which the caller's result will show
            best[slot], neighbours[row, slot] = -np.inf, 0
        for slot in range(found):
            if candidates[slot] > best[k - 1]:
                _insert(best, neighbours[row], candidates[slot], np.int64(places[slot]))


@cached_kernel(parallel=True)
def top_k(products: NDArray, half_norms: NDArray, neighbours: NDArray) -> None:
    """In each row of `products - half_norms` `(B, R, N)`, the columns of the k largest values, unordered.

    Columns are dealt into 64 lanes. The k-th largest lane maximum is a floor for the k-th largest value, and few more
    than k values reach it.
    """
    for task in prange(count_tasks(len(products), products.shape[1])):
        cloud, rows = rows_of(task, products.shape[1])
        _top_k(products[cloud], half_norms[cloud], rows, neighbours[cloud])


@cached_kernel()
def keep_largest(products: NDArray, first_row: int, first_column: int, best: NDArray, places: NDArray) -> None:
    """Offer a block of a symmetric matrix to the running lists `(n, k)` of its rows and of its columns."""
    rows, columns = products.shape
    floors = best[first_column : first_column + columns, -1].copy()
    for row in range(rows):
        values, own = products[row], first_row + row
        for start in range(max(0, own + 1 - first_column), columns, _LANES):  # above the diagonal
            stop, floor, found = min(start + _LANES, columns), best[own, -1], 0
            for column in range(start, stop):  # nearly always nothing, which vector instructions see at once
                found += values[np.uint64(column)] > min(floor, floors[np.uint64(column)])
            for column in range(start, stop if found else start):
                other = first_column + column
                if values[column] > best[own, -1]:
                    _insert(best[own], places[own], values[column], other)
                if values[column] > floors[column]:
                    _insert(best[other], places[other], values[column], own)
                    floors[column] = best[other, -1]
