"""Which shards belong together, and Parquet files whose schemas or metadata are amiss."""

import datasets
import pyarrow as pa
import pytest
from pyarrow.parquet import ParquetFile, write_to_dataset

from fastood.converters import parquet
from tests.converters.support import PNGS, classes_of, put, put_parquet


@pytest.fixture
def shards(tmp_path):
    """Write shards of one row, whose class is the shard's position among the names."""

    def write(names):
        for at, name in enumerate(names.split()):
            put_parquet(tmp_path / "in" / f"{name}.parquet", label=[at])
        return "parquet", tmp_path / "in"

    return write


@pytest.mark.parametrize(
    ("names", "split", "taken"),
    [
        ("ood_test/0000 test/0000 train/0000", "test", "1"),
        ("ood_test-0 test-0", "ood_test", "0"),
        ("ood_test-00000-of-00001 test-00000-of-00001", "test", "1"),
        ("imagenet1k-train-0000 imagenet1k-train-0001 imagenet1k-validation-00", "train", "01"),
        ("train-0-000 train-1-000 test-0-000", "train", "01"),
        ("train/0000 unlabeled/0000 extra/0000", "unlabeled", "1"),
        ("train-000 extra-000 more-000", "extra", "1"),
        ("train/a/0000 train/b/0001 test/0000", "train", "01"),
        ("a/0 b/0", "all", "01"),
    ],
)
def test_split_takes_just_its_shards(converted, shards, names, split, taken):
    assert classes_of(converted(*shards(names), "--split", split)) == list(taken)


@pytest.mark.parametrize("names", ["a b", "n01440764 n01443537", "2019 2024", "part-0005 part-0006"])
def test_shards_of_one_set_are_joined(converted, shards, names):
    assert classes_of(converted(*shards(names))) == ["0", "1"]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("160px/train/0000 full/train/0000", "--split train", "'160px/train', 'full/train'"),
        ("160px/train-0 320px/train-0", "", "'160px', '320px'"),
        ("160px/0000 full/0000", "", "'160px', 'full'"),
        ("id-000 ood-000", "", "'id', 'ood'"),
        ("ood_test/0000 train/0000", "--split test", "no split 'test'"),
        ("ood_test/0000", "--split test", "no split 'test'"),
        ("train-00000-of-00003 train-00001-of-00003", "", "2 of the 3 shards"),
        ("train-000000 train-000002", "", "lacks shard 1"),
        ("train-00000-of-00001 train-00000-of-00002 train-00001-of-00002", "", "two versions"),
    ],
)
def test_pooled_or_incomplete_sets_are_refused(refusal, shards, names, options, message):
    assert message in refusal(*shards(names), *options.split())


def test_a_single_shard_is_not_taken_for_another_split(refusal, tmp_path):
    file = put_parquet(tmp_path / "train-00000-of-00002.parquet", label=[0])
    assert "no split 'test'" in refusal("parquet", file, "--split", "test")


def test_a_splits_own_folder_may_be_named(converted, shards):
    kind, folder = shards("train/0000 test/0000")
    assert classes_of(converted(kind, folder / "test", "--split", "test")) == ["1"]


def test_a_linked_folder_of_shards_counts(refusal, shards, tmp_path):
    kind, folder = shards("train/0000")
    put_parquet(tmp_path / "elsewhere/0000.parquet", label=[0])
    (folder / "test").symlink_to(tmp_path / "elsewhere")
    assert "'test', 'train'" in refusal(kind, folder)


def test_a_shard_without_labels_keeps_those_of_the_others(converted, tmp_path):
    put_parquet(tmp_path / "0.parquet", count=2)
    put_parquet(tmp_path / "1.parquet", label=list("ab"))
    assert classes_of(converted("parquet", tmp_path)) == [None, None, "a", "b"]


