"""Compares imported models with ONNX Runtime. Each model also passes `verify`, which evaluates it with rten."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import HIGH_PRECISION_FLAGS, compute_relative_error, run_command, save_model, simulate_design
from onnx import TensorProto, helper, numpy_helper

IMAGE_SHAPE = [4, 9, 8]


def make_node(op, inputs, output="y", **attributes):
    return helper.make_node(op, inputs.split(" "), output.split(), **attributes)


def make_dense_case(*nodes):
    """Returns the sample shape and the nodes of a case in which `nodes` read `h`, the six outputs of a dense layer."""
    return [7], [make_node("Gemm", "x w b", "h"), *nodes]


def make_conv_case(*nodes):
    """Returns the sample shape and the nodes of a case in which `nodes` read `h`, the 6×7×7 output of a convolution."""
    return IMAGE_SHAPE, [make_node("Conv", "x k b", "h"), *nodes]


def generate_constants(rng):
    shapes = {"w": (7, 6), "wt": (6, 7), "b": 6, "row": (1, 6), "one": (), "planes": (6, 1, 1), "line": (6, 4, 3)}
    shapes |= {
        "k": (6, 4, 3, 2),
        "halves": (6, 2, 3, 2),
        "each": (8, 1, 3, 3),
        "same": (6, 6, 3, 3),
        "pixel": (6, 4, 1, 1),
    }
    float_constants = {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}
    float_constants |= {
        "gain": rng.uniform(0.5, 2, 6),
        "gain4": rng.uniform(0.5, 2, 4),
        "low": -0.5,
        "high": 1.0,
        "step": 0.05,
    }
    integer_constants = {"i0": [0], "i1": [1], "i23": [2, 3], "rest": [-1], "starts": [1, -1], "ends": [99, -99]}
    integer_constants |= {
        "steps": [2, -2],
        "pads": [0, 1, 2, 0, 0, 0, 1, 3],
        "border": [0, 0, 2, 1, 0, 0, 1, 3],
        "picks": [5, 0, -2],
    }
    return (
        float_constants
        | integer_constants
        | {"zero": np.int8(3), "codes": rng.integers(-99, 99, (6, 4, 3, 2), np.int8)}
    )


ACTIVATIONS = "Relu LeakyRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Tanh Softplus Softsign Abs Erf Exp Sin"
CASES = {
    name: make_dense_case(make_node(name, "h")) for name in f"{ACTIVATIONS} Softmax LogSoftmax LpNormalization".split()
} | {
    "celu-negative": make_dense_case(make_node("Celu", "h", alpha=-1.5)),
    "celu-small": make_dense_case(make_node("Celu", "h", alpha=0.01)),
    "celu-large": make_dense_case(make_node("Celu", "h", alpha=100.0)),
    "elu-negative": make_dense_case(make_node("Elu", "h", alpha=-1.5)),
    "selu-negative": make_dense_case(make_node("Selu", "h", alpha=-2.0, gamma=-0.5)),
    "leaky-negative": make_dense_case(make_node("LeakyRelu", "h", alpha=-2.0)),
    "leaky-steep": make_dense_case(make_node("LeakyRelu", "h", alpha=3.0)),
    "hard-sigmoid-negative": make_dense_case(make_node("HardSigmoid", "h", alpha=-0.7, beta=-0.1)),
    "thresholded-negative": make_dense_case(make_node("ThresholdedRelu", "h", alpha=-0.01)),
    "clip-reversed": make_dense_case(make_node("Clip", "h high low", "c"), make_node("Add", "c h")),
    "l1-norm-of-zeros": make_dense_case(
        make_node("Sub", "h h", "z"), make_node("LpNormalization", "z", "n", p=1), make_node("Add", "n h")
    ),
    "max-pool-dilated": make_conv_case(
        make_node("MaxPool", "h", kernel_shape=[2, 3], dilations=[3, 2], strides=[2, 3], ceil_mode=1)
    ),
    "max-pool-same-lower": make_conv_case(
        make_node("MaxPool", "h", kernel_shape=[2, 4], strides=[2, 2], auto_pad="SAME_LOWER")
    ),
    "average-with-overhang": make_conv_case(
        make_node(
            "AveragePool", "h", kernel_shape=[3, 2], strides=[4, 4], pads=[1] * 4, ceil_mode=1, count_include_pad=1
        )
    ),
    "gemm-attributes": ([7], [make_node("Gemm", "x wt row", alpha=0.5, beta=-2.0, transB=1)]),
    "gemm-scalar-bias": ([7], [make_node("Gemm", "x w one")]),
    "gemm-transposed": ([7], [make_node("Transpose", "x", "t"), make_node("Gemm", "t w", transA=1)]),
    "matmul-sequence": ([3, 7], [make_node("MatMul", "x w", "h"), make_node("Add", "b h")]),
    "matmul-on-the-left": ([7, 2], [make_node("MatMul", "wt x")]),
    "einsum": ([7], [make_node("Einsum", "x wt", equation="bi,oi->bo")]),
    "arithmetic": make_dense_case(
        make_node("Sub", "b h", "s"), make_node("Div", "s gain", "d"), make_node("Mul", "d h")
    ),
    "batch-norm": make_dense_case(make_node("BatchNormalization", "h gain b b gain", epsilon=0.1)),
    "layer-norm": make_dense_case(make_node("LayerNormalization", "h gain b")),
    "prelu": make_dense_case(make_node("PRelu", "h b")),
    "clip": make_dense_case(make_node("Clip", "h low high")),
    "where": make_dense_case(make_node("Greater", "h b", "c"), make_node("Where", "c h b")),
    "gather": make_dense_case(make_node("Gather", "h picks", axis=1)),
    "split": make_dense_case(make_node("Split", "h", "p q", axis=1), make_node("Mul", "p q")),
    "shape-subgraph": make_conv_case(
        make_node("Shape", "h", "s"),
        make_node("Slice", "s i0 i1", "n"),
        make_node("Concat", "n rest", "t", axis=0),
        make_node("Reshape", "h t"),
    ),
    "conv-1d": ([4, 20], [make_node("Conv", "x line b", pads=[2, 1], strides=[2], dilations=[2])]),
    "conv-uneven": (IMAGE_SHAPE, [make_node("Conv", "x k b", pads=[0, 2, 1, 0], strides=[2, 1], dilations=[1, 2])]),
    "conv-same-upper": (IMAGE_SHAPE, [make_node("Conv", "x k", auto_pad="SAME_UPPER", strides=[2, 3])]),
    "conv-same-lower": (IMAGE_SHAPE, [make_node("Conv", "x k", auto_pad="SAME_LOWER")]),
    "conv-grouped": (IMAGE_SHAPE, [make_node("Conv", "x halves b", group=2)]),
    "conv-depthwise": (IMAGE_SHAPE, [make_node("Conv", "x each", group=4, pads=[1] * 4)]),
    "conv-pointwise": (IMAGE_SHAPE, [make_node("Conv", "x pixel", strides=[2, 2])]),
    "norm-after-conv": make_conv_case(make_node("BatchNormalization", "h gain b b gain")),
    "norm-before-padding": (
        IMAGE_SHAPE,
        [make_node("BatchNormalization", "x gain4 gain4 gain4 gain4", "n"), make_node("Conv", "n k", pads=[1] * 4)],
    ),
    "norm-of-a-shared-value": make_conv_case(
        make_node("BatchNormalization", "h gain b b gain", "n"), make_node("Mul", "n h")
    ),
    "instance-norm": make_conv_case(make_node("InstanceNormalization", "h gain b")),
    "max-pool": make_conv_case(
        make_node("MaxPool", "h", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1)
    ),
    "average-pool": make_conv_case(make_node("AveragePool", "h", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)),
    "average-with-pad": make_conv_case(
        make_node("AveragePool", "h", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    ),
    "global-pools": make_conv_case(
        make_node("GlobalAveragePool", "h", "a"), make_node("GlobalMaxPool", "h", "m"), make_node("Sub", "a m")
    ),
    "reduce-mean": make_conv_case(make_node("ReduceMean", "h", axes=[2, 3], keepdims=0)),
    "residual": make_conv_case(
        make_node("Relu", "h", "r"), make_node("Conv", "r same", "c", pads=[1] * 4), make_node("Add", "c h")
    ),
    "squeeze-excite": make_conv_case(
        make_node("GlobalAveragePool", "h", "a"), make_node("HardSigmoid", "a", "g"), make_node("Mul", "h g")
    ),
    "concat": make_conv_case(make_node("Mul", "h planes", "m"), make_node("Concat", "h m", axis=1)),
    "slice": make_conv_case(make_node("Slice", "h starts ends i23 steps")),
    "pad": make_conv_case(make_node("Pad", "h pads one")),
    "pad-reflect": make_conv_case(make_node("Pad", "h border", mode="reflect")),
    "channels-last": (
        [9, 8, 4],
        [
            make_node("Transpose", "x", "t", perm=[0, 3, 1, 2]),
            make_node("Conv", "t k", "h"),
            make_node("Transpose", "h", "u", perm=[0, 2, 3, 1]),
            make_node("Add", "u b"),
        ],
    ),
    "quantized": (
        IMAGE_SHAPE,
        [
            make_node("QuantizeLinear", "x step zero", "q"),
            make_node("DequantizeLinear", "q step zero", "d"),
            make_node("DequantizeLinear", "codes step zero", "v"),
            make_node("Conv", "d v"),
        ],
    ),
}


def save_case(case, rng, opset=17):
    shape, nodes = CASES[case]
    input_names = {name for node in nodes for name in node.input}
    return save_model(
        nodes, shape, {name: value for name, value in generate_constants(rng).items() if name in input_names}, opset
    )


def assert_matches_onnx_runtime(shape, rng, *flags, dtype="f4"):
    x = rng.normal(size=(5, *shape)).astype(dtype)
    outputs = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})
    np.save("test.npy", x)
    run_command(
        "compile",
        "model.onnx",
        "--data",
        "test.npy",
        "--max-output-error",
        0.003,
        "--out",
        "design",
        *HIGH_PRECISION_FLAGS,
        *flags,
    )
    assert (
        compute_relative_error(
            simulate_design("design", x), np.hstack([output.reshape(len(x), -1) for output in outputs])
        )
        < 0.003
    )


@pytest.mark.parametrize("case", CASES)
def test_operator_matches_onnx_runtime(case, rng):
    save_case(case, rng)
    assert_matches_onnx_runtime(CASES[case][0], rng, "--tile", 6)


@pytest.mark.parametrize("opset", [7, 12, 13, 23])
def test_softmax_follows_its_opset(opset, rng):
    shape, nodes = make_conv_case(make_node("Softmax", "h", axis=1))
    save_model(nodes, shape, {name: generate_constants(rng)[name] for name in "kb"}, opset)
    assert_matches_onnx_runtime(shape, rng)


@pytest.mark.parametrize(("dtype", "element_type"), [("f2", TensorProto.FLOAT16), ("f8", TensorProto.DOUBLE)])
def test_float16_and_float64_models_with_external_data_match(dtype, element_type, rng):
    model = onnx.load(save_case("Relu", rng))
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.elem_type = element_type
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_matches_onnx_runtime([7], rng, dtype=dtype)


def test_model_with_local_function_and_two_outputs_matches(rng):
    model = onnx.load(save_case("residual", rng))
    body = [make_node("Tanh", "a", "t"), make_node("Mul", "a t", "z")]
    model.functions.append(helper.make_function("own", "Gate", ["a"], ["z"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("own", 1))
    model.graph.node.append(make_node("Gate", "h", "gated", domain="own"))
    model.graph.output.append(helper.make_tensor_value_info("gated", TensorProto.FLOAT, None))
    onnx.save(model, "model.onnx")
    assert_matches_onnx_runtime(IMAGE_SHAPE, rng)


def test_error_in_small_output_is_not_masked_by_large_output(rng):
    nodes = [make_node("Gemm", "x w b", name="small"), make_node("Mul", "x large", "z")]
    model = onnx.load(save_model(nodes, [7], {"w": rng.normal(size=(7, 6)), "b": np.zeros(6), "large": 1e4}))
    model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, None))
    onnx.save(model, "model.onnx")
    assert_matches_onnx_runtime([7], rng)
    network = Path("design/network.json")
    network.write_text(network.read_text().replace('"bias":[0.0', '"bias":[9.0'))
    assert "the error of output 0" in run_command("verify", "design", "--data", "test.npy", status=1).stdout


def test_every_unsupported_op_is_listed():
    nodes = [make_node("Det", "x", "d", name="first"), make_node("Hardmax", "d", name="second")]
    message = run_command("compile", save_model(nodes, [3, 3], {}), status=2).stderr
    assert "Det at `first`" in message and "Hardmax at `second`" in message


def save_typed_model(nodes, input_type, outputs, arrays, opset=21):
    """Saves a graph whose input `x` has six features. `outputs` maps names to element types."""
    x = helper.make_tensor_value_info("x", input_type, ["batch", 6])
    ports = [helper.make_tensor_value_info(name, element_type, None) for name, element_type in outputs.items()]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in arrays.items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "case", [x], ports, tensors)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "model.onnx")
    return "model.onnx"


def save_float64_model(nodes, arrays, input_type=TensorProto.DOUBLE):
    """Saves a model in which `nodes` compute `c` from `d`, the input as float64, and a dense layer follows."""
    nodes = [make_node("Cast", "x", "d", to=TensorProto.DOUBLE), *nodes, make_node("MatMul", "c w")]
    return save_typed_model(nodes, input_type, {"y": TensorProto.DOUBLE}, arrays | {"w": np.eye(6) + 0.5})


@pytest.mark.parametrize(("dtype", "input_type"), [("f8", TensorProto.DOUBLE), ("i8", TensorProto.INT64)])
@pytest.mark.parametrize("mean", [1.7e9, 1.7e12])
def test_large_constant_offset_is_rejected(dtype, input_type, mean, rng):
    model = save_float64_model([make_node("Sub", "d mean", "c")], {"mean": mean}, input_type)
    np.save("test.npy", (mean + 50 * rng.normal(size=(20, 6))).astype(dtype))
    for flags in ([], ["--data", "test.npy"]):
        assert (
            "32-bit" in run_command("compile", model, *flags, *HIGH_PRECISION_FLAGS, "--out", "design", status=2).stderr
        )

    # 32-bit floats resolve samples with the same mean and a large standard deviation.
    x = (mean * (1 + 0.1 * rng.normal(size=(20, 6)))).astype(dtype)
    np.save("test.npy", x)
    run_command("compile", model, "--data", "test.npy", *HIGH_PRECISION_FLAGS, "--out", "design")
    assert compute_relative_error(simulate_design("design", x), (x - mean) @ (np.eye(6) + 0.5)) < 0.003


def test_large_offset_in_the_data_alone_is_rejected(rng):
    model = save_float64_model([make_node("ReduceMean", "d axis", "m"), make_node("Sub", "d m", "c")], {"axis": [1]})
    run_command("compile", model, *HIGH_PRECISION_FLAGS, "--out", "design")
    for offset in (1.7e9, 2.0**60):
        np.save("test.npy", offset + 50 * rng.normal(size=(20, 6)))
        for command in (["verify"], ["simulate", "--output", "y.npy"]):
            assert "32-bit" in run_command(*command, "design", "--data", "test.npy", status=2).stderr
    assert_matches_onnx_runtime([6], rng, dtype="f8")


def test_float64_scaler_and_a_large_intercept_compile_without_data(rng):
    nodes = [
        make_node("Sub", "x mean", "s"),
        make_node("Div", "s std", "c"),
        make_node("MatMul", "c w", "h"),
        make_node("Add", "h bias"),
    ]
    arrays = {"mean": 10.0 ** np.arange(3, 9), "std": 10.0 ** np.arange(1, 7), "w": 1e5 * np.eye(6), "bias": 2e5}
    run_command(
        "compile",
        save_typed_model(nodes, TensorProto.DOUBLE, {"y": TensorProto.DOUBLE}, arrays),
        *HIGH_PRECISION_FLAGS,
        "--out",
        "design",
    )
    scores = rng.normal(size=(20, 6))
    assert (
        compute_relative_error(simulate_design("design", arrays["mean"] + arrays["std"] * scores), 1e5 * scores + 2e5)
        < 0.003
    )


def test_data_mean_is_subtracted_before_rounding(rng):
    save_float64_model([make_node("Identity", "d", "c")], {})
    Path("design.yaml").write_text("model: model.onnx\ndata: {mean: 1700000000}\n")
    run_command("compile", "design.yaml", *HIGH_PRECISION_FLAGS, "--out", "design")
    deviations = rng.normal(size=(20, 6))
    assert compute_relative_error(simulate_design("design", 1.7e9 + deviations), deviations @ (np.eye(6) + 0.5)) < 0.003


@pytest.mark.parametrize("element_type", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
@pytest.mark.parametrize("magnitude", [1e-6, 1.0, 1e3])
@pytest.mark.parametrize("operator", ["Cast", "CastLike"])
def test_cast_to_16_bits_rounds(element_type, magnitude, operator, rng):
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    cast = make_node("Cast", "x", "r", to=element_type) if operator == "Cast" else make_node("CastLike", "x like", "r")
    nodes = [
        cast,
        make_node("Cast", "r", "f", to=TensorProto.FLOAT),
        make_node("Sub", "x f", "e"),
        make_node("MatMul", "e w"),
    ]
    arrays = {"w": np.eye(6, dtype="f4"), "like": np.zeros(1, dtype)}
    model = save_typed_model(nodes, TensorProto.FLOAT, {"y": TensorProto.FLOAT}, arrays)
    x = (magnitude * rng.normal(size=(20, 6))).astype("f4")
    x[0] = magnitude * (1 + np.array([1, 3, 5, 8, 24, 40]) / 2048)  # Ties of both types, at magnitude 1.
    np.save("test.npy", x)
    run_command(
        "compile", model, "--data", "test.npy", "--max-output-error", 0.003, *HIGH_PRECISION_FLAGS, "--out", "design"
    )
    assert compute_relative_error(simulate_design("design", x), x - x.astype(dtype).astype("f4")) < 0.003


def test_non_float_outputs_are_computed_or_rejected_unless_they_are_labels(rng):
    arrays = {"w": rng.normal(size=(6, 6)).astype("f4"), "zero": np.float32(0)}
    layers = [make_node("MatMul", "x w", "h"), make_node("Softmax", "h")]

    def save_with_extra_node(extra_node, element_type):
        return save_typed_model(
            [*layers, extra_node], TensorProto.FLOAT, {"y": TensorProto.FLOAT, "z": element_type}, arrays
        )

    save_with_extra_node(make_node("Greater", "x zero", "z"), TensorProto.BOOL)
    assert_matches_onnx_runtime([6], rng)
    run_command(
        "compile",
        save_with_extra_node(make_node("ArgMax", "h", "z", axis=1), TensorProto.INT64),
        *HIGH_PRECISION_FLAGS,
        "--out",
        "design",
    )
    assert simulate_design("design", np.ones((2, 6), "f4")).shape == (2, 6)
    model = save_with_extra_node(make_node("ArgMax", "x", "z", axis=1), TensorProto.INT64)
    assert "ArgMax" in run_command("compile", model, "--out", "design", status=2).stderr


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize("post_transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_scikit_learn_pipeline_matches_onnx_runtime(norm, post_transform, rng):
    def make_ml_node(*arguments, **attributes):
        return make_node(*arguments, domain="ai.onnx.ml", **attributes)

    coefficients = rng.normal(size=18).tolist()
    model = {"coefficients": coefficients, "intercepts": [0.5, -1.0, 0.0], "classlabels_ints": [0, 1, 2]}
    nodes = [
        make_ml_node("Imputer", "x", "i", imputed_value_floats=[2.0], replaced_value_float=0.0),
        make_ml_node("Scaler", "i", "s", offset=[1.0, -2.0] * 3, scale=[-0.5, 2.0] * 3),
        make_ml_node("Normalizer", "s", "n", norm=norm),
        make_ml_node("LinearClassifier", "n", "label y", post_transform=post_transform, **model),
    ]
    save_typed_model(nodes, TensorProto.FLOAT, {"label": TensorProto.INT64, "y": TensorProto.FLOAT}, {})
    x = rng.integers(-2, 3, (20, 6)).astype("f4")
    np.save("test.npy", x)
    run_command(
        "compile",
        "model.onnx",
        "--data",
        "test.npy",
        "--max-output-error",
        0.003,
        *HIGH_PRECISION_FLAGS,
        "--out",
        "design",
    )
    assert (
        compute_relative_error(
            simulate_design("design", x), onnxruntime.InferenceSession("model.onnx").run(["y"], {"x": x})[0]
        )
        < 0.003
    )


def test_nested_functions_bind_attributes_and_defaults(rng):
    model = onnx.load(save_case("Relu", rng))
    activation, call = make_node("Celu", "a", "z"), make_node("Inner", "t", "u", domain="own")
    for node, name, referenced in ((activation, "alpha", "slope"), (call, "slope", "outer")):
        node.attribute.add(name=name, type=onnx.AttributeProto.FLOAT, ref_attr_name=referenced)
    model.opset_import.append(helper.make_opsetid("own", 1))
    body = [make_node("MatMul", "a m", "t"), call, make_node("MatMul", "u m", "z")]
    inner = helper.make_function("own", "Inner", ["a"], ["z"], [activation], model.opset_import, ["slope"])
    model.functions.append(inner)
    model.functions.append(helper.make_function("own", "Outer", ["a", "m"], ["z"], body, model.opset_import))
    model.functions[1].attribute_proto.append(helper.make_attribute("outer", 0.3))
    model.graph.initializer.append(numpy_helper.from_array(np.eye(6, dtype="f4") / 2, "m"))
    model.graph.node.pop()
    model.graph.node.extend(
        [make_node("Outer", "h m", "g", domain="own"), make_node("Outer", "g m", domain="own", outer=-2.0)]
    )
    model.ir_version = 10
    onnx.save(model, "model.onnx")
    assert_matches_onnx_runtime([7], rng)
