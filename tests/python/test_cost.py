"""`cost` against cycles that the ipu-stack project measured on a Graphcore C600.

docs/costs.md lists the measurements that the formulas miss by more.
"""

import json

import pytest

from models import Net

# kernel, dtype, rows, columns, other flags, measured cycles
MEASURED = [
    ("gemm", "fp8", 244, 64, "--inner 128", 18576),
    ("gemm", "f16", 81, 80, "--inner 80", 12402),
    ("gemm", "fp8", 57, 80, "--inner 128", 8124),
    ("gemm", "fp8", 146, 48, "--inner 96", 7122),
    ("gemm", "fp8", 82, 160, "--inner 192", 29508),
    ("gemm", "fp8", 122, 128, "--inner 160", 26232),
    ("gemm", "f16", 184, 48, "--inner 288", 48654),
    ("gemm", "f16", 8, 768, "--inner 80 --executable-weights", 54744),
    ("gemm", "f16", 365, 16, "--inner 80", 8488),
    ("gemm_transposed", "f16", 128, 64, "--inner 64", 19872),
    ("gemm_transposed", "f16", 48, 64, "--inner 240", 33102),
    ("gemm_transposed", "f16", 48, 64, "--inner 240 --executable-weights", 35022),
    ("add", "f16", 1, 1152, "", 1368),
    ("gelu", "f16", 1, 2, "", 462),
    ("gelu", "f16", 1, 14, "", 1182),
    ("gelu", "f16", 1, 18, "", 810),
    ("gelu", "f16", 1, 94, "", 1182),
    ("gelu", "f16", 1, 98, "", 942),
    ("gelu", "f16", 1, 1408, "", 7260),
    ("gelu", "f16", 1, 2152, "", 11388),
    ("gelu", "fp8", 1, 1152, "", 6498),
    ("bias_gelu", "f16", 1, 16, "", 540),
    ("bias_gelu", "f16", 3, 94, "", 3942),
    ("bias_gelu", "f16", 3, 2152, "", 25206),
    ("bias_gelu", "f16", 3, 2152, "--unaligned", 37950),
    ("bias_gelu", "fp8", 1, 2152, "", 13776),
    ("layernorm", "f16", 1, 144, "", 2196),
    ("layernorm", "f16", 3, 1152, "", 19938),
    ("add_layernorm", "f16", 1, 144, "", 2454),
    ("add_layernorm", "f16", 3, 1152, "", 24864),
    ("moments", "f16", 1, 144, "", 1464),
    ("moments", "f16", 3, 1152, "", 8676),
    ("apply_moments", "f16", 1, 144, "--partials 1", 1620),
    ("apply_moments", "f16", 3, 1152, "--partials 1", 12468),
    ("softmax", "f16", 1, 64, "", 1422),
    ("softmax", "f16", 7, 64, "", 2640),
    ("softmax", "f16", 8, 64, "", 3168),
    ("softmax", "f16", 1, 65, "", 1770),
    ("softmax", "f16", 8, 65, "", 3774),
    ("softmax", "f16", 8, 729, "", 22536),
    ("softmax_rows", "f16", 1, 768, "", 12258),
    ("softmax", "f16", 1, 729, "", 5190),
    ("merge_first", "f32", 8, 72, "", 2430),
    ("merge_later", "f32", 8, 72, "", 3378),
    ("merge_last", "f32", 8, 72, "", 3438),
    ("sum", "f16", 1, 8, "--partials 2", 360),
    ("sum", "f16", 1, 2208, "--partials 4", 4974),
    ("sum", "f16", 1, 576, "--partials 15", 3090),
    ("sum", "f16", 1, 2624, "--partials 6", 7218),
    ("cast", "fp8", 164, 384, "", 16458),
    ("cast", "fp8", 97, 512, "", 13134),
    ("cast_panels", "fp8", 164, 384, "", 24174),
    ("cast_panels", "fp8", 97, 512, "", 23334),
    ("cast_panels", "fp8", 184, 96, "--same-element", 8172),
    ("cast_panels", "fp8", 184, 96, "", 6762),
    ("cast_panels", "fp8", 38, 80, "", 3528),
    ("cast_panels", "fp8", 72, 128, "", 5220),
    ("cast_panels", "fp8", 1, 2152, "", 5496),
    ("pack", "f16", 128, 16, "", 4260),
    ("pack", "f16", 768, 16, "", 23190),
    ("zero", "f16", 1, 38 * 512, "", 5082),
    ("patch_supervisor", "f16", 1, 78, "", 2520),
    ("patch_workers", "f16", 1, 24, "", 450),
]


@pytest.mark.parametrize(("kernel", "dtype", "rows", "columns", "flags", "measured"), MEASURED)
def test_within_five_percent_of_hardware(tw, kernel, dtype, rows, columns, flags, measured):
    found = tw.json(
        "cost", kernel, "--dtype", dtype, "--rows", rows, "--columns", columns, *flags.split()
    )
    assert found["cycles"] == pytest.approx(measured, rel=0.05)


