"""The product's commands and calls with device="gpu", beside the CPU."""

import json

import cupy
import numpy as np
import pytest
from helpers import cli, decoded, difference, encoded, fingerprint, picture, read_samples, write_tree
from nvidia.dali import Pipeline, fn

import augpipe
from augpipe.dali.decoder import Decoder
from augpipe.dali.operators import augment
from augpipe.gpu import choice
from augpipe.gpu.comparison import DECODER
from augpipe.gpu.spot_check import STORED
from augpipe.policy import Policy, Step

OPTIONS = {"size": 72, "copies": 3, "pairing": 0.67, "shards": 2, "policy": "randaugment", "processes": 1}


def both(source, folder, **options):
    """Each sample from the CPU, with the same from the GPU."""
    for device in "cpu", "gpu":
        assert augpipe.materialize(source, folder / device, device=device, **options).device == device
    pairs = list(zip(*(read_samples(folder / device) for device in ("cpu", "gpu")), strict=True))
    assert pairs and all(cpu["json"] == gpu["json"] for cpu, gpu in pairs)
    return [(cpu["pixels"], gpu["pixels"]) for cpu, gpu in pairs]


@pytest.mark.gpu
@pytest.mark.parametrize("encoder", ["libjpeg", "kernels"])
def test_a_job_writes_the_cpus_samples(photos, tmp_path, encoder):
    gaps = [difference(*pair).mean() for pair in both(photos, tmp_path, encoder=encoder, **OPTIONS)]
    assert np.mean(gaps) < 1.5 and max(gaps) < 8


@pytest.mark.gpu
def test_the_gpus_encoder_is_its_default(photos, tmp_path):
    for device, encoder in ("gpu", "kernels"), ("cpu", "libjpeg"):
        augpipe.materialize(photos, tmp_path / device, device=device, size=72, copies=1)
        assert json.loads((tmp_path / device / "manifest.json").read_text())["options"]["encoder"] == encoder


@pytest.mark.gpu
def test_the_batch_size_changes_no_byte(photos, tmp_path, monkeypatch):
    sizes, real = [], Decoder.decode

    def noting(self, files):
        sizes[-1].add(len(files) * self._on_gpu)
        return real(self, files)

    monkeypatch.setattr(Decoder, "decode", noting)
    for name, batch_size in ("usual", None), ("small", 7):  # without pairing, whose windows are whole batches
        sizes.append(set())
        augpipe.materialize(photos, tmp_path / name, device="gpu", batch_size=batch_size, **OPTIONS | {"pairing": 0})
    assert (max(sizes[0]), max(sizes[1])) == (30, 7)
    assert fingerprint(tmp_path / "small") == fingerprint(tmp_path / "usual")


