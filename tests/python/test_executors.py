import asyncio
import concurrent.futures
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ingot

X = np.ones((1, 4), np.float32)


def test_jobs_are_standard_futures(affine):
    models = [executor.prepare(affine) for executor in ingot.Executor.partition(2)]
    jobs = {models[i % 2].submit({"x": X * i}): i for i in range(200)}
    for job in concurrent.futures.as_completed(jobs, timeout=60):
        assert_array_equal(job.result()["y"], 2 * X * jobs[job] + 1)

    async def awaited():
        return await asyncio.wrap_future(models[0].submit({"x": X}))

    assert_array_equal(asyncio.run(awaited())["y"], 3 * X)


def test_staged_jobs_read_their_arrays_in_place_and_in_order(affine):
    with ingot.Executor() as one, ingot.Executor() as other:
        model = one.prepare(affine)
        a, b, c = (np.zeros_like(X) for _ in range(3))
        second = model.submit({"x": b}, {"y": c}, staged=True)
        model.submit({"x": a}, {"y": b}, staged=True, before=second)
        third = other.prepare(affine).submit({"x": c}, wait_for=[second])
        a[:] = 1
        one.trigger()
        assert_array_equal(third.result(60)["y"], 15 * X)


def test_a_failure_is_the_jobs_own(lookup):
    with ingot.Executor() as executor:
        model = executor.prepare(lookup)
        bad = model.submit({"ids": np.array([10])})
        dependent = model.submit({"ids": np.array([1])}, wait_for=[bad])
        good = model.submit({"ids": np.array([1])})
    assert "out of range" in str(bad.exception())
    assert dependent.exception().code == "cancelled"
    assert good.result()["rows"].tolist() == [[2, 3]]


def test_a_job_ends_even_if_its_outputs_cannot_be_converted(affine, monkeypatch):
    def exhausted(_):
        raise MemoryError

    monkeypatch.setattr(ingot._core.Job, "outputs", exhausted)
    with ingot.Executor() as executor:
        assert isinstance(executor.prepare(affine).submit({"x": X}).exception(60), MemoryError)


def test_cancelling_a_full_queue_and_shutdown(affine):
    executor = ingot.Executor(queue_limit=2)
    model = executor.prepare(affine)
    first, second = (model.submit({"x": X}, staged=True) for _ in range(2))
    with pytest.raises(ingot.Error, match="queue is full"):
        model.submit({"x": X})
    assert first.cancel()
    executor.shutdown()
    assert concurrent.futures.wait([first, second], timeout=0).done == {first, second}
    assert first.cancelled()
    assert second.exception().code == "cancelled"
    assert not second.cancel()


@pytest.mark.parametrize(
    "ending",
    [
        "ingot.Executor().prepare(engine).submit(inputs).result()",
        "model = ingot.Executor().prepare(engine); [model.submit(inputs, staged=i % 2 == 0) for i in range(1000)]",
    ],
)
def test_the_interpreter_ends_cleanly(affine, tmp_path, ending):
    affine.save(tmp_path / "affine.ingot")
    script = (
        "import ingot, numpy; engine = ingot.Engine.load('affine.ingot'); inputs = {'x': numpy.ones((1, 4), 'f')}\n"
    )
    result = subprocess.run([sys.executable, "-c", script + ending], cwd=tmp_path, capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
