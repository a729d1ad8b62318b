"""Products of small matrices. BLAS first copies both into its own layout, which at these sizes does not pay."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tailwise.recmodels.kernels.compiling import Array, kernel

LANES = 8
"""The numbers in one of the processor's vectors, and so the fewest columns that a product may have."""
_VECTOR, _LANE_NUMBERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(64), LANES)


def _tile(rows: int, vectors: int) -> Any:
    """Make the instructions for so many rows and vectors of a product, whose sums stay in registers.

    Numba would not keep them there. Rows past the last one stand for it, and columns before ``first`` stay as they are.
    """

    def instructions(context: Any, code: Any, signature: Any, arguments: list[Any]) -> None:
        a, b, out = (
            context.make_array(kind)(context, code, array)
            for kind, array in zip(signature.args, arguments[:3], strict=False)
        )
        top, left, first, adds = arguments[3:]
        (height, depth), number = cgutils.unpack_tuple(code, a.shape), top.type

        def address(array: Any, row: Any, column: Any, kind: Any) -> Any:
            down, across = cgutils.unpack_tuple(code, array.strides)
            across = across if array is a else number(4)
            return cgutils.pointer_add(
                code, array.data, code.add(code.mul(row, down), code.mul(column, across)), kind.as_pointer()
            )

        def spread(value: Any, kind: Any) -> Any:
            one = code.insert_element(kind(None), value, ir.IntType(32)(0))
            return code.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))

        last = code.sub(height, number(1))
        downs = [code.add(top, number(row)) for row in range(rows)]
        downs = [code.select(code.icmp_signed("<", row, last), row, last) for row in downs]
        lefts = [code.add(left, number(LANES * vector)) for vector in range(vectors)]
        sums = [[cgutils.alloca_once_value(code, _VECTOR(None)) for _ in lefts] for _ in downs]
        with cgutils.for_range(code, depth) as loop:
            loaded = [code.load(address(b, loop.index, column, _VECTOR), align=4) for column in lefts]
            for row, totals in zip(downs, sums, strict=True):
                factor = spread(code.load(address(a, row, loop.index, ir.FloatType())), _VECTOR)
                for vector, total in zip(loaded, totals, strict=True):
                    term = code.fmul(factor, vector, flags=["contract"])
                    code.store(code.fadd(code.load(total), term, flags=["contract"]), total)
        new = code.icmp_signed(">=", _LANE_NUMBERS(list(range(LANES))), spread(code.sub(first, left), _LANE_NUMBERS))
        results = []
        for row, totals in zip(downs, sums, strict=True):
            for column, total in zip(lefts, totals, strict=True):
                old = code.load(place := address(out, row, column, _VECTOR), align=4)
                result = code.fadd(code.load(total), code.select(adds, old, _VECTOR(None)))
                results.append((code.select(new, result, old) if vectors == 1 else result, place))
        for result, place in results:
            code.store(result, place, align=4)

    def tile(_: Any, a: Any, b: Any, out: Any, top: Any, left: Any, first: Any, adds: Any) -> Any:
        return types.void(a, b, out, types.intp, types.intp, types.intp, types.boolean), instructions

    return intrinsic(tile)


_WIDE, _NARROW = _tile(4, 3), _tile(8, 1)


@kernel
def product(a: Array, b: Array, out: Array, adds: bool) -> None:
    """Set ``out`` to ``a @ b``, or add that to it. Rows of ``b`` and ``out`` are contiguous, and not under LANES."""
    columns = out.shape[1]
    wide = columns - columns % (3 * LANES)
    for left in range(0, wide, 3 * LANES):
        for top in range(0, len(a), 4):
            _WIDE(a, b, out, top, left, left, adds)
    for first in range(wide, columns, LANES):
        for top in range(0, len(a), 8):
            _NARROW(a, b, out, top, min(first, columns - LANES), first, adds)
