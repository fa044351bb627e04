"""The custom calls by which JAX writes what StableHLO has no op for."""

from __future__ import annotations

from typing import Any

from tinytrt.formats.stablehlo.ops.reductions import over_windows
from tinytrt.formats.stablehlo.ops.sorting import sort, top_k
from tinytrt.formats.stablehlo.step import RULES, Step, translates
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp


@translates("custom_call")
def custom_call(step: Step, *operands: TensorOp) -> Any:
    target = str(step.attr("call_target_name", default=next(iter(step.node.bare), "")))
    match target:
        case "Sharding" | "LayoutConstraint" | "annotate_device_placement":
            return list(operands)
        case "mhlo.topk" | "stablehlo.dynamic_top_k":
            return top_k(step, *operands)
        case "ApproxTopK":  # The exact answer is a valid approximation.
            dim = step.attrs["dimension"] = step.dim(operands[0].rank, "reduction_dim")
            count = step.node.results[0].type.shape[dim] or step.integer("top_k")
            return [a.narrow(x, dim, 0, count) for x in sort(step, *operands[:2])]
        case "mhlo.erf" | "mhlo.tan":
            return RULES[target.replace("mhlo", "chlo")].translate(step, *operands)
        case "stablehlo.dynamic_reduce_window":
            rank = operands[0].rank
            geometry = [step.sizes(each, rank) for each in operands[-5:-1]]
            for size in (size for sizes in geometry for size in sizes):
                step.needs.at_most(1, size, "needs positive sizes, strides and dilations")
            return over_windows(step, operands[:-5], *geometry, step.sizes(operands[-1], 2 * rank))
        case "shape_assertion":
            holds = step.values(operands[0])
            step.check(holds is not None, "asserts something that is not about sizes")
            assert holds is not None
            message = str(step.attr("error_message", default="")).partition(" Using the ")[0]
            for number, operand in enumerate(operands[1:]):
                if (known := step.values(operand)) is not None:
                    message = message.replace(f"{{{number}}}", str(known.item()))
            value = holds.item()
            step.needs.at_most(1, value + 0, f"asserts its sizes: {message.rstrip('.')}")
            return []
    step.check(False, f"of @{target} is not supported")
