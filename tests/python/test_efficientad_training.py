"""A few steps of training, which show the way from pictures to an engine but not what it learns."""

import sys

import numpy as np
import pytest

import ingot
from ingot._efficientad import command

torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good").mkdir()
    for number in range(10):
        ingot.write_picture(f"good/{number}.png", np.random.default_rng(number).integers(0, 256, (30, 40, 3), np.uint8))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["", "good", "--device", "cpu", *arguments])
        return command()

    return run


def test_a_resumed_training_gives_the_same_engine_and_pytorchs_maps(train, tmp_path, monkeypatch):
    from ingot._efficientad import job, pictures

    create, export, models = timm.create_model, job.as_engine, []
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))
    monkeypatch.setattr(job, "as_engine", lambda model, threshold: models.append(model) or export(model, threshold))
    flags = ["--backbone", "resnet10t", "--distil-steps", "1", "--distil-batch-size", "1", "--others", "good"]
    for output, steps in [("whole.ingot", "2"), ("resumed.ingot", "1"), ("resumed.ingot", "2")]:
        assert train("-o", output, "--steps", steps, *flags) == 0
    assert (tmp_path / "whole.ingot").read_bytes() == (tmp_path / "resumed.ingot").read_bytes()

    context = ingot.load("whole.ingot")
    got = context.run({"data": ingot._core._stored_input(context.engine, ingot.read_picture("good/9.png"))})["prob"]
    want = models[0](pictures.normalized(pictures.Pictures(["good/9.png"], "cpu").draw())).detach().numpy()
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max())
    assert float(context.engine.metadata["threshold"]) == pytest.approx(want.max())
    assert train("-o", "whole.ingot", "--size", "m", *flags) == 1


def test_a_teacher_must_fit_and_is_not_replaced(train, tmp_path, capsys):
    torch.save(torch.nn.Conv2d(3, 8, 4).state_dict(), tmp_path / "teacher.pth")
    for output, cause in [("m.ingot", "not those of this --size"), ("teacher.pth", "must not be replaced")]:
        assert train("-o", output, "--teacher", "teacher.pth") == 1
        assert cause in capsys.readouterr().err
