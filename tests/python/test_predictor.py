"""The part of the Ray jobs that needs no Ray."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ingot
from ingot._ray.predictor import Predictor, Settings

PICTURES = np.random.default_rng(3).integers(0, 256, (7, 20, 24, 3), np.uint8)


@pytest.mark.parametrize("batch", [None, 1, 3])
def test_batches_give_what_single_runs_give(make_classifier, batch):
    alone = ingot.Context(ingot.Engine(make_classifier()))
    predictor = Predictor(ingot.Engine(make_classifier(batch)), Settings(batch_size=4, preprocessing={"scale": 0.01}))
    samples = [predictor.sample_from_picture(picture) for picture in PICTURES]
    for sample, result in zip(samples, predictor.predict(samples), strict=True):
        assert_allclose(result["outputs"]["y"], alone.run(sample)["y"], atol=1e-5)


@pytest.mark.parametrize("batch", [None, 3])
def test_no_sample_changes_anothers_answer(batch):
    graph = ingot.Graph()
    x = graph.input("x", [batch, 2])
    graph.output("y", x / graph.add("Reduce", [x], kind="max")[0])
    results = Predictor(ingot.Engine(graph), Settings()).predict([{"x": np.float32([[1, top]])} for top in (2, 4)])
    assert results == [{"outputs": {"y": [[0.5, 1]]}}, {"outputs": {"y": [[0.25, 1]]}}]


def test_options_adjust_what_the_engine_remembers(make_classifier):
    graph = make_classifier()
    ingot._core._remember(graph, [100], [0.5])
    predictor = Predictor(ingot.Engine(graph), Settings(preprocessing={"scale": 2}))
    assert (predictor.sample_from_picture(np.full((16, 16, 3), 103, np.uint8))["x"] == 6).all()


def test_independent_samples_share_a_run(affine, monkeypatch):
    sizes, run = [], ingot.Context.run
    monkeypatch.setattr(ingot.Context, "run", lambda self, inputs: sizes.append(len(inputs["x"])) or run(self, inputs))
    Predictor(affine, Settings(batch_size=4)).predict([{"x": np.ones((1, 4), np.float32)}] * 6)
    assert sizes == [4, 2]


def test_a_bad_sample_spoils_no_other(lookup):
    predictor = Predictor(lookup, Settings())
    results = predictor.predict([{"ids": np.int64(ids)} for ids in ([1], [99], [2, 0], [3])])
    assert "out of range" in str(results.pop(1))
    assert [result["outputs"]["rows"] for result in results] == [[[2, 3]], [[4, 5], [0, 1]], [[6, 7]]]


def test_top_classes_carry_labels_and_overflow_is_null(affine):
    sample = {"x": np.array([[0, 3e38, 1, -1]], np.float32)}
    best = Predictor(affine, Settings(top=2, labels=["a", "b"])).predict([sample])
    assert best == [{"top": [{"class": 1, "label": "b", "score": None}, {"class": 2, "score": 3}]}]
    assert Predictor(affine, Settings()).predict([sample]) == [{"outputs": {"y": [[1, None, 3, -1]]}}]