def test_ids_and_captions_are_no_labels(converted, tmp_path):
    file = put_parquet(tmp_path / "a.parquet", number=[1, 2], text=["A cat.", "A dog."], width=[12, 12])
    assert classes_of(converted("parquet", file)) == [None, None]


def test_folders_of_a_partitioned_set_are_columns(converted, tmp_path):
    table = pa.table(
        {"image": PNGS[:3], "label": ["bus", "train", "bus"], "split": ["test", "test", "train"]}
    )
    write_to_dataset(table, tmp_path / "in", ["split", "label"])
    assert classes_of(converted("parquet", tmp_path / "in", "--split", "test")) == ["bus", "train"]


def write_with_datasets(path, feature, labels):
    features = datasets.Features({"image": datasets.Image(), "kind": feature})
    datasets.Dataset.from_dict({"image": PNGS[: len(labels)], "kind": labels}, features).to_parquet(path)
    return path


def test_declared_classes_may_differ_only_in_case(converted, tmp_path):
    file = write_with_datasets(
        tmp_path / "a.parquet", datasets.ClassLabel(names=["Cardigan", "cardigan"]), [0, 1]
    )
    assert classes_of(converted("parquet", file)) == ["Cardigan", "cardigan"]


def test_a_list_of_one_class_is_that_class(converted, tmp_path):
    feature = datasets.Sequence(datasets.ClassLabel(names=["cat", "dog"]))
    file = write_with_datasets(tmp_path / "a.parquet", feature, [[1], [], [0]])
    assert classes_of(converted("parquet", file)) == ["dog", None, "cat"]


def test_a_shard_without_names_takes_those_of_the_others(converted, tmp_path):
    put_parquet(tmp_path / "0.parquet", label=[1])
    write_with_datasets(tmp_path / "1.parquet", datasets.ClassLabel(names=["cat", "dog"]), [1])
    assert classes_of(converted("parquet", tmp_path)) == ["dog", "dog"]


BAD_METADATA = [
    b"{cut",
    b"\xff",
    b"[]",
    b'{"info": 3}',
    b'{"info": {"features": [1]}}',
    b'{"info": {"features": {"label": {"names": 2}}}}',
]


@pytest.mark.parametrize("metadata", BAD_METADATA)
def test_bad_metadata_is_named(refusal, tmp_path, metadata):
    file = put_parquet(tmp_path / "a.parquet", metadata={"huggingface": metadata}, label=[0, 1])
    assert "a.parquet: its 'huggingface' metadata" in refusal("parquet", file)


def test_a_file_of_names_replaces_bad_metadata(converted, tmp_path):
    file = put_parquet(tmp_path / "a.parquet", metadata={"huggingface": "{cut"}, label=[1, 0])
    put(tmp_path / "classnames.txt", "cat\ndog\n")
    assert classes_of(converted("parquet", file)) == ["dog", "cat"]


def test_labels_in_words_need_no_metadata(converted, tmp_path):
    file = put_parquet(tmp_path / "a.parquet", metadata={"huggingface": "{cut"}, label=["dog", "cat"])
    assert classes_of(converted("parquet", file)) == ["dog", "cat"]


@pytest.mark.parametrize("error", [pa.ArrowMemoryError("malloc failed"), OSError("Out of memory: malloc")])
def test_a_lack_of_memory_is_not_called_damage(refusal, tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(ParquetFile, "iter_batches", fail)
    assert "Memory ran out" in refusal("parquet", put_parquet(tmp_path / "a.parquet", label=[0]))


def test_large_images_are_read_one_at_a_time(converted, tmp_path, monkeypatch):
    sizes = []
    iter_batches = ParquetFile.iter_batches

    def record(self, size, **options):
        sizes.append(size)
        return iter_batches(self, size, **options)

    monkeypatch.setattr(ParquetFile, "iter_batches", record)
    monkeypatch.setattr(parquet, "BATCH_BYTES", len(PNGS[0]))
    converted("parquet", put_parquet(tmp_path / "a.parquet", count=12))
    assert sizes == [1]
