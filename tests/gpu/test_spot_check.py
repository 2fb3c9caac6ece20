import numpy as np
import pytest
from helpers import encoded, picture, write_tree

import augpipe
from augpipe.gpu.comparison import Comparison
from augpipe.kernels.cuda import CudaBackend
from augpipe.policy import Policy, Step

OPTIONS = {"size": 72, "copies": 2, "pairing": 0.5, "shards": 3, "device": "gpu", "threads": 2, "processes": 1}


@pytest.fixture
def second_looks(monkeypatch):
    """The times that a first comparison was not enough."""
    calls, real = [], Comparison.render
    monkeypatch.setattr(Comparison, "render", lambda *args: calls.append(args) or real(*args))
    return calls


@pytest.mark.gpu
@pytest.mark.parametrize(
    "stored_as",
    [{"format": "png"}, {"format": "jpg"}, {"encoder": "libjpeg"}, {"grey": True}, {"subsampling": "444"}],
    ids=str,
)
def test_a_sound_gpu_needs_no_second_look(photos, tmp_path, second_looks, stored_as):
    result = augpipe.materialize(photos, tmp_path / "out", policy="none", **stored_as, **OPTIONS)
    assert result.complete and result.stages["spot check"] > 0
    assert not second_looks


def test_ops_that_amplify_the_decoders_rounding_do_not_stop_a_job(standin, tmp_path, second_looks):
    faint = {f"a/{n}.jpg": encoded(picture(n, 80, 90) // 64 + 126, quality=95) for n in range(12)}
    policy = Policy(((Step("Equalize"), Step("Contrast", 1, 1.3), Step("Solarize", 1, 128), Step("Posterize", 1, 2)),))
    assert augpipe.materialize(write_tree(tmp_path / "in", faint), tmp_path / "out", policy=policy, **OPTIONS).complete
    assert len(second_looks) == 3


def wrong_decoder(machine, monkeypatch):
    machine.after_decoding = lambda image: np.copyto(image, image[..., ::-1].copy())


def skipped_ops(machine, monkeypatch):
    real = CudaBackend.apply
    monkeypatch.setattr(CudaBackend, "apply", lambda self, images, rows, *rest: real(self, images, rows * 0, *rest))


def wrong_files(machine, monkeypatch):
    def spoil(name, arguments):
        if name == "frame_scans" and not spoilt:  # once only, as a race or a flipped bit would
            spoilt.append(name)
            out, starts = arguments[-2:]
            out[starts[:-1] + 640] ^= 0x55

    machine.after_kernel, spoilt = spoil, []


@pytest.mark.parametrize(
    ("fault", "step"), [(wrong_decoder, "decoding"), (skipped_ops, "an op"), (wrong_files, "an encoded image")]
)
def test_wrong_pixels_stop_the_job_before_their_shard_is_published(standin, monkeypatch, photos, tmp_path, fault, step):
    fault(standin, monkeypatch)
    with pytest.raises(augpipe.AugpipeError, match=f"mid-job: {step} differs"):
        augpipe.materialize(photos, tmp_path / "out", policy=Policy(((Step("Invert"),),)), **OPTIONS | {"shards": 1})
    assert not list((tmp_path / "out").glob("**/*.tar"))


def test_every_task_is_checked(standin, monkeypatch, photos, tmp_path):
    monkeypatch.setattr(CudaBackend, "streams", 1)

    def fail_late(image):
        if standin.counts["hardware decodes"] > 45 + standin.pipelines[0].capacity:
            image[:] = 255 - image

    standin.after_decoding = fail_late
    with pytest.raises(augpipe.AugpipeError, match="mid-job"):
        augpipe.materialize(photos, tmp_path / "out", policy="none", **OPTIONS | {"pairing": 0, "copies": 1})
    assert len(list((tmp_path / "out").glob("*.tar"))) == 2
