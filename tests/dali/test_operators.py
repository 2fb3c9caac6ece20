import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, difference, picture, replay
from nvidia.dali import fn, pipeline_def
from PIL import Image

import augpipe
from augpipe import Policy
from augpipe.policy import Step

UNEQUAL = [picture(n, 20 + 3 * n, 50 - 2 * n) for n in range(12)]


def run(images, operator, device="cpu", batch_size=None, **settings):
    batch_size = batch_size or len(images)
    batches = [images[start : start + batch_size] for start in range(0, len(images), batch_size)]

    @pipeline_def(batch_size=batch_size, num_threads=1, device_id=0 if device == "gpu" else None, **settings)
    def graph():
        batch = fn.external_source(batches, layout="HWC", cycle=True)
        return fn.flip(operator(batch.gpu() if device == "gpu" else batch), horizontal=0)  # needs the layout

    pipeline = graph()
    return [np.array(image) for _ in batches for image in pipeline.run()[0].as_cpu()]


def test_the_policy_operator_equals_pillow_on_unequal_sizes(device):
    policy = Policy(((Step("Equalize"), Step("Rotate", 1, 20)),))
    signs = set()
    for got, image in zip(run(UNEQUAL, lambda x: augpipe.augment(x, policy, seed=0), device), UNEQUAL, strict=True):
        signs.add(
            next(
                sign
                for sign in "+-"
                if not difference(got, replay(Image.fromarray(image), f"Equalize Rotate({sign}20)")).any()
            )
        )
    assert signs == {"+", "-"}


def test_draws_depend_on_the_seed_and_not_the_batch_size():
    def images(batch_size, own=None, **settings):
        return b"".join(
            x.tobytes()
            for x in run(
                UNEQUAL, lambda x: augpipe.augment(x, "randaugment", seed=own), batch_size=batch_size, **settings
            )
        )

    assert images(12, 1) == images(4, 1) != images(4, 2)
    assert images(12, seed=5) == images(6, seed=5) != images(6, seed=6)
    assert images(12) != images(12)


@pytest.mark.parametrize("equal", [True, False])
def test_the_pairing_operator_averages_with_another_image(device, equal):
    images = [picture(n, 20, 30) for n in range(12)] if equal else UNEQUAL
    for own, (got, image) in enumerate(zip(run(images, augpipe.sample_pairing, device), images)):
        resized = [
            np.asarray(Image.fromarray(other).resize(image.shape[1::-1], Image.Resampling.BILINEAR)) for other in images
        ]
        matches = [n for n, other in enumerate(resized) if np.abs(got - (image / 2 + other / 2)).max() <= 1]
        assert len(matches) == 1 and matches != [own]
    for got, image in zip(run(images, lambda x: augpipe.sample_pairing(x, enabled=lambda: False), device), images):
        assert np.array_equal(got, image)


def test_the_operator_works_beside_conditionals(caplog):
    def invert(batch):
        return augpipe.augment(batch, Policy(((Step("Invert"),),)))

    assert np.array_equal(run(UNEQUAL[:1] * 4, invert, enable_conditionals=True)[0], 255 - UNEQUAL[0])
    assert "AutoGraph" not in caplog.text


def test_other_kinds_of_image_are_refused():
    with pytest.raises(Exception, match="uint8 HWC RGB"):
        run([np.zeros((4, 4, 3), np.float32)], augpipe.augment)


def test_the_example_pipeline_runs(photos):
    done = subprocess.run(
        [sys.executable, ROOT / "pipelines/dali_operator.py", photos], capture_output=True, text=True, check=True
    )
    assert "[32, 3, 224, 224]" in done.stdout
