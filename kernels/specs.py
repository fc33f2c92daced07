"""The contract between the compiler and this library: all that generated code may call, and what both rely on.

The compiler imports only this and `costs.py` of the library, so they need neither torch nor Triton.
`tests/kernels/test_specs.py` holds it against the real signatures.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

MASKED = -6e4
"""An attention mask that adds this or less leaves a key no weight. It is about the least float16."""
MIN_SKIPPING_KEYS = 257
"""With fewer, looking up which keys a mask hides delays attention by more than skipping them could save."""
MAX_MATVEC_DEPTH = 2**14
"""The longest row that `matvec` takes, as it holds the whole row in registers."""
QUICK_SCALES = 2.0**-60, 2.0**60
"""Between these, no step of a quantizer's division overflows or underflows."""
MOMENT_COLUMNS = 16
"""A row's moments are stored for each group of so many columns. No tile is narrower."""
MAX_FOLDED_ROW = 1024
"""The longest row whose norm a product takes over, as a tile holds the moments of all its groups in registers."""
VECTOR_BYTES = 16
"""The most that one thread loads at once."""
FAILED_CHECK = 1 - 2**63
"""What a kernel reports in the place of a bad index, if it makes a check on sizes and that fails."""
RUN = 32
"""How many neighbouring codes of a quantized weight lie in the same field of neighbouring words."""

OperationCount = Callable[[Mapping[str, Any], Callable[[Any, Any], Any]], Any]
"""From a launch's settings, and a function for the least of two sizes, which may be symbolic."""


class Launcher(NamedTuple):
    """A host function `name(recorder, **arguments)`. The fields list its keywords, and `?` marks an optional one."""

    module: str
    operands: str
    """What it loads: a dense tensor, or a hook as its prologue."""
    results: str
    """The tensors that it writes. With an `epilogue`, `out` may also be a hook that stores."""
    settings: str
    """Sizes, types and choices, and the tensors that it takes with no prologue."""
    transforms: str = ""
    """Hooks that it applies to its own tiles, such as its epilogue."""
    operations: OperationCount | None = None
    """The arithmetic of its products, at two operations for each term."""
    deferred: str = ""
    """The operands whose load it may defer, if that is of whole vectors."""
    deferred_to_tma: str = ""
    """And those that must also be a plain matrix for each of the batch."""

    @property
    def keywords(self) -> dict[str, bool]:
        """Each, with whether it is required."""
        words = " ".join([self.operands, self.results, self.settings, self.transforms]).split()
        return {word.removesuffix("?"): not word.endswith("?") for word in words}


def _matmul_operations(sizes: Mapping[str, Any], minimum: Callable[[Any, Any], Any]) -> Any:
    return 2 * sizes["batch"] * sizes["m"] * sizes["n"] * sizes["k"]


def _attention_operations(sizes: Mapping[str, Any], minimum: Callable[[Any, Any], Any]) -> Any:
    """A causal mask hides the triangle above the diagonal."""
    side = minimum(sizes["queries"], sizes["keys"]) if "diagonal" in sizes else 0
    twice_the_scores = 2 * sizes["queries"] * sizes["keys"] - side * (side - 1)
    return sizes["batch"] * twice_the_scores * (sizes["depth"] + sizes["value_depth"])


def _linear_attention_operations(sizes: Mapping[str, Any], minimum: Callable[[Any, Any], Any]) -> Any:
    """Each token writes the state with one product and reads it with another."""
    return 4 * sizes["batch"] * sizes["heads"] * sizes["steps"] * sizes["depth"] * sizes["value_depth"]


def _recurrent_operations(sizes: Mapping[str, Any], minimum: Callable[[Any, Any], Any]) -> Any:
    products = sizes["steps"] * sizes["directions"] * sizes["gates"] * sizes["batch"]
    return 2 * products * sizes["hidden"] * sizes["hidden"]


_MATMUL = Launcher("matmul.tiled", "a b", "out", "batch m n k dot pairs? residual?", "epilogue?", _matmul_operations)

