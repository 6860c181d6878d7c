"""flags.txt lists each flag with the commands that take it. A line goes only with an upgrade step in CHANGELOG.md."""

import re
from pathlib import Path

from support.programs import ROOT, execute


def current_flags():
    subcommands = re.findall(r"^  (\w+) ", execute("ingot", "--help").stdout, re.MULTILINE)
    applications = [f"ingot-{main.parent.name}" for main in ROOT.glob("examples/*/main.cc")] + ["ingot-serve"]
    commands = {name: ["ingot", name] for name in subcommands} | {name: [name] for name in ["ingot", *applications]}
    return {
        (flag, name)
        for name, command in commands.items()
        for names in re.findall(r"^  (-[-\w,]+)", execute(*command, "--help").stdout, re.MULTILINE)
        for flag in names.split(",")
    }


def test_the_list_of_flags_is_true():
    lines = [line.split() for line in Path(__file__).with_name("flags.txt").read_text().splitlines()]
    promised, current = {(flag, command) for flag, *commands in lines for command in commands}, current_flags()
    assert promised - current == set(), "these were promised"
    assert current - promised == set(), "add these to flags.txt"


def test_every_flag_is_in_the_manual():
    manual = " ".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert {flag for flag, _ in current_flags()} - set(re.findall(r"--?\w[-\w]*", manual)) <= {"-h"}
