"""`cost` against cycles that the ipu-stack project measured on a Graphcore C600.

docs/costs.md lists the measurements that the formulas miss by more.
"""

import pytest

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


def test_f32_vector_kernels_are_assumed_to_cost_double(tw):
    found = tw.json("cost", "add", "--dtype", "f32", "--columns", 1152)
    assert (found["cycles"], found["assumed"]) == (2 * 1368, True)


def test_refusals(tw):
    assert "--inner" in tw.refuses("cost", "gemm", "--columns", 16)
    assert "fp8" in tw.refuses("cost", "sum", "--dtype", "fp8", "--columns", 16, "--partials", 2)
    assert "0" in tw.refuses("cost", "add", "--columns", 0)