@pytest.mark.parametrize(
    ("kernel", "rows", "keys", "panels_in_turn", "measured"),
    [
        ("softmax_rows", 6, 729, 45, 15804),
        ("softmax_rows", 17, 729, 3 * 45, 47004),
        ("softmax_rows", 17, 768, 3 * 48, 45846),
        ("softmax_segmented", 7, 729, 4 * 16, 21954),
    ],
)
def test_the_earlier_softmax_took_two_more_groups_for_a_panel(
    tw, kernel, rows, keys, panels_in_turn, measured
):
    found = tw.json("cost", kernel, "--rows", rows, "--columns", keys)["cycles"]
    assert found + 2 * 6 * panels_in_turn == pytest.approx(measured, rel=0.05)


@pytest.mark.parametrize(
    ("flags", "assumed"),
    [
        ("pack --rows 128 --columns 16", False),
        ("pack --rows 48 --columns 16", True),
        ("pack --rows 128 --columns 32", True),
        ("cast --dtype fp8 --rows 97 --columns 512", False),
        ("cast --dtype fp8 --columns 576", True),
        ("cast_panels --dtype fp8 --rows 38 --columns 80", False),
        ("cast_panels --dtype fp8 --rows 16 --columns 72", True),
        ("zero --columns 19456", False),
        ("zero --columns 64", True),
        ("copy --columns 64", True),
        ("gemm --rows 81 --inner 80 --columns 80", False),
        ("gemm --rows 1 --inner 80 --columns 80", True),
        ("gemm --dtype f32 --rows 81 --inner 80 --columns 80", True),
        ("softmax --rows 8 --columns 729", False),
        ("softmax --rows 8 --columns 8000", True),
    ],
)
def test_a_cost_is_measured_only_near_a_measured_shape(tw, flags, assumed):
    assert tw.json("cost", *flags.split())["assumed"] == assumed


LAUNCH = 130

# Worked from the cycle estimators of Graphcore's PopLibs. The last number counts their calls that
# need a launch.
VENDOR = [
    ("conv --rows 56 --inner 16 --columns 16 --window 3", 5136, 0),
    ("gemm --rows 1 --inner 576 --columns 16", 9149, 0),
    ("gemm --dtype f32 --rows 60 --inner 8 --columns 16", 59 + 15 + 492 + 157 + 32 + 480, 0),
    ("add --dtype f32 --columns 1152", 185 + 6 * 3 * 96, 1),
    ("exp --columns 1152", 218 + 6 * 4 * 48, 1),
    ("exp --dtype f32 --columns 1152", 218 + 6 * 6 * 96, 1),
    ("erf --columns 48", 122 + 6 * 52 * 2, 1),
    # The second term rounds the float32 sums to float16.
    ("dots --rows 1 --inner 64 --columns 64", 2017 + 246 + 12 * 3, 1),
]


@pytest.mark.parametrize(("flags", "cycles", "launches"), VENDOR)
def test_unmeasured_kernels_cost_what_the_vendor_says(tw, flags, cycles, launches):
    found = tw.json("cost", *flags.split())
    assert (found["cycles"], found["basis"]) == (cycles + launches * LAUNCH, "vendor")


def test_a_machine_may_give_a_kernels_measured_cost(tw):
    entry = {"kernel": "exp", "dtype": "f32", "columns": 1152, "cycles": 5000}
    machine = {"format": "tilewright-machine", "version": 1, "kernels": [entry]}
    (tw.folder / "mine.json").write_text(json.dumps(machine))

    def cost(columns, *flags):
        found = tw.json("cost", "exp", "--dtype", "f32", "--columns", columns, *flags)
        return found["cycles"], found["basis"]

    mine = ["--machine", "mine.json"]
    assert cost(1152, *mine) == (5000, "measured")
    assert cost(2000, *mine)[0] == pytest.approx(5000 * cost(2000)[0] / cost(1152)[0], abs=1)
    assert cost(5000, *mine) == cost(5000)

    net = Net()
    model = [*tw.save(net.model(net.Exp(net.x(16, 1152))), net.inputs), "--tiles", 16]
    usual, found = tw.json("run", *model), tw.json("run", *model, *mine)
    assert found["cycles"] - usual["cycles"] == 5000 - cost(1152)[0]
    assert (usual["vendor_cycle_share"] > 0.5, found["vendor_cycle_share"]) == (True, 0)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kernel": "expo", "columns": 8, "cycles": 400}, "expo"),
        ({"kernel": "exp", "columns": 8}, "cycles"),
        ({"kernel": "exp", "columns": 8, "cycles": 1}, "not within a factor"),
        ({"kernel": "exp", "columns": 8, "cycles": 400, "inner": 2}, "no key 'inner'"),
        ({"kernel": "gemm", "columns": 16, "cycles": 400}, "inner"),
    ],
)
def test_a_bad_measured_cost_is_named(tw, entry, message):
    machine = {"format": "tilewright-machine", "version": 1, "kernels": [entry]}
    (tw.folder / "mine.json").write_text(json.dumps(machine))
    error = tw.refuses("cost", "exp", "--columns", 8, "--machine", "mine.json")
    assert message in error
    assert "entry 1 of kernels" in error


def test_refusals(tw):
    assert "--inner" in tw.refuses("cost", "gemm", "--columns", 16)
    assert "fp8" in tw.refuses("cost", "sum", "--dtype", "fp8", "--columns", 16, "--partials", 2)
    assert "0" in tw.refuses("cost", "add", "--columns", 0)
