"""`torch.compile` with Ingot's backend, and the files of `torch.export`, against PyTorch."""

import os

import pytest

import ingot

torch = pytest.importorskip("torch")
pytest.importorskip("ingot.torch")
nn, functional = torch.nn, torch.nn.functional
DEVICE = os.environ.get("INGOT_TEST_DEVICE", "cpu")
PICTURES, STEPS = (2, 4, 9, 8), (2, 5, 8)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True)

    def forward(self, x):
        padding = torch.arange(5, device=x.device).expand(2, 5) > x[:, 0, :1].abs() + 1
        y = self.layer(x, src_key_padding_mask=padding)
        return self.layer.self_attn(y, y, y, attn_mask=padding.new_ones(5, 5).triu(1)), self.layer.self_attn(
            y, y, y, need_weights=False
        )[0]


def assigned(x):
    y = x * 2
    y[:, 1:3] += 1
    early, (left, right) = y.transpose(0, 2), y.chunk(2, 2)
    y[0].relu_().mul_(3)
    y[1, :, ::3] = left[0, :, :3]
    y.view(10, 8)[2:, 5].neg_()
    return y, early + 1, (right * 2).unsqueeze_(1)


def in_blocks(x):
    with torch.autocast(x.device.type, enabled=False):
        a, b = torch.multiply(x, x), x.sin()
    return a + b


MODULES = {
    "convolutions": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 6, 3, 2, 1, groups=2, padding_mode="reflect"),
            nn.BatchNorm2d(6),
            nn.Hardswish(),
            nn.ConvTranspose2d(6, 2, 3, 2, 1, 1),
        ),
        PICTURES,
    ),
    "pools": (
        lambda: nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d((3, 2))),
        PICTURES,
    ),
    "norms": (
        lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.PReLU(4), nn.InstanceNorm2d(4), nn.RMSNorm(8), nn.GELU("tanh")),
        PICTURES,
    ),
    "resizing": (
        lambda: nn.Sequential(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.PixelShuffle(2), nn.Upsample((7, 9))),
        PICTURES,
    ),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), STEPS),
    "masked": (Masked, STEPS),
    "lstm": (lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True), STEPS),
    "gru": (lambda: nn.GRU(8, 4), STEPS),
    "indices": (
        lambda: Function(lambda x: (x.gather(2, x.topk(3).indices).cumsum(1), x[:, [0, -1]].argmax(2) // 3)),
        STEPS,
    ),
    "shapes": (
        lambda: Function(
            lambda x: torch.stack(x.roll(2, 1).flip(2).chunk(2, -1)).permute(1, 0, 3, 2).repeat(1, 2, 1, 1)
        ),
        STEPS,
    ),
    "masks": (
        lambda: Function(lambda x: torch.einsum("bij,bkj->bik", x, x).tril().masked_fill(x[..., :5] > 1, -2).var(1)),
        STEPS,
    ),
    "blocks": (lambda: Function(in_blocks), STEPS),
    "windows": (
        lambda: Function(lambda x: (x.unfold(2, 4, 2) * 2, functional.unfold(x, (3, 2), (1, 2), 1, (2, 1)))),
        PICTURES,
    ),
    "grids": (lambda: Function(lambda x: torch.stack(torch.meshgrid(x[0, 0], x[1, :, 0], indexing="xy"))), STEPS),
    "normed": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(5, 3, 2), dim=1), STEPS),
    "in place": (lambda: Function(assigned), STEPS),
}


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    ingot._torch.part.say_once.cache_clear()
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.no_grad():
        yield


def assert_close(got, want):
    leaves = torch.utils._pytree.tree_leaves
    torch.testing.assert_close(leaves(got), leaves(want), atol=2e-5, rtol=1e-4)


def random(*shape):
    return torch.randn(shape, device=DEVICE)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_compiles_whole_and_loads_from_a_file(name, tmp_path, capfd):
    make, shape = MODULES[name]
    module, x = make().eval(), random(*shape)
    # On a GPU, PyTorch approximates GELU and convolves in TF32.
    want = torch.utils._pytree.tree_map(lambda y: y.to(DEVICE), module(x.cpu()))
    assert_close(torch.compile(module.to(DEVICE), backend="ingot", fullgraph=True)(x), want)
    assert "PyTorch" not in capfd.readouterr().err
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "m.pt2")
    context = ingot.load(tmp_path / "m.pt2", device=DEVICE)
    outputs = context.run({context.inputs[0].name: x})
    assert_close([torch.as_tensor(outputs[port.name]) for port in context.outputs], want)


