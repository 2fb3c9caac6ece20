import numpy as np
import pytest
from helpers import class_folders, numbers_in, read_samples, write_tree
from loading.support import COUNT, on_host

import augpipe
from augpipe import AugpipeError, Loader, Schedule, UsageError
from augpipe.loading import online, reader


def paired_epochs(source, epochs, **options):
    loader = Loader(source, policy="none", epochs=epochs, details=True, **options)
    return "".join(".P"[all(next(loader.epoch(epoch))[2]["partner_names"])] for epoch in range(epochs))


def test_an_epoch_is_the_copy_that_would_be_stored(photos, tmp_path, device):
    options = {"policy": "randaugment", "size": 24, "flip": True, "device": device}
    augpipe.materialize(photos, tmp_path, copies=3, **options)
    batches = map(on_host, augpipe.stream(photos, 2, batch_size=16, **options))
    online = [(image.tobytes(), label) for batch in batches for image, label in zip(*batch)]
    assert sorted(online) == sorted((s["pixels"].tobytes(), s["label"]) for s in read_samples(tmp_path, "*-c02-*.tar"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pairing": True}, "..PPPPPPPP..PPPP...."),
        ({"pairing": 0.8}, "..PPPPPPPP..PPPP...."),
        ({"pairing": 0.5}, "..P.P.P.P.P.P.P....."),
        ({"pairing": 1}, "..PPPPPPPPPPPPPP...."),
        ({"pairing": False}, "...................."),
        ({"pairing": 0.75, "schedule": Schedule(warmup=0, finetune=2)}, "PPP.PPP.PPP.PPP.PP.."),
        ({"pairing": True, "schedule": Schedule(paired=1, plain=2)}, "..P..P..P..P..P....."),
    ],
)
def test_pairing_is_a_share_of_the_middle_epochs(source, options, expected):
    assert paired_epochs(source, 20, **options) == expected


def test_details_name_the_two_images_that_were_averaged(source):
    images, labels, details = next(augpipe.stream(source, 1, policy="none", pairing=True, epochs=5, details=True))
    own, partners = (
        np.array([int(name.rpartition("/")[2]) for name in details[key]]) for key in ("names", "partner_names")
    )
    assert sorted(own) == list(range(COUNT)) and (own != partners).all()
    assert np.abs(np.array(numbers_in(images)) - (own + partners) / 2).max() <= 0.5
    assert np.array_equal(labels, own % 5) and np.array_equal(details["partner_labels"], partners % 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patch": 0.5}, "patch applies only with pairing"),
        ({"stored_copy": 0}, "only for a stored dataset"),
        ({"pairing": 0.5, "schedule": Schedule(paired=3, plain=1)}, "contradicts"),
        ({"pairing": 0.01}, "rounds to no epoch"),
        ({"pairing": True}, "give epochs="),
    ],
)
def test_an_option_that_does_not_apply_is_an_error(source, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(source, policy="none", **options)


def test_a_source_with_a_manifest_of_its_own_is_still_a_source(tmp_path):
    assert Loader(write_tree(class_folders(tmp_path, 6), {"manifest.json": "{}"}), policy="none").samples == 6


def test_another_sample_takes_a_bad_ones_place(tmp_path, caplog):
    source = class_folders(tmp_path, 20)
    options = {"policy": "none", "size": 8, "shuffle": False, "details": True}
    sound = next(augpipe.stream(source, **options))
    for name in (bad := [sound[2]["names"][n] for n in (0, 7, 8)]):
        (source / name).write_bytes((source / name).read_bytes()[:900])
    images, labels, details = next(augpipe.stream(source, **options))
    assert [n for n, name in enumerate(details["names"]) if name != sound[2]["names"][n]] == [0, 7, 8]
    places = [sound[2]["names"].index(name) for name in details["names"]]
    assert np.array_equal(images, sound[0][places]) and np.array_equal(labels, sound[1][places])
    assert all(name in caplog.text for name in bad)
    with pytest.raises(AugpipeError, match="more than the 2 allowed"):
        next(augpipe.stream(source, max_rejects=2, **options))


@pytest.mark.parametrize("epoch", [0, 1])
def test_cutting_a_batch_into_parts_changes_no_pixel(photos, monkeypatch, epoch):
    def batch():
        return next(augpipe.stream(photos, epoch, policy="default", size=300, pairing=True, epochs=3, threads=3))

    monkeypatch.setitem(reader._PART_BYTES, "cpu", 1 << 30)
    whole = batch()
    monkeypatch.setattr(online, "_FILE_BYTES_A_PART", 10_000)
    assert all(map(np.array_equal, batch(), whole))


def test_the_files_being_read_are_bounded_whatever_the_batch_size_and_threads(photos, monkeypatch):
    reading, peaks, render = {}, [], online.Renderer.render

    def watched(self, samples, *args):
        reading[id(samples)] = int(self.index.images["size"][samples].sum())
        peaks.append(sum(list(reading.values())))
        try:
            return render(self, samples, *args)
        finally:
            del reading[id(samples)]

    monkeypatch.setattr(online.Renderer, "render", watched)
    monkeypatch.setattr(online, "_FILE_BYTES_A_PART", 10_000)
    monkeypatch.setattr(online, "_FILE_BYTES_IN_FLIGHT", 25_000)
    assert sum(file.stat().st_size for file in photos.glob("*/*")) > 100_000
    assert len(next(augpipe.stream(photos, policy="default", size=32, threads=16))[1]) == 60
    assert max(peaks) < 40_000  # parts have about, not at most, their share
