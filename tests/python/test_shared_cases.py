"""Small models, outside this repository, that show a kind of fault each."""

import numpy as np
import pytest

CASES = """
alibi_positions_f16 dropout_mask empty_batch empty_inner_axis empty_past float32_step_half_model
gather_beside_inf integer_through_double l2_normalise_f16 local_function log_of_softmax_f16
long_attention_f16 masked_nan_key mean_pool_empty_f16 nan_guard optional_input prescaled_query_f16
resize_nearest resize_one_nan resize_tf_centres rms_norm_f16 shared_dim_name unranked_input
unsorted_half_model weighted_mean_f16 optimised_file quantised_dynamic rotary squeeze_if
argmax_pooling log_buckets
""".split()  # noqa: SIM905


@pytest.mark.parametrize("target", ["cpu", "ipu21"])
@pytest.mark.parametrize("name", CASES)
def test_case(tw, shared, name, target):
    case = shared / "cases" / name
    flags = ["--precision", "f16"] if name.endswith("f16") and target == "ipu21" else []
    found, _ = tw.run(
        case / "model.onnx", "--inputs", case / "inputs", "--target", target, "--check", *flags
    )
    tolerance = 2e-2 if "f16" in name or "half" in name else 2e-4
    for path in (case / "expected").iterdir():
        wanted = np.load(path)
        exact = wanted.dtype.kind != "f"
        bound = 0 if exact else tolerance
        np.testing.assert_allclose(found[path.stem], wanted, bound, bound, strict=True)
