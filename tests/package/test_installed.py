"""The installed tree and the Debian package. The samples of docs/install.md build C and C++ programs against them."""

import re
from pathlib import Path

DEMO = '"$CHECKOUT"/demo'
CLASSIFY = f"run {DEMO}/lenet.onnx --input {DEMO}/digits/7.png --labels {DEMO}/lenet.labels --top 1"
# A class exports its private members too, but no program can call them.
PRIVATE_MEMBERS = "6detail|8Executor5queueE"


def exported(shell, library):
    """Mangled names, which is how a program that was linked earlier asks for them."""
    return set(shell(f"nm --dynamic --defined-only --format=just-symbols '{library}'").split())


def test_only_the_public_api_is_exported(shell, library, prefix):
    public_words = set(re.findall(r"\w+", "".join(path.read_text() for path in prefix.glob("include/ingot/*.h"))))
    for name in shell("c++filt " + " ".join(exported(shell, library))).splitlines():
        qualified = re.sub(r"^(typeinfo( name)?|vtable) for |(\[abi:|\().*", "", name)
        assert qualified.startswith(("ingot::", "ingot_")), name
        assert "detail" not in qualified, name
        assert set(re.findall(r"\w+", qualified)) <= public_words, name


def test_the_list_of_symbols_is_true(shell, library):
    promised = set(Path(__file__).with_name("symbols.txt").read_text().split())
    assert promised - exported(shell, library) == set(), "these were promised"
    added = {name for name in exported(shell, library) - promised if not re.search(PRIVATE_MEMBERS, name)}
    assert added == set(), "add these to symbols.txt"


def test_the_library_is_versioned(shell, library):
    assert "[libingot.so.0]" in shell(f"readelf --dynamic '{library}' | grep SONAME")


def test_headers_include_only_each_other_and_the_standard_library(prefix):
    for header in prefix.glob("include/ingot/*.h"):
        for name in re.findall(r"#include (.*)", header.read_text()):
            assert re.fullmatch(r'<(\w+|std\w+\.h)>|"ingot/\w+\.h"', name), header


def test_the_installed_programs_run(shell):
    assert "seven" in shell(f"ingot {CLASSIFY}")
    assert "lenet.onnx" in shell("ingot-multi --check")


def test_a_custom_operator_builds_against_it(shell):
    printed = shell('cmake -S "$CHECKOUT/examples/custom_op" -B . >&2 && cmake --build . >&2 && ./soft_shrink')
    assert printed.split() == ["7.5", "10", "10", "10.5", "14.5"]


def test_the_debian_package_runs_and_names_its_dependencies(shell):
    shell('cpack --config "$CHECKOUT/build/CPackConfig.cmake" -B . && dpkg --extract ingot_*.deb root')
    assert "libhwy" in shell("dpkg --field ingot_*.deb Depends")
    assert "seven" in shell(f"root/usr/bin/ingot {CLASSIFY}")


def test_a_missing_dependency_is_named(shell):
    message = shell('! cmake -S "$CHECKOUT" -B . -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON 2>&1')
    assert "apt-get install libhwy-dev" in " ".join(message.split())
