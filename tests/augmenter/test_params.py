import numpy as np
import pytest
from helpers import encoded, read_samples, write_tree
from hypothesis import given
from hypothesis import strategies as st

import augpipe
from augpipe import Policy, Step, UsageError
from augpipe.augmenter import Augmenter
from augpipe.kernels.devices import CPU
from augpipe.kernels.images import Images
from augpipe.policy import OPS
from augpipe.policy.op import Kind
from augpipe.policy.randomness import key

WARPS = [op for op in OPS.values() if op.kind == Kind.WARP]


@given(
    st.lists(st.tuples(st.sampled_from(WARPS), st.floats(0, 1)), max_size=3),
    st.sampled_from(["random", "center", "pad", "none"]),
    st.integers(0, 1000),
)
def test_a_views_matrix_says_where_each_source_pixel_went(steps, crop, seed):
    y, x = np.mgrid[:100, :120]
    source = np.dstack([2 * x + 1, 2 * y + 1, np.full_like(x, 255)]).astype(np.uint8)  # its own coordinates, doubled
    policy = Policy([[Step(op.name, 1, op.at_level(level)) for op, level in steps]])
    augmenter, images = Augmenter(policy, (110, 130), crop, flip=True), Images.dense(source[None])
    params = augmenter.make_params(key(seed), images.shapes)
    (view,) = augmenter.apply(CPU, images, params).each()
    rows, columns = np.nonzero(view[..., 2])
    seen = np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))], -1) @ np.linalg.inv(params.matrices()[0]).T
    assert np.abs(seen[:, :2] - view[rows, columns, :2] / 2).max(initial=0) < 0.8 * (1 + len(steps))


@pytest.mark.parametrize("fill", ["white", "#fff", "255,255,255", 255, "reflect"])
def test_a_job_can_keep_white_paper_white(tmp_path, fill):
    source = write_tree(
        tmp_path / "in", {f"{n}.png": encoded(np.full((16, 16, 3), 255, np.uint8), "PNG") for n in range(8)}
    )
    policy = Policy([[Step("Rotate", 1, 40), Step("ShearY", 1, 0.3), Step("TranslateX", 1, 0.3)]])
    augpipe.materialize(source, tmp_path / "out", policy=policy, crop="pad", copies=2, fill=fill)
    assert {sample["pixels"].min() for sample in read_samples(tmp_path / "out")} == {255}


def test_crop_scale_bounds_the_area_and_asks_for_the_random_crop(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.zeros((100, 60, 60), np.uint8))
    augpipe.materialize(tmp_path / "a.npz", tmp_path / "out", copies=2, crop_scale="0.35:0.6")
    areas = [sample["crop"][2] * sample["crop"][3] / 3600 for sample in read_samples(tmp_path / "out")]
    assert 0.33 < min(areas) < 0.38 and 0.57 < max(areas) < 0.62


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop_scale": "0.5:1", "crop": "center"}, "for the random crop"),
        ({"crop_scale": "1:0.5"}, "smaller share first"),
        ({"crop_scale": "8:100"}, "less than or equal to 1"),
        ({"fill": "mirror"}, "not a colour"),
        ({"fill": "300,0,0"}, "0 to 255"),
    ],
)
def test_a_bad_fill_or_crop_scale_is_refused(photos, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        augpipe.materialize(photos, tmp_path, **options)


@pytest.mark.parametrize(("shape", "stored"), [((512, 384), [512, 384]), ((480, 640), [224, 224])])
def test_images_keep_a_shared_size_only_if_models_train_at_it(tmp_path, shape, stored):
    np.savez(tmp_path / "a.npz", images=np.zeros((2, *shape), np.uint8))
    augpipe.materialize(tmp_path / "a.npz", tmp_path / "out", copies=1)
    assert list(read_samples(tmp_path / "out")[0]["pixels"].shape[:2]) == stored
