"""tilewright-sweep on this machine."""

import csv
import json
import os
import random
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

from checkpoints import write_folder
from command import ROOT
from pages import Page
from sweeps import LISTS, finish, other_build, save, save_small, start, wait_for, wait_for_points


def test_points_are_what_compile_gives_and_a_sweep_resumes(tw, browser):
    model = save(tw)
    first = start(tw, *model, "-o", "out")
    wait_for_points(tw.folder / "out", 3, first)
    os.killpg(first.pid, signal.SIGINT)
    assert "resumes" in finish(first, status=130)
    found = finish(start(tw, *model, "-o", "out"))
    assert 3 <= found["reused"] < len(found["points"]) == 24
    assert "does not fit" in found["points"][0]["error"]
    for point in found["points"][3::7]:
        given = point["settings"]
        flags = [
            f"--{'' if k in ('tiles', 'precision') else 'set='}{k}={v}" for k, v in given.items()
        ]
        alone = tw.json("compile", *model, "--effort", 0, *flags, "-o", "m.twp")
        assert (alone["cycles"], alone["hypothetical"]) == (point["cycles"], point["hypothetical"])
    with (tw.folder / "out/sweep.csv").open(newline="") as file:
        cycles = [row["cycles"] for row in csv.DictReader(file)]
    assert cycles == [str(point.get("cycles", "")) for point in found["points"]]

    page = Page(browser, tw.folder / "out/index.html")
    assert page.tab.locator("svg").count() == 2 * len(LISTS)
    links = page.tab.locator("table a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert len(links) == sum(map(bool, cycles))
    assert all((tw.folder / "out" / link).exists() for link in links)
    page.tab.close()


def test_changed_files_are_compiled_again(tw):
    model = save(tw)

    def reused():
        return finish(start(tw, *model, "-o", "out", lists=["tiles=16"]))["reused"]

    assert (reused(), reused()) == (0, 1)
    np.save(tw.folder / "in/x.npy", np.ones((8, 512), np.float32))
    assert reused() == 0
    with (tw.folder / "weights.bin").open("r+b") as file:
        file.write(bytes(8))
    assert reused() == 0
    for path in tw.folder.glob("out/points/*.json"):
        path.write_text("{")
    assert (reused(), reused()) == (0, 1)


def test_a_decoders_step(tw):
    write_folder(tw.folder / "model")
    flags = ["model", "--tiles", "16"]
    lists = ["cache_tokens=32,400", "batch=1,4"]
    points = finish(start(tw, *flags, "-o", "out", lists=lists))["points"]
    step = ["--cache-tokens", 400, "--dim", "batch=4", "--effort", 0, "-o", "m.twp"]
    alone = tw.json("compile", *flags, *step)
    assert points[0]["cycles"] < points[-1]["cycles"] == alone["cycles"]
    for key in ("floor_cycles", "peak_share", "items_per_second"):
        assert points[-1][key] == alone[key]


def test_a_dimension_and_refusals(tw):
    save(tw)
    flags = ["model.onnx", "--tiles", "16", "--dim", "batch=3", "-o", "out"]
    small, large = finish(start(tw, *flags, lists=["batch=1,64"]))["points"]
    assert small["cycles"] < large["cycles"]
    for lists, reason in [
        (["rows=1"], "cannot vary 'rows'"),
        (["tiles=a"], "not a number"),
        (["tiles=16", "tiles=17"], "twice"),
        (["precision=f64"], "f64"),
        (["tile_bytes=800000"], "18-bit"),
    ]:
        assert reason in finish(start(tw, *flags, lists=lists), status=1)


def write_machine(tw, **keys):
    described = {"format": "tilewright-machine", "version": 1} | keys
    (tw.folder / "machine.json").write_text(json.dumps(described))


def contents_of(folder, points):
    """Whatever a reader of the sweep would open."""
    files = [path for path in folder.iterdir() if path.is_file()]
    files += [folder / point["report"] for point in points if "report" in point]
    return {path.name: path.read_bytes() for path in files}


@pytest.mark.parametrize("seed", range(2))
def test_a_used_folder_gives_what_a_fresh_one_gives(tw, seed):
    rng = random.Random(seed)
    sets = ["gemm_speed=0.1", "gemm_speed=4", "barrier_cycles=50"]
    lists = ["tiles=16,24", "batch=8", "precision=f16"]
    changes = [
        sets.reverse,
        lists.reverse,
        lambda: lists.pop(),
        lambda: write_machine(tw, copy_speed=rng.uniform(0.1, 0.5)),
        lambda: save_small(tw, columns=rng.randrange(65, 200)),
        lambda: None,
    ]
    rng.shuffle(changes)
    save_small(tw)
    write_machine(tw)
    reused = 0

    def sweep(name):
        flags = ["model.onnx", "--tiles=16", "--dim=batch=4", "--machine=machine.json", "-o", name]
        found = finish(start(tw, *flags, *(f"--set={each}" for each in sets), lists=lists))
        return found["reused"], (found["points"], contents_of(tw.folder / name, found["points"]))

    sweep("used")
    for step, change in enumerate(changes):
        change()
        count, found = sweep("used")
        assert found == sweep(f"fresh{step}")[1], f"seed {seed}, step {step}"
        reused += count
    assert reused > 0


def test_points_of_another_build_are_compiled_again(tw):
    flags = [*save_small(tw), "-o", "out"]
    (before,) = finish(start(tw, *flags, lists=["tiles=16"]))["points"]
    slower = other_build(tw, 'set -- "$@" --set barrier_cycles=9000')
    (after,) = finish(start(tw, *flags, lists=["tiles=16"], environment=slower))["points"]
    assert after["cycles"] > before["cycles"]


def test_a_point_of_version_1_opens_but_only_for_its_own_build(tw):
    """tests/data/sweep_point1.json is this sweep's point, as an earlier build stored it."""
    stored = ROOT / "tests/data/sweep_point1.json"
    flags = [*save_small(tw), "-o", "out"]
    (tw.folder / "out/points").mkdir(parents=True)
    earlier = shutil.copy(stored, tw.folder / "out/points/9ca7e407f0e90a3666117eae.json")
    found = finish(start(tw, *flags, lists=["tiles=16"]))
    assert (found["reused"], earlier.read_bytes()) == (0, stored.read_bytes())

    own = (tw.folder / "out" / found["points"][0]["report"]).with_suffix(".json")
    shutil.copy(stored, own)
    found = finish(start(tw, *flags, lists=["tiles=16"]))
    assert found["reused"] == 1
    assert json.loads(stored.read_text())["figures"].items() <= found["points"][0].items()
    for damage in ({"version": 2}, {"figures": {"cycles": 5}}, {"figures": {"error": 5}}):
        own.write_text(json.dumps(json.loads(stored.read_text()) | damage))
        assert finish(start(tw, *flags, lists=["tiles=16"]))["reused"] == 0


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        ("cp machine.json old; echo >> machine.json; cp -p old machine.json", "machine.json"),
        ("cp in/x.npy in/other.npy", "other.npy"),
        ("rm model.onnx", "model.onnx"),
        ('touch "$0"', "tilewright"),
    ],
)
def test_no_point_is_kept_once_a_file_changes(tw, edit, name):
    write_machine(tw)
    flags = [*save_small(tw), "--machine", "machine.json", "-o", "out"]
    editing = other_build(tw, f'case "$*" in *tiles=24*) {edit};; esac')
    said = finish(start(tw, *flags, lists=["tiles=16,24"], environment=editing), status=1)
    assert f"{name}' changed during the sweep" in said
    (kept,) = tw.folder.glob("out/points/*.json")
    assert json.loads(kept.read_text())["settings"] == {"tiles": 16}


