"""--version, and the examples that --help shows."""

import re
import shlex

from command import ROOT
from models import Net


def help_pages(tw, *command):
    page = tw.call(*command, "--help").stdout
    yield command, page
    _, _, listed = page.partition("Subcommands:\n")
    for name in re.findall(r"^  (\w+)", listed.partition("\n\n")[0], re.MULTILINE):
        yield from help_pages(tw, *command, name)


def test_version(tw):
    (version,) = re.findall(r"\d+\.\d+\.\d+", (ROOT / "cmake/Version.cmake").read_text())
    assert tw.call("--version").stdout == f"tilewright {version}\n"


def test_help_names_the_commands_of_the_python_package(tw):
    scripts = re.findall(
        r"^(tilewright-\w+) =", (ROOT / "pyproject.toml").read_text(), re.MULTILINE
    )
    page = tw.call("--help").stdout
    assert scripts and all(name in page for name in scripts)


def test_every_command_has_examples_that_run(tw, tmp_path):
    # In the built-in model's place, which would take a minute over all the examples.
    net = Net()
    x = net.input("x", net.random(1, 8, 32), ["batch", 8, 32])
    for layer in range(3):
        x = net.Tanh(net.MatMul(x, net.random(32, 32, scale=0.2), name=f"mlp{layer}"))
    tw.save(net.model(x))

    pages = dict(help_pages(tw))
    assert {("run",), ("exchange", "simulate")} < pages.keys()
    for command, page in pages.items():
        examples = [
            shlex.split(line)[1:] for line in page.split("Examples:")[1].strip().split("\n")
        ]
        assert any(tuple(words[: len(command)]) == command for words in examples), command
        tw.folder = tmp_path / "-".join(("help", *command))
        tw.folder.mkdir()
        for words in examples:
            if words[1:2] == ["builtin:vit-small"] and "--dim" not in words:
                words += ["--dim", "batch=1"]
            tw.call(*("../model.onnx" if word == "builtin:vit-small" else word for word in words))
