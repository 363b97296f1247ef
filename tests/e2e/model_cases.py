"""Small models in ONNX's text syntax, each of a kind that loading has to rewrite.

Run as a program, it saves them into a folder, for the fuzzer to start from.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


@dataclass
class Case:
    """`weights` maps a name to the shape of a random initializer, or to its array."""

    opset: int
    signature: str
    body: str
    weights: dict = field(default_factory=dict)
    operators: str | None = None  # all that a float export holds, in order
    functions: str = ""
    tolerance: float = 1e-5

    def model(self):
        imports = f'"": {self.opset}' + (', "local": 1' if self.functions else "")
        header = f"<ir_version: 10, opset_import: [{imports}]>"
        model = onnx.parser.parse_model(
            f"{header} g {self.signature} {{ {self.body} }} {self.functions}"
        )
        rng = np.random.default_rng(0)
        for name, given in self.weights.items():
            array = given
            if isinstance(given, list):
                array = rng.normal(size=given).astype(np.float32)
                array = np.abs(array) + np.float32(0.5) if name == "var" else array
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return model


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def halves(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float16)


def after_conv(opset, rank, body, **weights):
    """`body` makes y, of the given rank, from c of shape [N,4,6,6]."""
    signature = f"(float[N,3,6,6] x) => (float[{','.join('?' * rank)}] y)"
    return Case(opset, signature, f"c = Conv(x, w) {body}", {"w": [4, 3, 1, 1], **weights})


def einsum(equation, x, w, rank):
    signature = f"(float[{x}] x) => (float[{','.join('?' * rank)}] y)"
    return Case(17, signature, f'y = Einsum <equation = "{equation}"> (x, w)', {"w": w})


def einsum_of_activations(equation, rank):
    return after_conv(17, rank, f't = Tanh(c) y = Einsum <equation = "{equation}"> (c, t)')


NORM = {"scale": [4], "shift": [4], "mean": [4], "var": [4]}
IMAGE = "(float[N,3,6,6] x) => (float[N,4,?,?] y)"
DENSE = "(float[N,5] x) => (float[N,4] y)"
DENSE_TWICE = "(float[N,5] x) => (float[N,4] y, float[N,4] z)"

OLD_OPSETS = {
    "softmax_flattens": after_conv(11, 4, "y = Softmax(c)"),
    "log_softmax_from_axis_2": after_conv(9, 4, "y = LogSoftmax <axis = 2> (c)"),
    "softmax_of_rows": Case(
        7, DENSE, "m = MatMul(x, w) y = Softmax(m)", {"w": [5, 4]}, "MatMul Softmax"
    ),
    "upsample_7": after_conv(7, 4, "y = Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (c)"),
    "upsample_9_linear": after_conv(
        9, 4, 'y = Upsample <mode = "linear"> (c, s)', s=floats(1, 1, 2, 3)
    ),
    "resize_10_both_ways": after_conv(10, 4, "y = Resize(c, s)", s=floats(1, 1, 0.6, 1.7)),
    "resize_11_sizes": after_conv(
        11,
        4,
        "s = Shape(c) t = Mul(s, k) y = Resize(c, none, none, t)",
        none=floats(),
        k=ints(1, 1, 2, 3),
    ),
    "resize_11_tensorflow": after_conv(
        11,
        4,
        'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn",'
        ' nearest_mode = "floor"> (c, none, s)',
        none=floats(),
        s=floats(1, 1, 2.5, 0.5),
    ),
    "attributes_9": after_conv(
        9,
        3,
        """p = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5> (c)
        k = Clip <max = 1.25> (p)
        s = Slice <starts = [1, -6], ends = [100, -1], axes = [2, 3]> (k)
        a, b = Split <axis = 1, split = [1, 3]> (s)
        d, mask = Dropout <ratio = 0.3> (b)
        q = Squeeze <axes = [1]> (a)
        u = Unsqueeze <axes = [1]> (q)
        m = Mul(u, d)
        r = ReduceMean <axes = [2]> (m)
        y = ReduceSum <axes = [3], keepdims = 0> (r)""",
    ),
    "even_split_13": after_conv(13, 4, "a, b = Split <axis = 1> (c) y = Sub(a, b)"),
    "reduce_17": after_conv(17, 2, "y = ReduceMax <axes = [-1, 2], keepdims = 0> (c)"),
    "batch_norm_7": after_conv(
        7,
        4,
        "r = Relu(c) y = BatchNormalization <spatial = 1> (r, scale, shift, mean, var)",
        **NORM,
    ),
    "batch_norm_per_element": after_conv(
        7,
        4,
        "y = BatchNormalization <spatial = 0> (c, scale, shift, mean, var)",
        **{name: [4, 6, 6] for name in NORM},
    ),
    "group_norm_18": after_conv(
        18, 4, "y = GroupNormalization <num_groups = 2> (c, s, b)", s=[2], b=[2]
    ),
    "opset_23": after_conv(23, 4, "y = RMSNormalization(c, s)", s=[6]),
}

LAYERS = {
    "conv_chain": Case(
        15,
        IMAGE,
        """c = Conv(x, w, b) n = BatchNormalization(c, scale, shift, mean, var)
        m = Mul(k, n) s = Sub(k, m) y = Div(s, two)""",
        {"w": [4, 3, 3, 3], "b": [4], "k": [4, 1, 1], "two": np.float32(2), **NORM},
        "Conv",
    ),
    "grouped_transposed_conv": Case(
        15,
        "(float[N,6,3,3] x) => (float[N,4,?,?] y)",
        "c = ConvTranspose <group = 2> (x, w) y = BatchNormalization(c, scale, shift, mean, var)",
        {"w": [6, 2, 2, 2], **NORM},
        "ConvTranspose",
    ),
    "shift_along_width_stays": Case(
        17, IMAGE, "c = Conv(x, w) y = Add(c, k)", {"w": [4, 3, 3, 3], "k": [4]}, "Conv Add"
    ),
    "batch_norm_after_matmul": Case(
        15,
        DENSE,
        "m = MatMul(x, w) a = Add(b, m) y = BatchNormalization(a, scale, shift, mean, var)",
        {"w": [5, 4], "b": [1, 4], **NORM},
        "MatMul Add",
    ),
    "batch_norm_along_tokens_stays": Case(
        15,
        "(float[N,4,5] x) => (float[N,4,4] y)",
        "m = MatMul(x, w) y = BatchNormalization(m, scale, shift, mean, var)",
        {"w": [5, 4], **NORM},
        "MatMul BatchNormalization",
    ),
    "shared_weight_is_not_scaled": Case(
        17,
        DENSE_TWICE,
        "m = Gemm(x, w, b) y = Mul(m, k) t = Tanh(x) n = Gemm(t, w, b) z = Add(n, k)",
        {"w": [5, 4], "b": [4], "k": [4]},
        "Gemm Mul Tanh Gemm",
    ),
    "shared_weight_with_alpha": Case(
        17,
        DENSE_TWICE,
        "y = Gemm <alpha = 3.0, beta = 0.5> (x, w, b) z = Gemm(x, w, b)",
        {"w": [5, 4], "b": [4]},
        "Mul Gemm Gemm",
    ),
    "weight_transposed_twice": Case(
        17,
        DENSE_TWICE,
        "a = Transpose(w) y = MatMul(x, a) t = Tanh(x) b = Transpose(w) z = MatMul(t, b)",
        {"w": [4, 5]},
        "MatMul Tanh MatMul",
    ),
    "tied_gemm": Case(
        17,
        "(float[N,5] x) => (float[N,5] y)",
        "h = Gemm(x, w) t = Transpose(w) y = Gemm(h, t)",
        {"w": [5, 4]},
        "Gemm Gemm",
    ),
    "gemm_trans_a_and_varying_c": Case(
        17,
        "(float[N,4] x) => (float[N,4] y)",
        "t = Transpose(x) y = Gemm <transA = 1, transB = 1, beta = 2.0> (t, w, x)",
        {"w": [4, 4]},
    ),
    "low_rank_update": Case(
        17,
        "(float[N,32] x) => (float[N,32] y)",
        "d = MatMul(a, b) s = Add(w, d) y = MatMul(x, s)",
        {"w": [32, 32], "a": [32, 1], "b": [1, 32]},
        "MatMul",
    ),
    "weight_cut_to_length": Case(
        17,
        "(float[N,T] x) => (float[N,4] y)",
        """t = Shape <start = 1> (x) s = Slice(w, zero, t) h = MatMul(x, s) y = MatMul(h, v)""",
        {"w": [16, 4], "v": [4, 4], "zero": ints(0)},
    ),
    "large_fill_stays_a_node": Case(
        17,
        DENSE,
        """m = MatMul(x, w) f = ConstantOfShape <value = float[1] {0.5}> (s) p = Mul(m, f)
        y = ReduceMax <axes = [0], keepdims = 0> (p)""",
        {"w": [5, 4], "s": ints(4096, 1, 4)},
        "MatMul ConstantOfShape Mul ReduceMax",
    ),
    "copies_of_an_output": Case(
        17,
        DENSE_TWICE,
        "i = Cast <to = 1> (x) m = MatMul(i, w) y = Identity(m) z = Dropout(m)",
        {"w": [5, 4]},
        "MatMul Identity",
    ),
}

EINSUMS = {
    "einsum_dense": einsum("bti,oi->bto", "N,3,5", [4, 5], 3),
    "einsum_ellipsis": einsum("...i, io", "N,3,5", [5, 4], 3),
    "einsum_splits_heads": einsum("abc,cde->abde", "N,3,5", [5, 2, 4], 4),
    "einsum_joins_heads": einsum("bnqd,ndh->bqh", "N,2,3,4", [2, 4, 5], 3),
    "einsum_vector": einsum("bti,i->bt", "N,3,5", [5], 2),
    "einsum_attention": einsum_of_activations("bqhd,bkhd->bhqk", 4),
    "einsum_dot": einsum_of_activations("bchw,bchw->bc", 2),
    "einsum_outer": einsum_of_activations("bcij,bckl->bcijkl", 6),
}

STRUCTURE = {
    "constant_if": Case(
        11,
        IMAGE,
        """y = If (flag) <
            then_branch = a () => (float[N,4,?,?] o) { o = Conv(x, v) },
            else_branch = b () => (float[N,4,?,?] o) {
                c = Conv(x, w) r = ReduceMax <axes = [1]> (c) o = Sub(c, r) }>""",
        {"w": [4, 3, 3, 3], "v": [4, 3, 1, 1], "flag": np.array(False)},
        "Conv ReduceMax Sub",
    ),
    "if_on_a_shape": Case(
        11,
        "(float[N,T,5] x) => (float[N,?,4] y)",
        """m = MatMul(x, w) s = Shape(m) t = Gather(s, one) single = Equal(t, one)
        k = If (single) <
            then_branch = a () => (float[N,?,3] o) { p, o = Split <axis = 2, split = [1, 3]> (m) },
            else_branch = b () => (float[N,?,3] o) {
                from = Constant <value = int64[1] {1}> ()
                p, q = Split <axis = 2, split = [1, 3]> (m)
                o = Slice(q, from, end, from) }>
        t2 = Tanh(k) y = MatMul(t2, v)""",
        {"w": [5, 4], "v": [3, 4], "one": np.int64(1), "end": ints(99)},
    ),
    "local_functions": Case(
        18,
        DENSE,
        "h = local.Layer <slope = 0.5> (x, w) y = local.Layer(h, v)",
        {"w": [5, 4], "v": [4, 4]},
        "MatMul LeakyRelu MatMul LeakyRelu",
        functions="""
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Layer <slope: float = 0.25> (a, b) => (c) {
            h = MatMul(a, b) c = local.Bend <by: float = @slope> (h) }
        <domain: "local", opset_import: ["": 18]>
        Bend <by> (a) => (c) { c = LeakyRelu <alpha: float = @by> (a) }""",
    ),
    "float16": Case(
        17,
        "(float16[N,5] x) => (float16[N,4] h, float16[N,4] y)",
        "h = MatMul(x, w) r = Relu(h) y = Gemm(r, v, b)",
        {"w": halves(5, 4), "v": halves(4, 4), "b": halves(4)},
        "Cast MatMul Relu Gemm Cast Cast",
        tolerance=2e-3,
    ),
    "float16_inside": Case(
        17,
        DENSE,
        "h = Cast <to = 10> (x) m = MatMul(h, w) y = Cast <to = 1> (m)",
        {"w": halves(5, 4)},
        "MatMul",
        tolerance=2e-3,
    ),
    "float64": Case(
        17,
        "(double[N,5] x) => (double[N,4] y)",
        "y = MatMul(x, w)",
        {"w": halves(5, 4).astype(np.float64)},
        "Cast MatMul Cast",
    ),
}

CASES = OLD_OPSETS | LAYERS | EINSUMS | STRUCTURE

# The tails of these read the values that they name.
TAILS = {
    "top_k": (
        Case(
            9,
            "(float[N,5] x) => (float[N,2] y, int64[N,2] which)",
            "scores = MatMul(x, w) best, which = TopK <k = 2> (scores) y = Exp(best)",
            {"w": [5, 4]},
        ),
        ["scores"],
    ),
    "suppression": (
        Case(
            11,
            "(float[1,6,5] x) => (float[?,4] y)",
            """boxes = MatMul(x, w) s = MatMul(x, v) scores = Transpose <perm = [0, 2, 1]> (s)
            kept = NonMaxSuppression(boxes, scores, most)
            rows = Gather <axis = 1> (kept, two) picked = Gather <axis = 1> (boxes, rows)
            y = Squeeze <axes = [0]> (picked)""",
            {"w": [5, 4], "v": [5, 1], "most": ints(3), "two": np.int64(2)},
        ),
        ["boxes", "scores"],
    ),
    "loop_reads_outer_values": (
        Case(
            11,
            "(float[N,5] x) => (float[?,1] y)",
            """scores = MatMul(x, w) other = MatMul(x, v)
            best, which = TopK(scores, one) n = Size(which)
            y = Loop (n, yes) <body = b (int64 i, bool go) => (bool again, float[1] o) {
                again = Identity(go)
                row = Gather(other, i) top = Gather(best, i)
                mean = ReduceMean <axes = [0]> (row)
                size = Abs(mean) high = Abs(top) o = Add(size, high) }>""",
            {"w": [5, 4], "v": [5, 3], "one": ints(1), "yes": np.array(True)},
        ),
        ["scores", "other"],
    ),
}


def samples(model, count, length=7):
    """Random inputs; a dynamic axis other than the first has `length` elements."""
    rng = np.random.default_rng(count)
    feed = {}
    for given in model.graph.input:
        kind = given.type.tensor_type
        shape = [count, *(dim.dim_value or length for dim in kind.shape.dim[1:])]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        feed[given.name] = rng.uniform(-2, 2, shape).astype(dtype)
    return feed


if __name__ == "__main__":
    for name, case in (CASES | {name: tail[0] for name, tail in TAILS.items()}).items():
        onnx.save(case.model(), Path(sys.argv[1]) / f"{name}.onnx")