def test_files_are_written_as_the_command_writes_them(tw):
    flags, out = [*save_small(tw), "-o", "out"], tw.folder / "out"
    out.mkdir()
    (out / "sweep.csv").symlink_to("../shared.csv")
    (out / "index.html").touch(0o600)
    (out / "cycles-1.svg").symlink_to("/dev/stdout")
    printed, said = start(tw, *flags, lists=["tiles=16"]).communicate(timeout=300)
    assert ElementTree.fromstring(printed).tag.endswith("svg")
    assert json.loads(said.splitlines()[-1])["reused"] == 0
    table = (tw.folder / "shared.csv").read_text()
    assert table.startswith("tiles,cycles") and (out / "sweep.csv").is_symlink()
    assert (out / "index.html").stat().st_mode & 0o777 == 0o600

    model = (tw.folder / "model.onnx").read_bytes()
    for target, reason in [
        ("../model.onnx", "would replace the input"),
        ("index.html", "two results"),
        ("/dev/full", "No space left"),
    ]:
        (out / "cycles-1.svg").unlink()
        (out / "cycles-1.svg").symlink_to(target)
        assert reason in finish(start(tw, *flags, lists=["tiles=24"]), status=1)
        assert (tw.folder / "model.onnx").read_bytes() == model
        assert (tw.folder / "shared.csv").read_text() == table


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_sweep_alone_stops_its_compiler(tw, number):
    (tw.folder / "scratch").mkdir()
    stuck = other_build(tw, "touch started; exec sleep 1000")
    stuck["TMPDIR"] = str(tw.folder / "scratch")
    sweep = start(tw, *save_small(tw), "-o", "out", lists=["tiles=16"], environment=stuck)
    wait_for((tw.folder / "started").exists, sweep)
    (compiler,) = psutil.Process(sweep.pid).children()
    sweep.send_signal(number)
    finish(sweep, status=128 + number)
    assert not compiler.is_running()
    assert list((tw.folder / "scratch").iterdir()) == []


