import re
import sys
from pathlib import Path

SYSTEM_LIBRARY = re.compile(r"lib(c|m|z|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-linux")


def test_it_is_small(wheel):
    assert wheel.stat().st_size < 15_000_000


def test_it_needs_no_library_beyond_the_systems_own(shell):
    import ingot

    package = Path(ingot.__file__).resolve().parent
    for binary in [package / "bin/ingot", *package.glob("_core*.so")]:
        for name, place in re.findall(r"(\S+) => (\S+)", shell(f"ldd '{binary}'")):
            assert SYSTEM_LIBRARY.match(name) or package in Path(place).resolve().parents, name


def test_its_command_classifies_a_picture(shell, checkout):
    demo = checkout / "demo"
    command = Path(sys.executable).with_name("ingot")
    assert "seven" in shell(
        f"{command} run {demo}/lenet.onnx --input {demo}/digits/7.png --labels {demo}/lenet.labels --top 1"
    )


def test_it_is_typed(shell, tmp_path):
    (tmp_path / "user.py").write_text(
        "import ingot\n"
        "graph = ingot.Graph()\n"
        "x = ingot.ops.relu(graph.input('x', [None, 4]) * 2)\n"
        "reveal_type(ingot.Engine(graph).inputs[0].name)\n"
        "reveal_type(x)\n"
        "ingot.load('model.onnx', threads='two')\n"
    )
    report = shell(f"! {sys.executable} -m mypy --strict user.py").replace("builtins.", "")
    assert 'user.py:4: note: Revealed type is "str"' in report
    assert 'user.py:5: note: Revealed type is "ingot._core.Value"' in report
    assert re.findall(r"(\S+): error", report) == ["user.py:6"]


def test_its_library_links_no_picture_library(shell):
    import ingot

    assert not re.search("png|jpeg|webp|tiff|gif", shell(f"ldd '{Path(ingot.__file__).parent}/lib/libingot.so.0'"))
