"""`tilewright fill`, which compares the policies for filling a task's arguments."""


def test_every_policy_has_ready_and_gated_tasks(tw):
    report = tw.json("fill")
    assert set(report["policies"]) == {"split", "dispatcher", "worker"}
    for policy in report["policies"].values():
        ready, gated = policy["ready_receive_to_start"], policy["gated_receive_to_start"]
        assert ready["count"] + gated["count"] == report["tasks"] == 1024
        assert gated["count"] == policy["doorbell_to_start"]["count"] > 0
        assert 0 < ready["median_ns"] <= ready["p99_ns"]
    assert report["max_abs_error"] < 1e-5


def test_the_table_has_a_row_for_each_policy(tw):
    rows = [line.split() for line in tw.call("fill").stdout.splitlines()[-3:]]
    assert [(row[0], len(row)) for row in rows] == [
        ("split", 11),
        ("dispatcher", 11),
        ("worker", 11),
    ]