def test_a_file_with_a_block_that_has_no_gradients(tmp_path):
    module, x = (
        nn.Sequential(nn.Linear(8, 8), Function(torch.no_grad()(lambda x: x.cos() * 2)), nn.Tanh()),
        torch.randn(STEPS),
    )
    with torch.enable_grad():
        program = torch.export.export(module, (x,))
    assert "wrap_with_set_grad_enabled" in str(program)
    torch.export.save(program, tmp_path / "m.pt2")
    assert_close(torch.as_tensor(ingot.load(tmp_path / "m.pt2").run({"input": x})["output0"]), module(x))


def test_a_file_that_writes_through_what_may_be_a_copy(tmp_path):
    def write(x):
        y = x + 1
        y.reshape(-1)[0] = 5
        return y

    torch.export.save(torch.export.export(Function(write), (torch.randn(STEPS),)), tmp_path / "m.pt2")
    with pytest.raises(ingot.Error, match="run_decompositions"):
        ingot.load(tmp_path / "m.pt2")


def test_free_sizes_share_one_engine(monkeypatch):
    built, build = [], ingot._torch.part.Part._build
    monkeypatch.setattr(ingot._torch.part.Part, "_build", lambda *arguments: built.append(1) or build(*arguments))
    module = nn.Sequential(nn.Linear(8, 6), Function(lambda x: x.reshape(x.shape[0] * x.shape[1], 2, 3).sum(1)))
    compiled = torch.compile(module.to(DEVICE), backend="ingot", dynamic=True)
    for x in (random(2, 5, 8), random(7, 3, 8)):
        assert_close(compiled(x), module(x))
    assert len(built) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data.add_(1),
        lambda layer: setattr(layer.weight, "data", layer.weight.data + 1),
        lambda layer: setattr(layer, "bias", nn.Parameter(random(3))),
        lambda layer: layer.load_state_dict(nn.Linear(8, 3).state_dict()),
        lambda layer: layer.bias.detach().cpu().numpy().fill(7),
    ],
)
def test_changed_weights_are_seen(change):
    layer, x = nn.Linear(8, 3).to(DEVICE), random(*STEPS)
    compiled = torch.compile(nn.Sequential(layer), backend="ingot")
    for _ in range(3):
        assert_close(compiled(x), layer(x))
        change(layer)


def test_two_engines_of_one_weight_both_see_its_change():
    layer, x = nn.Linear(8, 3).to(DEVICE), random(*STEPS)
    plain, doubled = (torch.compile(call, backend="ingot") for call in (lambda x: layer(x), lambda x: 2 * layer(x)))
    for _ in range(2):
        assert_close([plain(x), doubled(x)], [layer(x), 2 * layer(x)])
        layer.weight.data.add_(1)


def test_gradients_stay_in_pytorch(capfd):
    module, x = nn.Sequential(nn.Linear(8, 3)).to(DEVICE), random(*STEPS)
    compiled = torch.compile(module, backend="ingot")
    compiled(x)
    with torch.enable_grad():
        compiled(x).sum().backward()
    assert_close(module[0].bias.grad, torch.full((3,), 10.0, device=DEVICE))
    assert capfd.readouterr().err.count("needs gradients") == 1


def test_what_ingot_lacks_stays_in_pytorch(capfd):
    module, x = nn.Sequential(nn.Linear(8, 3), Function(torch.lgamma), nn.Linear(3, 2)).to(DEVICE), random(*STEPS)
    assert_close(torch.compile(module, backend="ingot")(x), module(x))
    assert capfd.readouterr().err.count("stay in PyTorch: aten.lgamma") == 1


def test_changes_to_inputs_and_through_views_are_kept():
    x = torch.ones(2, 3, device=DEVICE)
    torch.compile(lambda x: x.add_(1) * 2, backend="ingot")(x)
    torch.compile(lambda x: (x.T, x + 1), backend="ingot")(x)[0].add_(1)
    assert x.tolist() == [[3] * 3] * 2