LAUNCHERS = {
    "matmul": _MATMUL._replace(
        results="out moments?",
        settings=f"{_MATMUL.settings} parts? norm? a_moments? norm_terms? epsilon?",
        deferred="a",
    ),
    "matvec": _MATMUL._replace(module="matmul.matvec"),
    "quantized_matmul": _MATMUL._replace(
        module="matmul.quantized",
        operands="a matrix?",
        settings="codes scales zeros? batch m n k bits block dot pairs?",
    ),
    "attention": Launcher(
        "attention.flash",
        operands="q k v first_key? end_key? visible?",
        results="out",
        settings="batch queries keys depth value_depth dot scale? zeroed? diagonal? group?",
        transforms="score? weigh? epilogue?",
        operations=_attention_operations,
        deferred_to_tma="q k v",
    ),
    "linear_attention": Launcher(
        "attention.linear",
        operands="q k v past decay? rate?",
        results="out present",
        settings="batch heads group steps depth value_depth",
        operations=_linear_attention_operations,
    ),
    "append": Launcher(
        "attention.append",
        operands="new second_new? start?",
        results="present second_present?",
        settings="past second_past? batch count cols held length copied past_capacity present_capacity clears?",
    ),
    "recurrent": Launcher(
        "rnn.loop",
        operands="initial x r unit?",
        results="states",
        settings="cell gates planes steps directions batch hidden dot",
        transforms="f? g? h?",
        operations=_recurrent_operations,
    ),
    "roi_align": Launcher(
        "ops.roi_align",
        operands="x images geometry",
        results="out",
        settings="regions planes pixels channels height width pooled_height pooled_width mode dtype",
        transforms="epilogue?",
    ),
    "tree_ensemble": Launcher(
        "ops.trees",
        operands="x roots",
        results="out",
        settings="nodes values? rows features targets trees depth kind dtype",
        transforms="epilogue?",
    ),
    "couple": Launcher("ops.coupling", "q", "out", "rows classes", "epilogue?"),
    "determinant": Launcher("ops.determinant", "x", "out", "count n area dtype"),
    "fft": Launcher("ops.fft", "x", "out", "rows length bins parts dtype", "epilogue?"),
    # Its `node` is the slot in which it reports a bad index.
    "gather": Launcher("ops.gather", "", "out", "table indices outer length count inner node"),
    "nms": Launcher("ops.nms", "boxes scores threshold", "kept counts", "rows classes length limit"),
    "nonzero": Launcher("ops.nonzero", "flags starts", "out", "length found chunks chunk"),
    "ragged_reduce": Launcher("ops.ragged", "x lengths", "out", "count longest cols kind dtype", "epilogue?"),
    "log_scan": Launcher("ops.log_scan", "x", "out", "rows length dtype"),
    "scan": Launcher("ops.scan", "x", "out", "rows length kind dtype strided", "epilogue?"),
    "scatter": Launcher("ops.scatter", "places updates", "out", "count rows cols kind"),
    "sort_rows": Launcher("ops.sort", "x", "order", "rows cols dtype"),
    "topk": Launcher("ops.topk", "x", "values indices", "rows length k largest dtype"),
}

SCHEDULES = dict.fromkeys(["elementwise", "transposing", "sliding"], "core.generated")
SCHEDULES |= dict.fromkeys(["reduce_rows", "loop_rows"], "core.reductions")
"""The launchers of generated kernels, `name(recorder, kernel, extents, *arguments)`, with their module."""


class Function(NamedTuple):
    module: str
    parameters: str
    """In order, with `?` after an optional one."""


INTRINSICS = {
    "fetch": Function("core.table", "argument"),
    "fetch_all": Function("core.table", "arguments"),
    "wait_for_inputs": Function("core.table", ""),
    "checked_index": Function("core.indices", "index extent live fault_ptr"),
    "load_vectors": Function("core.deferred", "pointers mask DEFERRED"),
    "floor_div": Function("core.indices", "x divisor"),
    "floor_mod": Function("core.indices", "x divisor"),
    "signed": Function("core.indices", "x"),
    "maximum": Function("core.numerics", "x y"),
    "minimum": Function("core.numerics", "x y"),
    "max_of": Function("core.numerics", "tile"),
    "min_of": Function("core.numerics", "tile"),
    "prod_of": Function("core.numerics", "tile"),
    "reduce_row": Function("core.rows", "tile KIND partials SPLITS"),
    "no_moments": Function("core.rows", "ROWS COLS DTYPE"),
    "add_moments": Function("core.rows", "moments x live"),
    "reduce_moments": Function("core.rows", "moments partials SPLITS"),
    "replaced": Function("core.numerics", "items PLACE item"),
    "column_pairs": Function("core.numerics", "tile"),
    "sigmoid": Function("core.numerics", "x"),
    "quick_erf": Function("core.numerics", "x"),
    "quick_gelu": Function("core.numerics", "x SCALE"),
    "quick_tanh": Function("core.numerics", "x"),
    "quantize": Function("core.quantizers", "x scale zero least greatest"),
    "quick_quantize": Function("core.quantizers", "x scale zero least greatest"),
    "quantize_float": Function("core.quantizers", "x scale largest"),
    "to_float32": Function("core.quantizers", "code"),
    "to_int32": Function("core.quantizers", "code"),
    "encode_e4m3": Function("core.narrow_types", "x"),
    "encode_float": Function("core.narrow_types", "x EXPONENT MANTISSA KIND"),
    "decode_e4m3": Function("core.narrow_types", "code"),
    "decode_float": Function("core.narrow_types", "code EXPONENT MANTISSA KIND"),
    "decode_power": Function("core.narrow_types", "code"),
    "encode_integer": Function("core.narrow_types", "x BITS"),
    "decode_integer": Function("core.narrow_types", "code BITS SIGNED?"),
    "random_bits": Function("core.philox", "counter key"),
}
"""The `@triton.jit` functions that generated kernels call. One that is named after a primitive replaces Triton's."""

HOST_FUNCTIONS = {
    "Hook": Function("core.launch", "function args"),
    "without_fma": Function("core.numerics", "function"),
    "fresh_entropy": Function("core.philox", ""),
}
