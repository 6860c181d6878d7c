"""api.txt lists the package's names and arguments. A line goes only with an upgrade step in CHANGELOG.md.

`python tests/python/test_promises.py` prints the current list.
"""

import inspect
import pkgutil
import re
from pathlib import Path

import ingot

MADE_BY_INGOT = (ingot.Executable, ingot.Job)


def parameter_lists(function):
    """For each overload, its parameters in order. One that may be left out ends in '='."""
    if not hasattr(function, "__nb_signature__"):
        parameters = inspect.signature(function).parameters.values()
        texts = [str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))]
    else:
        texts = [overload[0] for overload in function.__nb_signature__]
    for text in texts:
        while (flat := re.sub(r"\[[^][]*\]", "", text)) != text:
            text = flat
        parts = text[text.index("(") + 1 : text.rindex(")")].split(", ")
        yield [re.match(r"[*/\w]*", part)[0] + "=" * ("=" in part) for part in parts if part not in ("", "self")]


def entries(name, thing):
    if inspect.isclass(thing):
        yield (name,)
        own = {
            key: value
            for base in thing.__mro__[::-1]
            if "ingot" in base.__module__
            for key, value in vars(base).items()
        }
        for key in own:
            if (key == "__init__" and thing not in MADE_BY_INGOT) or not key.startswith("_"):
                yield from entries(f"{name}.{key}", getattr(thing, key))
    elif inspect.ismodule(thing):
        for key in thing.__all__:
            yield from entries(f"{name}.{key}", getattr(thing, key))
    elif inspect.isfunction(thing) or inspect.ismethod(thing) or hasattr(thing, "__nb_signature__"):
        yield from ((name, *parameters) for parameters in parameter_lists(thing))
    elif not name.endswith("__init__"):  # That of a class with no constructor.
        yield (name,)


def test_the_list_of_names_and_arguments_is_true():
    promised = {tuple(line.split()) for line in Path(__file__).with_name("api.txt").read_text().splitlines()}
    current = set(entries("ingot", ingot))
    assert promised - current == set(), "these were promised; a line may only gain optional arguments at its end"
    assert current - promised == set(), "add these to api.txt"


def test_no_other_module_looks_public():
    assert [module.name for module in pkgutil.iter_modules(ingot.__path__) if module.name[0] != "_"] == [
        "onnxruntime",
        "ops",
        "torch",
    ]


if __name__ == "__main__":
    print(*sorted({" ".join(entry) for entry in entries("ingot", ingot)}), sep="\n")
