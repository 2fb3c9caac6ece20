"""DALI's "mixed" decoder: its CPU one, with the results moved into the stand-in's memory."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import Pipeline, fn

from standin.machine import machine

_build, _run = Pipeline.build, Pipeline.run
_LOG_LEVEL = "DALI_NVIMGCODEC_LOG_LEVEL"

# nvJPEG's two decoders each round in their own way. The error goes by colour alone, so a flat region shifts as one.
_ERRORS = dict(zip(("hardware", "cuda"), np.random.default_rng(0).choice(np.int16([-1, 0, 0, 1]), (2, 256, 3))))


class MixedDecoder:
    """Stands in for a built pipeline that decodes what it is fed on a GPU."""

    def __init__(self, pipeline):
        pipeline._build_graph()
        operators = {type(op._op).__name__: op._op for op in pipeline._ops}
        if set(operators) != {"ExternalSource", "Image"} or operators["Image"].device != "mixed":
            pytest.skip("needs a card: of DALI's GPU operators, the stand-in has only the decoder")
        self._settings, self._kind = operators["Image"]._init_args, machine.jpeg_decoder
        self._device, self._hardware_share = machine.devices[pipeline.device_id], None
        machine.contexts.add(pipeline.device_id)
        machine.pipelines.append(
            SimpleNamespace(threads=pipeline.num_threads, capacity=pipeline.max_batch_size, **self._settings)
        )

        self._on_host = Pipeline(pipeline.max_batch_size, 1, None, prefetch_queue_depth=1)
        with self._on_host:
            encoded = fn.external_source(name="encoded")
            orient = self._settings.get("adjust_orientation", True)
            self._on_host.set_outputs(fn.decoders.image(encoded, adjust_orientation=orient))
        with pytest.MonkeyPatch.context() as patch:
            self._logging = self._kind != "host" and _LOG_LEVEL in os.environ
            if self._logging:  # the host's decoder would name itself
                patch.delenv(_LOG_LEVEL)
            _build(self._on_host)

    def run(self, encoded):
        # As nvImageCodec does, the first batch sets for good how many images the hardware decoder gets.
        if self._hardware_share is None:
            self._hardware_share = round(len(encoded) * self._settings.get("hw_decoder_load", 0.65))
            self._log(f"nvjpeg_hw_decoder selecting max batch size to {self._hardware_share} mini_bs=5", "hardware")
        self._log(f"decode num_samples={len(encoded)}", self._kind)
        self._log("0: nvjpeg_cuda_decoder process #0", "cuda")
        (decoded,) = _run(self._on_host, encoded=encoded)
        batch, at = Batch(decoded.shape(), self._device), 0
        for number, (file, image) in enumerate(zip(encoded, decoded)):
            pixels = np.asarray(image)
            if np.asarray(file)[0] == 0xFF and self._kind != "host":
                kind = self._kind if number < self._hardware_share else "cuda"
                machine.counts[f"{kind} decodes"] += 1
                pixels = np.clip(pixels + _ERRORS[kind][pixels[..., 0] ^ pixels[..., 1] ^ pixels[..., 2]], 0, 255)
            target = machine.view(batch.data_ptr() + at, pixels.shape)
            target[:], at = pixels, at + pixels.size
            machine.after_decoding(target)
        return (batch,)

    def _log(self, line, kind):
        if self._logging and kind == self._kind:
            os.write(2, f"\x1b[0;32m[INFO] \x1b[0m[nvimgcodec] {line}\n".encode())


class Batch:
    """As `TensorListGPU`. DALI knows nothing of CuPy's streams, so its memory goes the moment that it is dropped."""

    def __init__(self, shapes, device):
        self._shapes, size = shapes, int(np.prod(shapes, axis=1).sum())
        try:
            self._address, self._owner = machine.allocate(size, device, "dali")
        except MemoryError:
            cause = f"Can't allocate {size} bytes on device {device.id}."
            raise RuntimeError(
                f"Critical error in pipeline:\nError in MIXED operator encountered:\n\n{cause}"
            ) from None

    def shape(self):
        return self._shapes

    def data_ptr(self):
        return self._address


def build(pipeline):
    if pipeline.device_id is None:
        _build(pipeline)
    elif not hasattr(pipeline, "standin"):
        pipeline.standin = MixedDecoder(pipeline)


def run(pipeline, *args, **inputs):
    if pipeline.device_id is None:
        return _run(pipeline, *args, **inputs)
    build(pipeline)
    return pipeline.standin.run(**inputs)


def release_unused_memory():
    for device in machine.devices:
        device.cached.pop("dali", None)


def install(patch):
    patch(Pipeline, "build", build)
    patch(Pipeline, "run", run)
    patch(dali.backend, "ReleaseUnusedMemory", release_unused_memory)
