"""The kernels of `sparse_products`, which imports them on first use because they load numba."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from neurodr.arrays import Array
from neurodr.solvers.jit import compile_kernel
from neurodr.solvers.sparse_products import LANE_COUNT


@compile_kernel
def subtract_from_multiple(factor: float, values: Array, out: Array) -> None:
    for index in range(len(out)):
        out[index] = factor * values[index] - out[index]


@compile_kernel
def add_products(starts: Array, columns: Array, values: Array, lanes: Array, out: Array) -> None:
    """Add the product of a CSR matrix and the C-contiguous `lanes` to `out`."""
    for row in range(len(out)):
        _add_row_product(out, lanes, columns, values, row, starts[row], starts[row + 1])


def _define_row_product(
    _: Any, out: Any, lanes: Any, columns: Any, values: Any, row: Any, start: Any, stop: Any
) -> Any:
    """Add `values[start:stop] @ lanes[columns[start:stop]]` to `out[row]`.

    It is written with LLVM's vector types, since numba would keep the sum in memory and test the
    arrays for overlap at every entry.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, lanes, columns, values = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[:4], arguments, strict=False)
        )
        row, start, stop = arguments[4:]
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), LANE_COUNT)
        zero, zeros = ir.IntType(32)(0), ir.VectorType(ir.IntType(32), LANE_COUNT)(None)

        def locate_row(data: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])

        total = cgutils.alloca_once_value(builder, builder.load(locate_row(out, row), align=1))
        with cgutils.for_range(builder, stop, start) as loop:
            column, value = (builder.load(builder.gep(x, [loop.index])) for x in (columns, values))
            factors = builder.insert_element(vector(None), value, zero)
            factors = builder.shuffle_vector(factors, factors, zeros)
            operand = builder.load(locate_row(lanes, column), align=1)
            term = builder.fmul(factors, operand, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), locate_row(out, row), align=1)

    return types.void(out, lanes, columns, values, *[types.intp] * 3), generate_code


_add_row_product: Any = intrinsic(_define_row_product)
