"""The distributions of the random operators, and when their samples repeat."""

import numpy as np
import pytest
from onnx_models import one_node, parse, save

from support.programs import run_model

COUNT = 40000
# Over five standard errors of every statistic below, since the samples are new on each run.
TOLERANCE = 0.06
ZEROS = np.zeros(COUNT, np.float32)


def draw(folder, node, x=ZEROS):
    (y,) = run_model(save(one_node(node, {"x": x}, 22), folder), {"x": x}, fallback=True).values()
    return y


@pytest.mark.parametrize("seed", ["", ", seed = 5.0"])
def test_normal_and_uniform_samples(tmp_path, seed):
    y = draw(tmp_path, f"y = RandomNormalLike <mean = 3.0, scale = 2.0{seed}> (x)")
    np.testing.assert_allclose([y.mean(), y.std(), np.mean(np.abs(y - 3) < 2)], [3, 2, 0.683], atol=TOLERANCE)
    y = draw(tmp_path, f"y = RandomUniform <shape = [{COUNT}], low = -1.0, high = 2.0, dtype = 11{seed}> ()")
    assert y.dtype == np.float64
    np.testing.assert_allclose(np.quantile(y, [0, 1 / 3, 2 / 3, 1]), [-1, 0, 1, 2], atol=TOLERANCE)


def test_bernoulli_and_multinomial_samples(tmp_path):
    chances = np.float32([0, 0.2, 0.8, 1])
    y = draw(tmp_path, "y = Bernoulli (x)", np.tile(chances, (COUNT, 1)))
    assert set(y.flat) == {0, 1}
    np.testing.assert_allclose(y.mean(0), chances, rtol=TOLERANCE)
    logits = np.float32([[-np.inf, 1000, 1000 + np.log(3)], [0, 0, 0]])
    y = draw(tmp_path, f"y = Multinomial <sample_size = {COUNT}> (x)", logits)
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    shares = [np.bincount(row, minlength=3) / COUNT for row in y]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75], [1 / 3] * 3], rtol=TOLERANCE)


def test_only_a_seed_repeats_the_samples(tmp_path):
    for node, repeats in [("y = RandomNormalLike (x)", False), ("y = RandomNormalLike <seed = 1.0> (x)", True)]:
        assert np.array_equal(draw(tmp_path, node), draw(tmp_path, node)) == repeats


def test_each_node_and_each_pass_of_a_loop_draws_anew(tmp_path):
    text = f"""model (float[N] x) => (float[N] a, float[N] b, float[2, {COUNT}] c) {{
      a = RandomNormalLike (x)
      b = RandomNormalLike (x)
      c = Loop (two, "") <body = body (int64 i, bool go) => (bool again, float[{COUNT}] noise) {{
        again = Identity (go)
        noise = RandomNormal <shape = [{COUNT}]> () }}> }}"""
    a, b, c = run_model(save(parse(text, two=np.int64(2)), tmp_path), {"x": ZEROS}, fallback=True).values()
    np.testing.assert_allclose(np.corrcoef([a, b, *c]), np.eye(4), atol=TOLERANCE)
