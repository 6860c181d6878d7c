import pytest

import ingot

torch = pytest.importorskip("torch")
has_gpu = torch.cuda.is_available() and any(info.device.startswith("cuda") for info in ingot.devices())
needs_gpu = pytest.mark.skipif(not has_gpu, reason="needs a GPU")


def test_cpu_tensors_pass_by_dlpack(affine):
    model = ingot.Context(affine)
    x, y = torch.rand(4, 3).T, torch.empty(3, 4)
    assert model.run({"x": x}, out={"y": y})["y"] is y
    torch.testing.assert_close(y, 2 * x + 1)
    assert (model.run({"x": x.contiguous().requires_grad_()})["y"] == y.numpy()).all()


def test_calibration_takes_a_data_loader(make_classifier):
    graph = make_classifier()
    assert ingot.calibrate(graph, torch.utils.data.DataLoader(torch.rand(8, 3, 16, 16), batch_size=4)).matches(graph)


@needs_gpu
def test_cuda_tensors_go_in_and_out(affine):
    model = ingot.Context(affine, "cuda", allow_fallback=False)
    storage = torch.rand(41, device="cuda")
    for x in [storage[:40].view(10, 4), storage[1:].view(10, 4), storage[:40].view(4, 10).T]:
        torch.testing.assert_close(model.run({"x": x})["y"], 2 * x + 1)
    with pytest.raises(ingot.Error, match="is on cuda:0, but is needed on cpu"):
        ingot.Context(affine).run({"x": x})


@needs_gpu
def test_outputs_whose_size_depends_on_the_data_are_cuda_tensors():
    graph = ingot.Graph()
    graph.output("found", graph.add("NonZero", [graph.input("x", [6, 7])])[0])
    model = ingot.Context(ingot.Engine(graph), "cuda", allow_fallback=False)
    for least in [0.3, 2, 0.8]:
        x = (torch.rand(6, 7, device="cuda") - least).relu()
        torch.testing.assert_close(model.run({"x": x})["found"], x.nonzero().T)


@needs_gpu
@pytest.mark.parametrize("method", ["run", "enqueue"])
def test_cuda_tensors_are_not_copied_to_the_host(make_classifier, method):
    engine = ingot.Engine(make_classifier())
    run = getattr(ingot.Context(engine, "cuda", allow_fallback=False), method)
    x = torch.rand(64, 3, 16, 16, device="cuda")
    run({"x": x})
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        y = run({"x": x})["y"]
        torch.cuda.synchronize()
    on_gpu = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert on_gpu
    assert not [name for name in on_gpu if "HtoD" in name or "DtoH" in name]
    want = ingot.Context(engine).run({"x": x.cpu()})["y"]
    torch.testing.assert_close(y.cpu(), torch.from_numpy(want), rtol=1e-4, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize("how", ["run", "default stream", "current stream", "given stream"])
def test_runs_keep_their_place_in_a_stream(affine, how):
    model = ingot.Context(affine, "cuda", allow_fallback=False)
    stream = torch.cuda.default_stream() if how == "default stream" else torch.cuda.Stream()
    x = torch.zeros(8, 4, device="cuda")
    model.run({"x": x})
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        x.fill_(5)
        if how != "given stream":
            y = (model.run if how == "run" else model.enqueue)({"x": x})["y"]
    if how == "given stream":
        y = model.enqueue({"x": x}, stream=stream)["y"]
    with torch.cuda.stream(stream):
        assert (y == 11).all()
    model.synchronize()


@needs_gpu
def test_cupy_arrays_need_their_outputs_given(affine):
    cupy = pytest.importorskip("cupy")
    model = ingot.Context(affine, "cuda", allow_fallback=False)
    x, y = cupy.ones((2, 4), "float32"), cupy.empty((2, 4), "float32")
    with pytest.raises(ingot.Error, match="'y' must be given"):
        model.run({"x": x})
    assert (model.run({"x": x}, out={"y": y})["y"] == 3).all()
