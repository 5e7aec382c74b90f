import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import sample

from stripjax import InputError
from stripjax.data.dataset import Dataset
from stripjax.data.dealing import deal
from stripjax.data.order import Order
from stripjax.data.splits import read_splits, write_splits


def dataset(label_lists, names=None):
    names = names or [f"{i:04}" for i in range(len(label_lists))]
    samples = [
        sample([(0, 0, 5, 5)] * len(labels), labels, name)
        for name, labels in zip(names, label_lists, strict=True)
    ]
    return Dataset(Path("data"), ("a", "b", "c", "d"), tuple(samples))


def split(data, seed=0, families=None):
    shares = {"train": 0.7, "val": 0.1, "test": 0.2}
    return deal(families or [[s] for s in data.samples], shares, seed)


def names(splits):
    return {key: [s.name for s in samples] for key, samples in splits.items()}


@pytest.mark.parametrize("seed", range(8))
def test_each_class_is_shared_out_and_no_image_is_lost(seed):
    rng = np.random.default_rng(seed)
    kinds = [(0,), (1, 1), (0, 2), ()]  # class 2 is rare, and never alone
    counts = dict(zip(kinds, rng.integers((100, 30, 10, 10), (300, 90, 20, 60)), strict=True))
    data = dataset([kind for kind, count in counts.items() for _ in range(count)])
    splits = split(data, seed)
    assert sorted(s.name for part in splits.values() for s in part) == [
        s.name for s in data.samples
    ]
    for key, share in (("train", 0.7), ("val", 0.1), ("test", 0.2)):
        found = Counter(tuple(s.labels) for s in splits[key])
        assert all(abs(found[kind] - share * count) < 1.5 for kind, count in counts.items())


def test_the_seed_decides_the_split():
    data = dataset([(0,)] * 50)
    assert names(split(data, 1)) == names(split(data, 1)) != names(split(data, 2))


@pytest.mark.parametrize("seed", range(8))
def test_groups_of_any_size_stay_whole_and_classes_stay_balanced(seed):
    rng, kinds, ends = np.random.default_rng(seed), [], [0]
    for size in rng.integers(1, 30, 120):
        kinds += [(k,) for k in rng.choice(4, size, p=rng.dirichlet([0.8, 0.4, 0.2, 0.1]))]
        ends.append(len(kinds))
    data = dataset(kinds)
    families = [list(data.samples[a:b]) for a, b in itertools.pairwise(ends)]
    splits = split(data, seed, families)
    home = {s: key for key, part in splits.items() for s in part}
    assert all(len({home[s] for s in family}) == 1 for family in families)
    for key, share in (("train", 0.7), ("val", 0.1), ("test", 0.2)):
        shares = data.count_boxes(splits[key]) / data.count_boxes(data.samples)
        np.testing.assert_allclose(shares, share, atol=0.08)
    assert names(split(data, seed + 1, families)) != names(splits)


@pytest.mark.parametrize("size", [1, 50])
def test_three_families_with_boxes_fill_three_splits(size):
    data = dataset([(0,)] * 3 * size + [()] * 20)
    families = [list(data.samples[i * size : (i + 1) * size]) for i in range(3)]
    splits = split(data, 0, families + [[s] for s in data.samples[3 * size :]])
    assert [data.count_boxes(part)[0] for part in splits.values()] == [size] * 3


def test_a_saved_split_reads_back(tmp_path):
    data = dataset([(0,)] * 20, [f"划 {i:02}.v2" for i in range(20)])
    write_splits(tmp_path, split(data))
    assert read_splits(tmp_path, data) == split(data)


def write_lists(folder, **lists):
    for key, text in ({"train": "a\nb", "val": "c", "test": "d"} | lists).items():
        if text is not None:
            (folder / f"{key}.txt").write_bytes(text.encode())
    return dataset([(0,)] * 4, list("abcd"))


@pytest.mark.parametrize(
    "text", ["\ufeffa\r\nb\r\n\r\n", " b.jpg \na.JPG", "./images/a.png\nC:\\set\\b.png", "a\nb\na"]
)
def test_ways_of_listing_images(tmp_path, text):
    data = write_lists(tmp_path, train=text)
    assert names(read_splits(tmp_path, data))["train"] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), ("\n", "empty"), ("z", "'z' is not"), ("c\na", "a is also in train")],
)
def test_unusable_lists(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"val.txt: .*{cause}"):
        read_splits(tmp_path, write_lists(tmp_path, val=text))


def test_batches_are_cut_from_consecutive_permutations():
    order = Order(seed=3, images=10, batch_size=4, ssie_copies=2)
    plans = [order.plan(step) for step in range(10)]
    laps = np.concatenate([plan.indices[:, 0] for plan in plans]).reshape(4, 10)
    assert (np.sort(laps) == np.arange(10)).all()
    assert len({tuple(lap) for lap in laps}) == 4
    assert len({tuple(key) for plan in plans for key in plan.key}) == 40
    assert set(np.ravel([plan.variants for plan in plans])) == {0, 1, 2}
    np.testing.assert_equal(order.plan(2), plans[2])
    assert not np.array_equal(Order(4, 10, 4, 2).plan(2).indices, plans[2].indices)
