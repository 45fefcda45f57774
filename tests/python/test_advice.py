"""Every command in a report or an error, pasted into a shell."""

import json
import os
import re
import subprocess

import numpy as np
import pytest

import tilewright
from command import BINARY
from models import Net
from pages import Page, number
from plans import write_plan

MODEL = "my model's $(file).onnx"
BATCH = "the 'n' axis"


def paste(tw, command, shell="sh"):
    environment = os.environ | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        [shell, "-c", f"{command} --json"], cwd=tw.folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, (command, done.stderr)
    return json.loads(done.stdout)


def save_layers(tw, rows, width=256, layers=3):
    net = Net()
    x = net.input("x", net.random(rows, width), [BATCH, width])
    for layer in range(layers):
        weight = net.random(width, width, scale=0.03)
        x = net.Add(x, net.Tanh(net.MatMul(x, weight, name=f"-dense {layer}")))
    tw.save(net.model(x), net.inputs)
    (tw.folder / "model.onnx").rename(tw.folder / MODEL)
    return [MODEL, "--inputs", "in"], net.inputs


def follow_all(tw, page, cycles):
    """Returns the ids of the advice, each piece of which must give the cycles that it states."""
    commands = {name: command for name, command in page.advice().items() if command}
    for name, command in commands.items():
        stated = re.search(r"takes ([\d,]+) modelled", page.text(f"[data-advice={name}] p"))[1]
        assert paste(tw, command)["cycles"] == number(stated), command
        assert number(stated) < cycles * (16 if name == "batch" else 1)
    return commands.keys()


@pytest.mark.parametrize(
    ("rows", "flags", "expected"),
    [
        (400, ["--tiles", 16, "--set", "barrier_cycles=300"], {"precision", "tiles"}),
        (2, ["--tiles", 200], {"batch"}),
        (
            10,
            ["--tiles", 48, "--plan", "plan.json", "--relocation", "patch", "--patcher", "workers"],
            {"relocation"},
        ),
        (40, ["--tiles", 48, "--plan", "plan.json"], {"search"}),
    ],
)
def test_advice_gives_the_cycles_that_it_states(tw, report, rows, flags, expected):
    arguments, _ = save_layers(tw, rows)
    write_plan(tw, {"-dense 0": {"grid": "2x5x4", "left": "direct"}})
    page, run = report(*arguments, *flags, "--effort", 0)
    before = (tw.folder / "report.html").read_bytes()
    assert expected <= follow_all(tw, page, run["cycles"])
    page.click("#operators tbody tr:has-text('-dense 0')")
    assert paste(tw, page.tab.text_content("#operator-details code"))["cycles"] == run["cycles"]
    assert (tw.folder / "report.html").read_bytes() == before


def test_no_advice_is_given_that_would_lose(tw, report):
    arguments, _ = save_layers(tw, rows=2, width=64)
    flags = ["--tiles", 64, "--set", "cast_speed=0.1"]
    page, run = report(*arguments, *flags, "--precision", "f16")
    assert tw.json("run", *arguments, *flags, "--precision", "fp8")["cycles"] > run["cycles"]
    assert "precision" not in page.advice()


def test_a_session_gives_commands_too(tw, browser):
    _, inputs = save_layers(tw, rows=8)
    session = tilewright.InferenceSession(tw.folder / MODEL, tiles=32, effort=0)
    session.run(None, inputs)
    session.report(tw.folder / "session.html")
    page = Page(browser, tw.folder / "session.html")
    assert "precision" in follow_all(
        tw, page, tw.json("run", MODEL, "--inputs", "in", "--tiles", 32, "--effort", 0)["cycles"]
    )
    page.tab.close()


def test_the_commands_of_a_cpu_report_run(tw, report):
    arguments, _ = save_layers(tw, rows=1, width=8, layers=20)
    page, _ = report(*arguments, "--target", "cpu", "--threads", 4)
    commands = list(filter(None, page.advice().values()))
    assert commands
    for command in commands:
        assert paste(tw, command)["target"] == "cpu"


@pytest.mark.parametrize(
    ("verb", "rows", "width", "flags"),
    [
        ("run", 4, 1024, []),
        ("explain", 4, 1024, ["--runners-up", 0, "--precision", "f16", "--set=tile_bytes=319488"]),
        ("compile", 8000, 256, ["-o", "m.twp"]),
    ],
)
def test_what_does_not_fit_is_told_what_does(tw, verb, rows, width, flags):
    arguments, _ = save_layers(tw, rows, width)
    said = tw.refuses(verb, *arguments, "--tiles", 16, "--effort", 0, *flags)
    notes = re.findall(r"note: .*", said)
    assert notes and len(notes) == len(set(notes))
    commands = re.findall(r"help: it fits on \d+ tiles in \w+: (.*)", said)
    assert len(commands) == 2
    for command in commands:
        assert paste(tw, command)["free_tile_bytes"] >= 0


def test_a_command_spells_out_control_characters_and_still_runs(tw):
    save_layers(tw, 4, 1024)
    name = "it's\\n\x1b[2J\n\x9bad.onnx"
    (tw.folder / MODEL).rename(tw.folder / name)
    said = tw.refuses("run", name, "--inputs", "in", "--tiles", 16, "--effort", 0)
    assert not set(said) & set("\x1b\x9b")
    command = re.search(r"help: it fits on \d+ tiles in \w+: (.*)", said)[1]
    assert paste(tw, command, "bash")["free_tile_bytes"] >= 0


def test_operators_are_called_what_they_are(tw, report):
    net = Net(opset=13)

    def norm(x, name):
        centred = net.Sub(x, net.ReduceMean(x, axes=[-1]))
        variance = net.ReduceMean(net.Pow(centred, 2.0), axes=[-1])
        scaled = net.Mul(net.Div(centred, net.Sqrt(net.Add(variance, 1e-5))), net.random(32))
        return net.Add(scaled, net.random(32), name=name)

    x = norm(net.x(8, 32), "embeddings/norm")
    for layer in range(4):
        scores = net.MatMul(net.linear(x, 32, 32), net.Transpose(x))
        x = net.MatMul(net.Softmax(net.Mul(scores, np.float32(0.1))), x, name=f"{layer}/mix")
        x = norm(x, f"{layer}/norm")
    page, _ = report(*tw.save(net.model(x), net.inputs), "--tiles", 16, "--no-advice")
    rows = {row["Operator"]: (row["Type"], row["Layers"]) for row in page.table("#operators")}
    assert rows["0/mix"] == ("Softmax", "4")
    assert rows["embeddings/norm, then 0/norm_out0 and its like"] == ("LayerNorm", "4")
    assert rows["3/norm"] == ("LayerNorm", "1")
