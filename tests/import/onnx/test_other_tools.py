"""What ONNX Runtime's optimiser and quantiser and scikit-learn's converter write, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_matches_runtime, one_node, parse, random, save
from onnxruntime import quantization
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, pipeline, preprocessing

from support.programs import assert_close, run_model

X = random(2, 5, 8)
MERGED = {"w": random(8, 24, scale=0.4), "b": random(24)}
NORM = {"g": random(8), "h": random(8) + 1}
PICTURE = {"x": random(2, 4, 6, 5)}
IDS = np.int32([[1, 4, 0, 2, 2], [3, 3, 1, 0, 0]])
FLAGS = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])

# The node, its inputs and its weights.
CONTRIBUTED = {
    "conv": (
        'y = FusedConv<activation="LeakyRelu", activation_params=[0.1]>(x, w)',
        PICTURE,
        {"w": random(3, 4, 3, 3)},
    ),
    "gemm": ('y = FusedGemm<activation="Tanh", transB=1>(x, w, b)', {"x": X[0]}, {"w": random(3, 8), "b": random(3)}),
    "product": ("y = FusedMatMul<transB=1, alpha=0.5>(x, z)", {"x": X, "z": X[:, :3]}, {}),
    "attention": ("y = Attention<num_heads=2>(x, w, b, m)", {"x": X, "m": FLAGS}, MERGED),
    "lengths": ("y = Attention<num_heads=2>(x, w, b, m)", {"x": X, "m": np.int32([5, 2])}, MERGED),
    "past": (
        "y, now = Attention<num_heads=2, unidirectional=1>(x, w, b, , p)",
        {"x": X, "p": random(2, 2, 2, 3, 4)},
        MERGED,
    ),
    "heads": ("y = MultiHeadAttention<num_heads=4>(x, k, k, b, m)", {"x": X[:, :3], "k": X, "m": FLAGS}, MERGED),
    "skip": ("y = SkipLayerNormalization(x, z, g, h, g)", {"x": X, "z": X[::-1]}, NORM),
    "skip rms": ("y = SkipSimplifiedLayerNormalization(x, z, g)", {"x": X, "z": X[::-1]}, NORM),
    "embedding": (
        "y, n = EmbedLayerNormalization(i, m, words, places, kinds, g, h, m)",
        {"i": IDS, "m": FLAGS},
        {"words": random(6, 8), "places": random(9, 8), "kinds": random(2, 8)} | NORM,
    ),
    "rotary": (
        "y = RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=4>(x, p, c, s)",
        {"x": X, "p": np.int64(IDS)},
        {"c": np.cos(random(7, 2)), "s": np.sin(random(7, 2))},
    ),
    "gelu": ("y = BiasGelu(x, g)", {"x": X}, NORM),
    "fast gelu": ("y = FastGelu(x, g)", {"x": X}, NORM),
    "quick gelu": ("y = QuickGelu(x)", {"x": X}, {}),
}


@pytest.mark.parametrize("case", CONTRIBUTED)
def test_an_operator_of_the_optimiser(tmp_path, case):
    text, inputs, weights = CONTRIBUTED[case]
    assert_matches_runtime(one_node(text.replace(" = ", " = com.microsoft.", 1), inputs, **weights), tmp_path, inputs)


def test_the_quantisers_own_operators(tmp_path):
    body = """model (float[2,4,6,5] x) => (float[2,3] y) {
        a = Conv<pads=[1,1,1,1]>(x, w)  b = LeakyRelu(a)  c = Sigmoid(a)  d = Mul(b, c)  e = Add(d, x)
        f = Concat<axis=1>(e, b)  g = AveragePool<kernel_shape=[2,2]>(f)  h = GlobalAveragePool(g)  i = Flatten(h)
        j = Gemm(i, v, u)  y = Softmax(j) }"""
    model = parse(body, w=random(4, 4, 3, 3, scale=0.2), v=random(8, 3), u=random(3))
    del model.opset_import[1:]

    class Samples(quantization.CalibrationDataReader):
        left = iter([PICTURE])

        def get_next(self):
            return next(self.left, None)

    path = tmp_path / "quantized.onnx"
    kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(save(model, tmp_path), path, Samples(), quantization.QuantFormat.QOperator, **kinds)
    assert sum(node.domain == "com.microsoft" for node in onnx.load(path).graph.node) >= 8
    (want,) = onnxruntime.InferenceSession(path).run(None, PICTURE)
    np.testing.assert_allclose(run_model(path, PICTURE, fallback=True)["y"], want, rtol=0, atol=1.01 / 256)


FEATURES = 3 * random(60, 5) + 1
CLASSES = 10 * FEATURES[:, :3].argmax(1)


@pytest.mark.parametrize("scaler", ["StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler", "Normalizer"])
@pytest.mark.parametrize("classes", [CLASSES, np.sign(CLASSES)], ids=["three", "two"])
def test_a_linear_classifier(tmp_path, scaler, classes):
    holed = np.where(random(60, 5) > 2, np.float32("nan"), FEATURES)
    steps = [impute.SimpleImputer(), getattr(preprocessing, scaler)(), linear_model.LogisticRegression()]
    fitted = pipeline.make_pipeline(*steps).fit(holed, classes)
    labels, scores = run_model(save(to_onnx(fitted, holed[:1]), tmp_path), {"X": holed}, fallback=True).values()
    assert labels.tolist() == fitted.predict(holed).tolist()
    assert_close(scores, fitted.predict_proba(holed))


def test_a_linear_regressor(tmp_path):
    fitted = linear_model.Ridge().fit(FEATURES, random(60, 2))
    (got,) = run_model(save(to_onnx(fitted, FEATURES[:1]), tmp_path), {"X": FEATURES}, fallback=True).values()
    assert_close(got, fitted.predict(FEATURES))


def test_trees_and_strings_are_refused(tmp_path):
    for learner, targets, cause in [
        (ensemble.RandomForestRegressor(2), CLASSES, "TreeEnsemble"),
        (linear_model.LogisticRegression(), CLASSES.astype(str), "string"),
    ]:
        path = save(to_onnx(learner.fit(FEATURES, targets), FEATURES[:1]), tmp_path)
        assert cause in run_model(path, {"X": FEATURES}, status=1)
