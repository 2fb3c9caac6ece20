import cupy
import numpy as np
import pytest

from augpipe import AugpipeError
from augpipe.gpu import choice, choose_backend
from augpipe.gpu.startup_check import check_device
from augpipe.kernels.cuda import CudaBackend
from augpipe.kernels.devices import GpuError, backend_for
from augpipe.kernels.dispatch import CODE, CODES
from augpipe.kernels.images import Images


@pytest.fixture
def unchecked(standin, monkeypatch):
    monkeypatch.setattr(choice, "_passed", set())
    return standin


def spoil_result(monkeypatch, method, spoil):
    """Has `spoil` change the pixels that one of the backend's methods makes."""
    real = getattr(CudaBackend, method)

    def faulty(self, *args, **kwargs):
        result = real(self, *args, **kwargs)
        target = result.data if isinstance(result, Images) else result.ravel()
        target[:] = spoil(self.to_host(target))
        return result

    monkeypatch.setattr(CudaBackend, method, faulty)


@pytest.mark.gpu
def test_a_sound_gpu_passes():
    assert check_device(backend_for("gpu")).startswith("nvJPEG")


def test_a_decoder_three_levels_off_here_and_there_passes(standin):
    def roughen(image):
        image[::2, ::3] = np.clip(image[::2, ::3].astype(int) + 2, 0, 255)

    standin.jpeg_decoder, standin.after_decoding = "cuda", roughen
    assert check_device(backend_for("gpu")) == "nvJPEG, on CUDA cores"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda image: np.copyto(image, image[..., ::-1].copy()),
        lambda image: np.copyto(image[:, 1:, 2], image[:, :-1, 2].copy()),
        lambda image: image[-16:].fill(128),
    ],
    ids=["red and blue swapped", "a channel one pixel off", "the last blocks grey"],
)
def test_a_wrong_decoder_fails(standin, spoil):
    standin.after_decoding = spoil
    with pytest.raises(GpuError, match="decoding differs"):
        check_device(backend_for("gpu"))


@pytest.mark.parametrize(
    ("method", "step"), [("crop", "cropping"), ("apply", "an op"), ("mix", "pairing"), ("to_grey", "turning grey")]
)
def test_one_value_wrong_in_any_step_fails(standin, monkeypatch, method, step):
    spoil_result(monkeypatch, method, lambda values: values ^ (np.arange(len(values)) == 1000) * np.uint8(4))
    with pytest.raises(GpuError, match=f"{step} differs from the CPU's by up to [345] levels"):
        check_device(backend_for("gpu"))


def test_every_op_changes_some_image_of_the_check(standin, monkeypatch):
    """So that a GPU that skipped any one would fail."""
    changed, real = set(), CudaBackend.apply

    def noting(self, images, rows, *args):
        result = real(self, images, rows, *args)
        if rows.shape[1] == 1:
            for row, before, after in zip(rows[:, 0], images.each(), result.each()):
                if np.abs(before.get().astype(int) - after.get()).max() > 1:
                    changed.add(row[CODE])
        return result

    monkeypatch.setattr(CudaBackend, "apply", noting)
    check_device(backend_for("gpu"))
    assert [name for name, code in CODES.items() if code not in changed] == []


@pytest.mark.parametrize(("kernel", "output", "step"), [("transform_columns", -1, "JPEG"), ("_convert", 0, "sRGB")])
def test_one_bit_wrong_in_an_integer_kernel_fails(standin, kernel, output, step):
    def spoil(name, arguments):
        if name == kernel:
            arguments[output].ravel()[5] ^= 1

    standin.after_kernel = spoil
    with pytest.raises(GpuError, match=step):
        check_device(backend_for("gpu"))


def test_a_gpu_is_checked_once(unchecked):
    assert choose_backend("auto").name == "gpu"
    launches = unchecked.counts["launches"]
    assert choose_backend("gpu:0").name == "gpu"
    assert unchecked.counts["launches"] == launches > 0


def test_auto_remembers_a_failure_and_gpu_tries_again(unchecked):
    unchecked.jpeg_decoder = "host"
    assert choose_backend("auto").name == "cpu"
    unchecked.jpeg_decoder = "hardware"
    assert [choose_backend(device).name for device in ("auto", "gpu", "auto")] == ["cpu", "gpu", "gpu"]


def no_permission(machine, monkeypatch):
    machine.visible = 0


def in_use(machine, monkeypatch):
    def refuse(number):
        raise cupy.cuda.runtime.CUDARuntimeError(46)

    monkeypatch.setattr(cupy.cuda.runtime, "setDevice", refuse)


def setting(**values):
    return lambda machine, monkeypatch: vars(machine).update(values)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (setting(driver=12040), r"supports CUDA 12 only.*580 or later, or install augpipe for CUDA 12"),
        (setting(driver=0), r"libcuda, cannot be loaded.*--gpus all"),
        (setting(capability=(7, 0)), r"compute capability 7.0, and CUDA 13 needs 7.5.*for CUDA 12"),
        (no_permission, r"cudaErrorNoDevice.*container"),
        (in_use, r"cudaErrorDevicesUnavailable.*what else is using it"),
        (lambda machine, _: setattr(machine.devices[0], "capacity", 0), r"memory.*what else is using it"),
        (setting(jpeg_decoder="host"), r"would use libjpeg-turbo, on the host. Reinstall DALI"),
        (setting(after_decoding=lambda image: image.fill(0)), r"failed its check.*augpipe doctor"),
    ],
    ids=["old driver", "no driver", "V100", "no permission", "in use", "full", "no nvJPEG", "wrong pixels"],
)
def test_auto_falls_back_with_the_cause_and_the_remedy_and_gpu_does_not(unchecked, monkeypatch, caplog, fault, message):
    fault(unchecked, monkeypatch)
    with pytest.raises(AugpipeError, match=f"{message}.*--device cpu") as failure:
        choose_backend("gpu")
    assert choose_backend("auto").name == "cpu"
    (record,) = [record for record in caplog.records if record.levelname == "WARNING"]
    assert record.getMessage().startswith("Using the CPU")
    assert str(failure.value).startswith(record.getMessage().partition(". ")[2])


def test_the_check_gives_the_gpu_cut_jpegs_and_compares_their_pixels(standin):
    def spoil_the_cut_ones(image):
        if image.shape[:2] not in [(70 + 3 * n, 101 - 5 * n) for n in range(6)]:
            image ^= 64

    standin.after_decoding = spoil_the_cut_ones
    with pytest.raises(GpuError, match="decoding differs"):
        check_device(backend_for("gpu"))
