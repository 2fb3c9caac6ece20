import cupy
import numpy as np
import pytest
from helpers import decoded, difference, encoded, picture

from augpipe.dali.decoder import DecodeError, Decoder
from augpipe.gpu.decoder_in_use import decoder_in_use
from augpipe.kernels.devices import CPU, backend_for

MEBIBYTE = 1 << 20


def as_files(images, *args, **settings):
    return [np.frombuffer(encoded(image, *args, **settings), np.uint8) for image in images]


def pixels(backend, decoder, files):
    with backend.in_background(), decoder.decode(files) as images:
        return [backend.to_host(image).copy() for image in images.each()]


def leave_free(standin, size):
    standin.devices[0].capacity += size - standin.devices[0].free


@pytest.mark.gpu
def test_a_full_batch_of_pngs_is_exact():
    backend, images = backend_for("gpu"), [picture(n, 20 + n % 9, 32) for n in range(256)]
    for ours, image in zip(pixels(backend, Decoder(backend, 256, 4), as_files(images, "PNG")), images, strict=True):
        assert np.array_equal(ours, image)


@pytest.mark.gpu
def test_pixels_do_not_depend_on_a_pipelines_first_batch():
    backend, files = backend_for("gpu"), as_files(picture(n) for n in range(24))
    began_small, began_full = Decoder(backend, 24), Decoder(backend, 24)
    pixels(backend, began_small, files[:1])
    ours = pixels(backend, began_small, files)
    assert np.array_equal(ours, pixels(backend, began_full, files))
    assert difference(ours, [decoded(file.tobytes()) for file in files]).max() <= 3


def test_the_hardware_decodes_all_of_a_batch_that_outgrows_the_pipeline(standin):
    backend, files = backend_for("gpu"), as_files(picture(n) for n in range(9))
    decoder = Decoder(backend, 4)
    for count in 1, 4, 9:
        pixels(backend, decoder, files[:count])
    assert standin.counts["hardware decodes"] >= 14 and not standin.counts["cuda decodes"]


def test_pipelines_share_the_cores_and_are_not_pinned_to_them(standin):
    backend = backend_for("gpu")
    pixels(backend, Decoder(backend, 1, threads=16), as_files([picture(0)]))
    (pipeline,) = standin.pipelines
    assert (pipeline.threads, pipeline.affine) == (6, False)


@pytest.mark.parametrize(("kind", "name"), [("hardware", "in hardware"), ("cuda", "CUDA cores"), ("host", "the host")])
def test_the_decoder_in_use_is_named(standin, kind, name):
    standin.jpeg_decoder = kind
    assert decoder_in_use(backend_for("gpu")).endswith(name)


def test_reading_dalis_real_log_leaves_no_trace(capfd):
    assert decoder_in_use(CPU) == "libjpeg-turbo, on the host"
    pixels(CPU, Decoder(CPU, 1), as_files([picture(0)]))
    assert capfd.readouterr() == ("", "")


def test_a_batch_that_does_not_fit_is_a_memory_error_and_half_of_it_then_works(standin):
    backend, files = backend_for("gpu"), as_files([picture(0, 512, 512)] * 8)
    decoder = Decoder(backend, 8)
    leave_free(standin, 4 * MEBIBYTE)
    with pytest.raises(MemoryError):
        pixels(backend, decoder, files)
    assert len(pixels(backend, decoder, files[:4])) == 4


def test_dali_and_cupy_each_get_what_the_other_has_cached(standin):
    backend, files = backend_for("gpu"), as_files([picture(0, 512, 512)] * 4)
    decoder = Decoder(backend, 4)
    leave_free(standin, 4 * MEBIBYTE)
    for _ in range(2):
        with backend.in_background():
            cupy.empty(3 * MEBIBYTE, np.uint8)
        assert len(pixels(backend, decoder, files)) == 4
    assert standin.counts["dali out of memory"] == 2 and standin.counts["cupy out of memory"] == 1


def test_cudas_own_lack_of_memory_is_a_memory_error_and_no_other_failure_is(standin):
    backend, failure = backend_for("gpu"), cupy.cuda.runtime.CUDARuntimeError
    with pytest.raises(MemoryError), backend.in_background():
        raise failure(2)
    with pytest.raises(failure, match="IllegalAddress"), backend.in_background():
        raise failure(700)


def test_a_failed_batch_is_blamed_on_its_bad_image_or_else_on_memory(standin):
    backend, files = backend_for("gpu"), as_files(picture(n) for n in range(5))
    decoder, spoilt = Decoder(backend, 5), [*files[:3], files[3][:50], files[4]]
    with pytest.raises(DecodeError):
        pixels(backend, decoder, spoilt)
    assert decoder.culprits(spoilt) == [3]
    with pytest.raises(MemoryError):
        decoder.culprits(files)


def test_the_budget_follows_free_memory(standin):
    leave_free(standin, 600 * MEBIBYTE)
    assert backend_for("gpu").memory_budget() == 100 * MEBIBYTE
