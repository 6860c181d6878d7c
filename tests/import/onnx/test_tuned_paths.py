"""Volumes, samples and weights of few bits give ONNX Runtime's results, and reach tuned kernels on the CPU."""

import json

import numpy as np
import onnx
import pytest
from onnx_models import assert_matches_runtime, one_node, random, runtime_outputs, save

from support.programs import assert_close, execute, run_model


def assert_tuned_and_right(folder, node, inputs, tolerance=2e-5, opset=22, **weights):
    assert_matches_runtime(one_node(node, inputs, opset, **weights), folder, inputs, tolerance)
    report = json.loads(execute("ingot", "bench", folder / "model.onnx", "--profile", "--json", "--seconds", 0).stdout)
    assert {layer["tier"] for layer in report["layers"]} == {"tuned"}


def codes(*shape, dtype=np.uint8, below=256):
    return np.random.default_rng(shape).integers(below, size=shape).astype(dtype)


VOLUME = {"x": random(2, 4, 7, 6, 9)}
WINDOWS = [
    "pads = [1, 1, 1, 1, 1, 1]",
    "strides = [2, 1, 3], pads = [2, 0, 1, 0, 1, 1]",
    "dilations = [2, 1, 2], pads = [1, 0, 0, 2, 0, 1]",
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolutions_of_volumes(tmp_path, window, groups):
    node = f"y = Conv <{window}, group = {groups}> (x, w, b)"
    assert_tuned_and_right(tmp_path, node, VOLUME, w=random(8, 4 // groups, 3, 2, 3), b=random(8))
    node = f"y = ConvTranspose <{window}, group = {groups}> (x, w)"
    assert_tuned_and_right(tmp_path, node, VOLUME, w=random(4, 3, 3, 2, 4))


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("op", ["MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1, "])
def test_pools_of_volumes(tmp_path, window, op):
    assert_tuned_and_right(tmp_path, f"y = {op}{window}, kernel_shape = [3, 2, 3]> (x)", VOLUME)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_computed_filters(tmp_path, op):
    assert_tuned_and_right(
        tmp_path, f"y = {op} <strides = [2, 1]> (x, w)", {"x": random(2, 5, 9, 8), "w": random(5, 5, 3, 2)}
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("sizes", [(6, 9), (4, 6, 5)])
def test_grid_samples(tmp_path, padding, sizes):
    inputs = {"x": random(2, 11, *sizes), "grid": random(2, *sizes[::-1], len(sizes))}
    assert_tuned_and_right(tmp_path, f'y = GridSample <padding_mode = "{padding}"> (x, grid)', inputs)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("zero_points", [False, True])
def test_products_with_packed_weights(tmp_path, bits, rows, zero_points):
    node = (
        f"y = com.microsoft.MatMulNBits <K = 90, N = 37, bits = {bits}, block_size = 32> (x, w, s{', z' * zero_points})"
    )
    weights = {"w": codes(37, 3, 4 * bits), "s": random(37, 3), "z": codes(37, -(-3 * bits // 8))}
    assert_tuned_and_right(tmp_path, node, {"x": random(rows, 90)}, **weights)


def test_weights_dequantised_in_blocks_stay_packed(tmp_path):
    inputs = {"x": random(5, 256)}
    steps = (codes(256, 200, dtype=np.int8, below=16) - 8).astype(
        onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    )
    node = "w = DequantizeLinear <axis = 0, block_size = 64> (q, s)  y = MatMul (x, w)"
    assert_tuned_and_right(tmp_path, node, inputs, q=steps, s=random(4, 200))
    execute("ingot", "build", tmp_path / "model.onnx", "-o", tmp_path / "model.ingot")
    assert (tmp_path / "model.ingot").stat().st_size < steps.size


@pytest.mark.parametrize(
    "product", ["MatMulInteger (q, w, zero, w_zero)", "ConvInteger <pads = [1, 0, 1, 2]> (q, w, zero, w_zero)"]
)
def test_dynamic_quantisation_is_exact(tmp_path, product):
    # Unsigned weights, since ONNX Runtime's products of signed ones saturate on AVX2.
    weights = codes(12, 33) if "MatMul" in product else codes(9, 6, 3, 3)
    node = f"q, scale, zero = DynamicQuantizeLinear (x)  sums = {product}  y = Cast <to = 1> (sums)"
    assert_tuned_and_right(tmp_path, node, {"x": random(2, 6, 5, 12) + 1}, 0, w=weights, w_zero=np.uint8(120))


def test_a_quantised_lstm_is_near_the_runtimes(tmp_path):
    """ONNX Runtime also rounds the state at each step, which Ingot does not."""
    inputs = {"x": random(9, 2, 16)}
    node = "y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 8> (x, w, r, , , , , , scale, zero, scale, zero)"
    weights = {"w": codes(1, 16, 32), "r": codes(1, 8, 32), "scale": np.float32([0.002]), "zero": np.uint8([128])}
    path = save(one_node(node, inputs, **weights), tmp_path)
    assert_close(run_model(path, inputs)["y"], runtime_outputs(path, inputs)["y"], 0.02)
