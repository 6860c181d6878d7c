"""Small ONNX models from text, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from support.programs import run_model


def random(*shape, scale=1.0):
    return (np.random.default_rng([len(shape), *shape]).standard_normal(shape) * scale).astype(np.float32)


def parse(text, opset=17, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return model


def one_node(node, inputs, opset=17, **weights):
    """A model of the text `node`. Every size of its inputs is free, and ONNX works out the outputs' types."""
    model = parse(f"model () => () {{ {node} }}", opset, **weights)
    for name, array in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, [None] * array.ndim))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.node[-1].output if name)
    return model


def save(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def runtime_outputs(path, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_matches_runtime(model, folder, inputs, tolerance=2e-5):
    """Checks the model with its free sizes, and again with them fixed on import, where other lowerings apply."""
    path = save(model, folder)
    want = runtime_outputs(path, inputs)
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    for port in fixed.graph.input:
        for axis, size in zip(port.type.tensor_type.shape.dim, inputs[port.name].shape, strict=False):
            axis.dim_value = size
    for variant in (model, fixed):
        got = run_model(save(variant, folder), inputs, fallback=True)
        assert list(got) == list(want)
        for name, expected in want.items():
            assert (got[name].dtype, got[name].shape) == (expected.dtype, expected.shape), name
            largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            allowed = tolerance * largest if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(got[name], expected, rtol=0, atol=allowed, err_msg=name)
