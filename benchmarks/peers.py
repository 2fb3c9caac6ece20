"""What one would write without augpipe. Each returns images a second, without its start-up."""

import io
import multiprocessing
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image, ImageEnhance, ImageOps

from augpipe.cores import cores
from augpipe.policy import OPS


def in_processes(work, shares, *args):
    """`work(share, *args)` is a generator that yields once when it is ready, and once with its count."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(shares)) as pool:
        barrier = manager.Barrier(len(shares))
        counts, starts, ends = zip(*pool.starmap(_timed, [(work, barrier, share, *args) for share in shares], 1))
    return sum(counts) / (max(ends) - min(starts))


def _timed(work, barrier, *args):
    steps = work(*args)
    next(steps)
    barrier.wait()
    started = time.monotonic()
    return next(steps), started, time.monotonic()


def pillow(items, folder, policy, copies, paired):
    """Pillow and webdataset, a process a core. Items are (a path or an array, a label)."""
    return in_processes(_pillow, [items[n :: cores()] for n in range(cores())], folder, policy, copies, paired)


def _pillow(items, folder, policy, copies, paired):
    from webdataset import TarWriter

    yield
    previous = [None] * copies
    with tempfile.TemporaryFile(dir=folder) as file, TarWriter(file) as sink:
        for number, (source, label) in enumerate(items):
            photo = isinstance(source, Path)
            image = Image.open(source) if photo else Image.fromarray(source)
            image = image if image.mode == "RGB" else image.convert("RGB")
            for copy in range(copies):
                view = image.resize((224, 224), Image.Resampling.BILINEAR, _random_box(*image.size)) if photo else image
                for op, p, value in random.choice(policy.sub_policies):
                    if random.random() < p:
                        view = _op(view, op, -value if OPS[op].signed and random.random() < 0.5 else value)
                partner, previous[copy] = previous[copy], view
                if copy < paired and partner:
                    view = Image.blend(view, partner, 0.5)
                view.save(data := io.BytesIO(), *(["JPEG"] if photo else ["PNG"]), quality=90, compress_level=1)
                sample = {"jpg" if photo else "png": data.getvalue(), "cls": label, "json": {"source": number}}
                sink.write({"__key__": f"{copy}_{number}", **sample})
        file.flush()
        os.fsync(file.fileno())
    yield len(items) * copies


def _random_box(width, height):
    for _ in range(10):
        area, aspect = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        w, h = round((area * aspect) ** 0.5), round((area / aspect) ** 0.5)
        if w <= width and h <= height:
            left, top = random.randint(0, width - w), random.randint(0, height - h)
            return left, top, left + w, top + h
    return 0, 0, width, height


def _op(image, op, value):
    if hasattr(ImageEnhance, op):
        return getattr(ImageEnhance, op)(image).enhance(value)
    if op == "Rotate":
        return image.rotate(value)
    if OPS[op].signed:
        matrix = [1, 0, 0, 0, 1, 0]
        matrix[{"ShearX": 1, "TranslateX": 2, "ShearY": 3, "TranslateY": 5}[op]] = value * (
            image.width if "Translate" in op else 1
        )
        return image.transform(image.size, Image.Transform.AFFINE, matrix)
    if op == "Cutout":
        image, side, corner = image.copy(), int(value * image.width), [random.randrange(side) for side in image.size]
        image.paste((125, 123, 114), (*corner, corner[0] + side, corner[1] + side))
        return image
    return getattr(ImageOps, op.lower())(image, *([] if value is None else [int(value)]))


def dali(items, folder, device, copies):
    """DALI's own AutoAugment, libjpeg-turbo and webdataset, in several processes. It has no pairing."""
    processes = min(8, cores()) if device == "gpu" else cores()
    return in_processes(
        _dali, [items[n::processes] for n in range(processes)], folder, device, copies, cores() // processes
    )


def _dali(items, folder, device, copies, threads):
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.auto_aug import auto_augment
    from webdataset import TarWriter

    on_gpu, (paths, labels) = device == "gpu", zip(*items)
    batch_size = 128 if on_gpu else 16

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=0 if on_gpu else None, enable_conditionals=True)
    def graph():
        files, label = fn.readers.file(files=list(map(str, paths)), labels=list(labels))
        where = {"device": "mixed", "hw_decoder_load": 0.9} if on_gpu else {}
        if copies == 1:
            views = [fn.resize(fn.decoders.image_random_crop(files, **where), size=[224, 224])]
        else:
            decoded = fn.decoders.image(files, **where)
            views = [fn.random_resized_crop(decoded, size=[224, 224]) for _ in range(copies)]
        return label, *[auto_augment.auto_augment_image_net(view, shape=[224, 224]) for view in views]

    pipeline, pool, written = graph(), ThreadPoolExecutor(threads), 0
    pipeline.run()
    yield
    with tempfile.TemporaryFile(dir=folder) as file, TarWriter(file) as sink:
        for _ in range(max(1, len(items) // batch_size)):
            label, *views = pipeline.run()
            for view in views:
                images = np.asarray(view.as_cpu().as_tensor())
                for n, data in enumerate(
                    pool.map(lambda image: simplejpeg.encode_jpeg(image, 90, "RGB", "420"), images)
                ):
                    sink.write(
                        {"__key__": str(written), "jpg": data, "cls": int(label.at(n)[0]), "json": {"source": n}}
                    )
                    written += 1
        file.flush()
        os.fsync(file.fileno())
    yield written
