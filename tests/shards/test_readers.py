"""Each outside reader, for real: the same labels and pixels as tarfile and Pillow find."""

import json

import numpy as np
import pytest
from helpers import ROOT, class_folders, picture, read_samples, write_tree

import augpipe


@pytest.fixture(scope="module", params=["jpg", "png", "writer"])
def out(request, tmp_path_factory):
    """40 captioned images in two plain copies, a paired one and a validation split."""
    root = tmp_path_factory.mktemp("readers")
    if request.param == "writer":
        with augpipe.ShardWriter(root / "out", format="jpg") as writer:
            for part, where in enumerate([{}, {"copy": 1}, {"copy": 2, "paired": True}, {"split": "validation"}]):
                images = [picture(40 * part + n, 32, 32) for n in range(40)]
                writer.write(images, np.arange(40) % 3, captions=[f"photo {n}" for n in range(40)], **where)
        return root / "out"
    source = class_folders(root / "in", 40)
    write_tree(
        source, {str(path.relative_to(source).with_suffix(".txt")): f"photo {path.stem}" for path in source.glob("*/*")}
    )
    options = {"copies": 3, "pairing": 0.34, "size": 32, "policy": "autoaugment-cifar10", "format": request.param}
    augpipe.materialize(source, root / "out", validation=source, allow_leaks=True, **options)
    return root / "out"


def paths(out, pattern="train-*.tar"):
    return sorted(map(str, out.glob(pattern)))


def assert_same(pairs, out, split="train"):
    expected = [(sample["pixels"], sample["label"]) for sample in read_samples(out, f"{split}-*.tar")]
    got, expected = (
        sorted((np.asarray(image).tobytes(), int(label)) for image, label in both) for both in (pairs, expected)
    )
    assert len(got) == len(expected) > 0 and got == expected


def test_webdataset(out):
    import webdataset

    assert_same(webdataset.WebDataset(paths(out), shardshuffle=False).decode("rgb8").to_tuple("jpg;png", "cls"), out)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_timm_with_several_workers(out, split):
    timm_data, torch = pytest.importorskip("timm.data"), pytest.importorskip("torch")
    dataset = timm_data.create_dataset("wds/", str(out), split, transform=np.array)
    assert_same(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2), out, split)


def test_hugging_face_datasets(out, tmp_path):
    splits = pytest.importorskip("datasets").load_dataset(str(out), cache_dir=str(tmp_path))
    assert list(splits) == ["train", "train_paired", "validation"]
    for split, rows in splits.items():
        assert_same([(row.get("jpg") or row["png"], row["cls"]) for row in rows], out, split)
    assert splits["train_paired"]["json"][:] == [json.loads(s["json"]) for s in read_samples(out, "train_paired-*.tar")]


def test_wids(out, tmp_path):
    dataset = pytest.importorskip("wids").ShardListDataset(
        str(out / "train.wids.json"), cache_dir=str(tmp_path), lru_size=20
    )
    assert_same(
        [
            (sample.get(".jpg") or sample[".png"], sample[".cls"])
            for sample in map(dataset.__getitem__, range(len(dataset)))
        ],
        out,
    )


def test_dali_with_the_index_files(out):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=80, num_threads=1, device_id=None)
    def graph():
        files, labels = fn.readers.webdataset(
            paths=paths(out),
            index_paths=paths(out, "train-*.idx"),
            ext=["jpg;png", "cls"],
            name="shards",
            missing_component_behavior="error",
        )
        return fn.decoders.image(files, jpeg_fancy_upsampling=True), labels

    pipeline = graph()
    images, labels = pipeline.run()
    assert pipeline.epoch_size("shards") == 80
    assert_same([(images.at(n), labels.at(n).tobytes()) for n in range(80)], out)


def test_ray_data(out, ray):
    data = pytest.importorskip("ray.data")
    from augpipe.cluster import connected

    with connected(None):
        rows = data.read_webdataset(paths(out)).take_all()
    assert_same([(row["jpg"] if "jpg" in row else row["png"], row["cls"]) for row in rows], out)


def test_open_clip(out):
    data, torch = pytest.importorskip("open_clip_train.data"), pytest.importorskip("torch")
    from open_clip.model_traits import CLIP_TRAITS
    from open_clip_train.params import parse_args

    args = parse_args(["--val-data", "::".join(paths(out)), "--batch-size", "8", "--workers", "1"])
    args.world_size = 1
    assert data.get_dataset_size(args.val_data) == (80, 16)
    numbers = data.get_wds_dataset(
        args,
        lambda image: torch.tensor(np.array(image)),
        False,
        model_traits=CLIP_TRAITS,
        tokenizer=lambda text, **_: torch.tensor([[int(text.split()[1])]]),
    )
    batches = [batch.values() if isinstance(batch, dict) else batch for batch in numbers.dataloader]
    assert_same([(image, text[0] % 3) for images, texts in batches for image, text in zip(images, texts)], out)


@pytest.mark.parametrize("target", ["labels", "number"])
def test_format_2_gives_its_labels_through_the_json(target, tmp_path):
    import webdataset

    stored = ROOT / "tests/shards/format-2" / target
    expected = [sample["label"] for sample in read_samples(stored, "train-*.tar")]
    samples = webdataset.WebDataset(paths(stored), shardshuffle=False).decode("rgb8").to_tuple("png", "json")
    assert [record["label"] for _, record in samples] == expected
    rows = pytest.importorskip("datasets").load_dataset(str(stored), cache_dir=str(tmp_path))["train"]
    assert [row["json"]["label"] for row in rows] == expected