def test_a_point_past_the_memory_limit_fails_and_is_not_kept(tw):
    save_small(tw)
    np.save(tw.folder / "in/x.npy", np.zeros((1 << 17, 64), np.float32))
    flags = ["model.onnx", "--inputs", "in", "-o", "out"]
    sweep = start(tw, *flags, lists=["tiles=16"], before=["prlimit", f"--rss={24 << 20}"])
    assert "of the limit of 24" in finish(sweep, status=1)
    assert list(tw.folder.glob("out/points/*")) == []


def test_names_stay_text(tw):
    name = "=<b>'\\\x1b[2J\n\r\x9b\uffff=é"
    shown = "=<b>'\\" + r"\x1b[2J\x0a\x0d\xc2\x9b\xef\xbf\xbf=é"
    model = os.fsdecode(b"m\x07\xff.onnx")
    save_small(tw, dimension=name)
    (tw.folder / "model.onnx").rename(tw.folder / model)

    def sweep(*flags, lists=(f"{name}=1,2",)):
        process = start(tw, model, "--tiles=16", *flags, lists=lists, as_json=False)
        printed, said = process.communicate(timeout=300)
        assert not set(printed + said) & set("\x07\x9b\uffff") and "\x1b[2J" not in printed + said
        return printed + said

    assert f"\n{shown}=2: " in sweep("-o", "out\x07")
    assert shown in sweep("-o", "other", lists=["rows=1"])
    assert shown in sweep("-o", "other", name)
    out = tw.folder / "out\x07"
    with (out / "sweep.csv").open(newline="") as file:
        assert next(csv.reader(file))[0] == f"'{shown}"
    assert shown in ElementTree.parse(out / "cycles-1.svg").getroot().itertext()
    page = (out / "index.html").read_text()
    assert all(line.isprintable() for line in page.split("\n")) and "<b>" not in page
    command = ElementTree.fromstring(page[page.index("<code>") : page.index("</code>") + 7]).text
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True).stdout
    assert {str(tw.folder / model), f"--dim={name}=1"} <= set(os.fsdecode(words).split("\0"))
