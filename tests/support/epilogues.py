"""Each unary and binary operator, as nodes from a product `p` and constants to `y`."""

from onnx import TensorProto

SMOOTH = """Abs Asinh Atan Celu Elu Erf Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Selu Sigmoid
    Softplus Softsign Swish Tanh""".split()
OTHER_UNARY = """Acos Acosh Asin Atanh Ceil Cos Cosh Exp Floor IsInf IsNaN Log Reciprocal Round Shrink Sign Sin Sinh
    Sqrt Tan ThresholdedRelu""".split()
ARITHMETIC = "Add Div Max Min Mul Sub".split()
COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual".split()
LOGIC = "And Or Xor".split()
BITWISE = "BitwiseAnd BitwiseOr BitwiseXor".split()

CONTINUOUS_EPILOGUES = [
    *(f"y = {name}(p)" for name in SMOOTH),
    *(f"y = {name}(p, c)" for name in (*ARITHMETIC, "Clip", "Mean", "PRelu", "Sum")),
    *("y = Sub(c, p)", "y = Mul(p, minus)", "y = Div(p, minus)", "size = Abs(p)  y = Neg(size)"),
]
FLOAT_EPILOGUES = [
    *CONTINUOUS_EPILOGUES,
    *(f"y = {name}(p)" for name in OTHER_UNARY),
    *(f"y = {name}(p, c)" for name in (*COMPARISONS, "Mod<fmod=1>", "Pow")),
    *(f"b = Cast<to=9>(p)  l = Less(p, c)  y = {name}(b, l)" for name in LOGIC),
    *(f"y = Cast<to={code}>(p)" for code in (TensorProto.INT32, TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN)),
    "b = Cast<to=9>(p)  y = Not(b)",
]
INTEGER_EPILOGUES = [
    *(f"y = {name}(p)" for name in ("Abs", "BitwiseNot", "Neg", "Relu", "Sign", "Cast<to=3>", "Cast<to=7>")),
    *(f"y = {name}(p, c)" for name in (*ARITHMETIC, *COMPARISONS, *BITWISE, "Mod")),
    *(f'u = Cast<to=12>(p)  y = BitShift<direction="{way}">(u, places)' for way in ("LEFT", "RIGHT")),
]