@pytest.mark.gpu
@pytest.mark.parametrize("subsampling", ["4:2:0", "4:2:2", "4:4:4"])
def test_jpegs_that_were_cut_down_to_their_crops_decode_as_on_the_cpu(tmp_path, monkeypatch, subsampling):
    files = {f"a/{n}.jpg": encoded(picture(n, 150 + n, 203 - n), subsampling=subsampling) for n in range(16)}
    areas, real = [], Decoder.decode

    def noting(self, given):
        areas.extend(decoded(file.tobytes()).size // 3 for file in given if self._on_gpu)
        return real(self, given)

    monkeypatch.setattr(Decoder, "decode", noting)
    options = {"size": 64, "copies": 1, "policy": "none", "format": "png", "processes": 1}
    pairs = both(write_tree(tmp_path / "in", files), tmp_path, **options)
    assert np.median(areas) < 0.8 * 150 * 203
    assert all(DECODER.allows(*pair) for pair in pairs)


def test_frames_that_overflow_the_card_are_taken_in_pieces(standin, tmp_path):
    source = write_tree(tmp_path / "in", {f"a/{n}.jpg": encoded(picture(n % 2, 1080, 1920)) for n in range(8)})
    options = {"size": 72, "copies": 2, "crop": "none", "shards": 1, "device": "gpu", "processes": 1}
    augpipe.materialize(source, tmp_path / "roomy", **options)
    # The budget was measured on an empty card, and now something else has taken nearly all of it.
    standin.devices[0].capacity = standin.devices[0].used.total() + (20 << 20)
    standin.devices[0].cached.clear()
    result = augpipe.materialize(source, tmp_path / "tight", **options)
    assert standin.counts["dali out of memory"] and not result.rejects
    assert fingerprint(tmp_path / "tight") == fingerprint(tmp_path / "roomy")


def test_auto_runs_a_job_on_the_cpu_where_the_gpu_fails_its_check(standin, monkeypatch, photos, tmp_path, caplog):
    monkeypatch.setattr(choice, "_passed", set())
    standin.after_decoding = lambda image: image.fill(0)
    with pytest.raises(augpipe.AugpipeError, match="failed its check"):
        augpipe.materialize(photos, tmp_path / "out", device="gpu", **OPTIONS)
    with pytest.raises(augpipe.AugpipeError, match="failed its check"):
        next(iter(augpipe.stream(photos, device="gpu", size=32, policy="none")))
    assert augpipe.materialize(photos, tmp_path / "out", **OPTIONS).device == "cpu"
    assert "Using the CPU, not the GPU" in caplog.text


def test_a_rank_that_fell_back_cannot_join_the_gpus_output(standin, photos, tmp_path):
    augpipe.materialize(photos, tmp_path / "out", rank=0, world_size=2, **OPTIONS)
    written, standin.driver = fingerprint(tmp_path / "out"), 12040
    with pytest.raises(augpipe.AugpipeError, match="device"):
        augpipe.materialize(photos, tmp_path / "out", rank=1, world_size=2, **OPTIONS)
    assert fingerprint(tmp_path / "out") == written


def streamed(source, **options):
    """The images from the CPU and from the GPU, whose labels must be equal."""
    cpu, gpu = (list(augpipe.stream(source, device=device, batch_size=16, **options)) for device in ("cpu", "gpu"))
    assert all(isinstance(array, cupy.ndarray) for batch in gpu for array in batch)
    (images, labels), (on_gpu, gpus_labels) = (
        [np.concatenate(list(map(cupy.asnumpy, column))) for column in zip(*batches)] for batches in (cpu, gpu)
    )
    assert np.array_equal(labels, gpus_labels) and len(labels) == 60
    return images, on_gpu


@pytest.mark.gpu
def test_the_online_stream_gives_the_cpus_batches(photos):
    cpu, gpu = streamed(photos, size=48, policy="randaugment", flip=True)
    assert difference(cpu, gpu).mean() < 1


@pytest.mark.gpu
def test_the_stored_stream_gives_the_cpus_batches(photos, tmp_path):
    augpipe.materialize(photos, tmp_path / "out", device="cpu", size=72, copies=1)
    cpu, gpu = streamed(tmp_path / "out", size=48, crop="random", layout="NCHW", mean=[0.5], std=[0.25])
    assert gpu.dtype == np.float32 and np.abs(cpu - gpu).max() <= 4.01 / 255 / 0.25


@pytest.mark.gpu
def test_torch_dataset_gives_the_cpus_tensors(photos):
    torch = pytest.importorskip("torch")
    cpu, gpu = (list(augpipe.TorchDataset(photos, device=device, size=48, policy="none")) for device in ("cpu", "gpu"))
    for (images, labels), (on_gpu, gpus_labels) in zip(cpu, gpu, strict=True):
        assert torch.equal(labels, gpus_labels.cpu())
        assert difference(images.numpy(), on_gpu.cpu().numpy()).max() <= 4


def test_the_operator_works_on_the_gpu_that_dali_chose(standin, monkeypatch):
    """The stand-in has no GPU operators, so this calls the operator's function as DALI would."""
    standin.visible, functions = 2, []
    monkeypatch.setattr(fn, "python_function", lambda images, function, **_: functions.append(function))
    with Pipeline(batch_size=1, num_threads=1):  # with no device_id, the current GPU is taken when it is built
        augment(fn.external_source(name="images", device="gpu"), Policy(((Step("Invert"),),)))
    cupy.cuda.runtime.setDevice(1)
    (result,) = functions[0]([cupy.asarray(picture(0))])
    assert np.array_equal(result.get(), 255 - picture(0)) and standin.contexts == {1}


@pytest.mark.card("torch's CUDA")
def test_a_trainer_on_its_own_stream_may_drop_batches_that_it_has_yet_to_read(photos):
    torch = pytest.importorskip("torch")
    options = {"device": "gpu", "size": 48, "batch_size": 4, "policy": "none"}
    expected, sums = [int(images.sum()) for images, _ in augpipe.TorchDataset(photos, **options)], []
    with torch.cuda.stream(torch.cuda.Stream()):
        for images, _ in augpipe.TorchDataset(photos, **options):
            torch.cuda._sleep(50_000_000)  # so that the loader runs far ahead
            sums.append(images.sum())
        assert list(map(int, sums)) == expected


@pytest.mark.card("torch's CUDA")
def test_evaluate_learns_on_the_gpu(tmp_path):
    pytest.importorskip("torch")
    files = {f"{n % 2}/{n}.jpg": encoded(picture(n, 32, 32) // 2 + np.uint8(127 * (n % 2))) for n in range(128)}
    source = write_tree(tmp_path / "in", files)
    outcomes = augpipe.evaluate(source, source, ["randaugment"], device="gpu", epochs=10, batch_size=32, seeds=1)
    assert len(outcomes) == 2 and all(max(outcome.errors) < 20 for outcome in outcomes)


@pytest.mark.gpu
def test_photos_with_the_imagenet_policy_pairing_and_eight_copies(data, tmp_path):
    policy = data / "policies/fast-autoaugment-imagenet.json"
    options = {"policy": policy, "size": 224, "copies": 8, "pairing": 0.5, "encoder": "kernels"}
    pairs = both(data / "photos", tmp_path, **options)
    cli("verify", tmp_path / "gpu", "--decode")
    gaps, close = [difference(*pair).mean() for pair in pairs], [STORED.allows(*pair) for pair in pairs]
    assert len(pairs) == 8 * len(list(data.glob("photos/*/*")))
    assert np.mean(gaps) < 1.5 and np.mean(close) > 0.97
