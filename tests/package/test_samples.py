"""Runs the samples of the README and the docs, each page in a scratch folder with links to the checkout's data.

A page's `sh` and `python` blocks run in order, and the Python ones share their variables. Its `cpp` fragments become
one program, which runs last. A block inside an HTML comment runs too. A comment on the line before a block may say:

    <!-- needs: cuda, data -->   skip it without all of: cuda, data, torch, ray (INGOT_TEST_RAY), slow (INGOT_TEST_SLOW)
    <!-- file: NAME -->          save it under that name for a later block to use
"""

import importlib.util
import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("INGOT_TEST_DATA", ROOT / "../shared")).resolve()
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- (needs|file): (.*?) -->\n)?^( *)```(\w*)\n((?:.*\n)*?) *```$", re.MULTILINE)
PROSE = {"text", "json", "mermaid", "diff"}
CPP_START = "#include <ingot/ingot.h>\n#include <cstdio>\n#include <iostream>\nusing namespace ingot;\n"


def is_available(need):
    import ingot

    return {
        "cuda": any(info.device.startswith("cuda") for info in ingot.devices()),
        "data": DATA.exists(),
        "torch": importlib.util.find_spec("torch") is not None,
        "ray": "INGOT_TEST_RAY" in os.environ,
        "slow": "INGOT_TEST_SLOW" in os.environ,
    }[need.strip()]


def as_program(fragments):
    """Each fragment sees those before it, and may reuse their names."""
    includes = [line for code in fragments for line in re.findall(r"#include .*\n", code)]
    body = "".join("{\n" + re.sub(r"#include .*\n", "", code) for code in fragments) + "}" * len(fragments)
    return f"{''.join(includes)}{CPP_START}int main() {body}\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples(page, shell, tmp_path, monkeypatch):
    folder = tmp_path / "page"
    (folder / "build").mkdir(parents=True)
    for name in ("demo", "examples", "bench", "scripts", "build/bin"):
        (folder / name).symlink_to(ROOT / name)
    (tmp_path / "shared").symlink_to(DATA)
    monkeypatch.chdir(folder)

    def run(script):
        shell(f'cd page; PATH="$PATH:{Path(sys.executable).parent}"; python() {{ {sys.executable} "$@"; }}\n{script}')

    def run_cpp(code):
        Path("sample.cc").write_text(code)
        run("c++ -std=c++20 sample.cc $(pkg-config --cflags --libs ingot) -o sample\n./sample")

    variables = {}
    fragments = []
    for directive, argument, indent, language, text in BLOCK.findall(page.read_text()):
        code = re.sub(f"(?m)^{indent}", "", text)
        if directive == "file":
            Path(argument).write_text(code)
        elif language in PROSE or (directive == "needs" and not all(map(is_available, argument.split(",")))):
            continue
        elif language == "sh":
            run(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), variables)
        elif language == "cpp" and "int main(" in code:
            run_cpp(code)
        elif language == "cpp":
            fragments.append(code)
        else:
            pytest.fail(f"a block of '{language}' cannot be run; mark it as text, or as a file:\n{code}")
    if fragments:
        run_cpp(as_program(fragments))
