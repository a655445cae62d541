import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from netlink.data.batches import ShuffledBatches, batch_bounds
from netlink.data.columns import ArrayColumn, SequenceColumn
from netlink.data.dataset import Dataset, split_rows
from netlink.data.memory import group_limits

seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0.05, 0.95), st.integers(0, 99))
@example([1, 2], 0.5, 0)
def test_a_split_of_sorted_classes_is_stratified_and_keeps_every_class(sizes, fraction, seed):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    kept, held = split_rows(len(classes), fraction, classes, seed)
    assert sorted([*kept, *held]) == list(range(len(classes)))
    assert len(held)
    if len(classes) > len(sizes):
        assert set(classes[kept]) == set(classes)
    if min(sizes) > 20:
        np.testing.assert_allclose(np.bincount(classes[held], minlength=len(sizes)), np.array(sizes) * fraction, atol=2)


@seeded
@given(st.lists(st.integers(1, 30), min_size=1, max_size=90), st.integers(1, 40), st.booleans(), st.booleans())
def test_a_round_has_each_example_once_with_its_own_target(lengths, size, even_tail, varying):
    rows = np.arange(len(lengths))
    inputs = SequenceColumn(np.repeat(rows + 1, lengths), lengths) if varying else ArrayColumn(rows[:, None] + 1)
    bounds = batch_bounds(len(rows), min(size, len(rows)), even_tail=even_tail)
    batches = ShuffledBatches(Dataset({"x": inputs, "y": ArrayColumn(rows)}), bounds, 1)
    feeds = list(batches.feeds(0, 0, 1, np.float32))
    feeds += batches.feeds(0, 1, len(bounds) - 1, np.float32) if len(bounds) > 2 else []
    assert [len(feed["y"]) for feed in feeds] == np.diff(bounds).tolist()
    assert sorted(np.concatenate([feed["y"] for feed in feeds])) == rows.tolist()
    for feed in feeds:
        counts = feed["x:lengths"] if varying else 1
        np.testing.assert_array_equal(feed["x"].sum(1), (feed["y"] + 1) * counts)


def test_memory_limits_of_control_groups(tmp_path):
    for name, text in {
        "job/step/memory.max": "max",
        "job/memory.max": "9",
        "memory/a/memory.limit_in_bytes": "7",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert group_limits(tmp_path, "0::/job/step\n") == [9]
    assert group_limits(tmp_path, "4:memory:/a\n") == [7]
