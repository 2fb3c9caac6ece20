"""`stream` and the PyTorch datasets beside the fastest readers known, and the operator beside DALI's auto_aug."""

import tarfile
import time
from functools import partial

import numpy as np
import simplejpeg
from harness import LIMIT, OURS, Row, main, repeat_photos, seconds, side_by_side
from PIL import Image

import augpipe
from augpipe.codecs.jpeg.decode import decode_jpegs
from augpipe.concurrency import ThreadPool
from augpipe.cores import cores
from augpipe.kernels.devices import backend_for

BATCH = 128
NORMALISED = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def rate(batches, device):
    """Images a second, for one pass, delivered as dense torch tensors on the device."""
    import torch

    time.sleep(0.3)  # the last reader may still be prefetching
    started, count = time.perf_counter(), 0
    for batch in batches():
        images = torch.from_dlpack(batch["pixel_values"] if isinstance(batch, dict) else batch[0])
        count += len(images.to("cuda" if device == "gpu" else "cpu"))
    return count / (time.perf_counter() - started)


def compare(case, readers, args):
    systems = {system: partial(rate, batches, args.device) for system, batches in readers.items()}
    side_by_side(case, systems, 1)  # starts the workers, and compiles
    return side_by_side(case, systems, args.rounds)


def stored(args, source, name, **options):
    if not (out := args.folder / name).exists():
        augpipe.materialize(source, out, **{"copies": 1, "shards": 4 * cores(), "device": args.device} | options)
    return out


def stored_photos(args):
    return stored(args, repeat_photos(args.data, args.folder, 38 * BATCH * args.scale), "224 px")


def ours(source, args, epoch=0, **options):
    return partial(augpipe.Loader(source, batch_size=BATCH, device=args.device, **options).epoch, epoch)


def in_workers(dataset, batch_size=None, **settings):
    from torch.utils.data import DataLoader

    return DataLoader(dataset, batch_size, num_workers=cores(), persistent_workers=True, **settings).__iter__


def dali_reader(out, device, normalised):
    """DALI alone, with the shards' indexes, every core, and its batches taken without a copy."""
    from nvidia.dali import fn, pipeline_def

    shards, on_gpu = sorted(out.glob("*.tar")), device == "gpu"

    @pipeline_def(batch_size=BATCH, num_threads=cores(), device_id=0 if on_gpu else None)
    def graph():
        files, labels = fn.readers.webdataset(
            paths=list(map(str, shards)),
            index_paths=[str(shard.with_suffix(".idx")) for shard in shards],
            ext=["jpg", "cls"],
            random_shuffle=True,
        )
        images = fn.decoders.image(files, device="mixed" if on_gpu else "cpu")
        if normalised:
            levels = {name: [255 * value for value in values] for name, values in NORMALISED.items()}
            images = fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **levels)
        return images, labels

    pipeline, batches = graph(), augpipe.Loader(out).samples // BATCH

    def one_pass():
        for _ in range(pipeline.prefetch_queue_depth):  # these were made before the clock started
            pipeline.run()
        return ([pipeline.run()[0].as_tensor()] for _ in range(batches))

    return one_pass


def webdataset_reader(out, extension, decode):
    import webdataset

    samples = webdataset.WebDataset(sorted(map(str, out.glob("*.tar"))), shardshuffle=100).shuffle(1000)
    return in_workers(samples.to_tuple(extension, "cls").map_tuple(decode, int).batched(BATCH))


def image_folder(out, folder):
    """torchvision's ImageFolder on the shards' own JPEGs, with its faster decoder."""
    from torchvision import datasets, io

    for shard in out.glob("*.tar"):
        with tarfile.open(shard) as archive:
            archive.extractall(folder / shard.stem, [m for m in archive if m.name.endswith(".jpg")], filter="data")
    return datasets.ImageFolder(folder, lambda image: image / 255, loader=io.decode_image)


def decoding_alone(out):
    """Images a second if all the cores only decoded as augpipe does, from memory into one buffer each."""
    with tarfile.open(min(out.glob("*.tar"))) as shard:
        files = [shard.extractfile(member).read() for member in shard if member.name.endswith(".jpg")]
    groups = [files[first : first + 16] for first in range(0, len(files) - 15, 16)] * 8

    def work(buffer):
        for group in groups:
            decode_jpegs(group, buffer)

    buffers = np.empty((cores(), 16, 224, 224, 3), np.uint8)
    return cores() * 16 * len(groups) / seconds(ThreadPool(cores()).map, work, buffers)


def streaming(args):
    import cv2

    out = stored_photos(args)
    readers = {OURS: ours(out, args), "DALI readers.webdataset": dali_reader(out, args.device, False)}
    yield from compare("stream, uint8", readers, args)
    yield from side_by_side("stream, uint8", {LIMIT: partial(decoding_alone, out)}, args.rounds)
    readers = {
        OURS: ours(out, args, flip=True, layout="NCHW", **NORMALISED),
        "DALI readers.webdataset": dali_reader(out, args.device, True),
    }
    yield from compare("stream, flipped and normalised", readers, args)
    readers = {
        OURS: in_workers(augpipe.TorchDataset(out, batch_size=BATCH)),
        "webdataset with simplejpeg": webdataset_reader(out, "jpg", simplejpeg.decode_jpeg),
    }
    yield from compare("TorchDataset in a DataLoader", readers, args)
    readers = {
        OURS: in_workers(augpipe.TorchMapDataset(out), BATCH, shuffle=True),
        "ImageFolder": in_workers(image_folder(out, args.folder / "unpacked"), BATCH, shuffle=True),
    }
    yield from compare("TorchMapDataset in a DataLoader", readers, args)
    small = stored(args, args.data / "cifar10/test.npz", "32 px")
    decode_png = lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)  # noqa: E731
    readers = {OURS: ours(small, args), "webdataset with OpenCV": webdataset_reader(small, "png", decode_png)}
    yield from compare("stream, 32 px PNG", readers, args)


def interfaces(args):
    """What each way of loading costs, on a small and a large input. Opening is timed apart from an epoch."""
    with np.load(args.data / "cifar10/test.npz") as arrays:
        images, labels = arrays["images"], arrays["labels"]
    for count in 2 * BATCH, 38 * BATCH * args.scale:
        photos = repeat_photos(args.data, args.folder, count)
        out = stored(args, photos, f"paired {count}", copies=2, pairing=0.5, size=224)
        unaugmented = stored(args, photos, f"unaugmented {count}", policy=None, size=224)
        in_memory = list(zip(np.resize(images, (count, 32, 32, 3)), np.resize(labels, count).tolist()))
        cases = {
            "stream": (out, {"epochs": 5}),
            "stream, with details": (out, {"epochs": 5, "details": True}),
            "stream, two datasets joined": ([out, unaugmented], {"epochs": 5}),
            "stream, with the policy on shards": (unaugmented, {"policy": "augpipe-photos"}),
            "stream from photos, with the policy": (photos, {"policy": "augpipe-photos"}),
            "stream from memory, 32 px": (in_memory, {"policy": "default"}),
        }
        for case, (source, options) in cases.items():
            yield from compare(f"{case}: {count:,}", {OURS: ours(source, args, 1, **options)}, args)
            yield Row(f"{case}: {count:,}, opening", OURS, 1000 * seconds(ours, source, args, **options), "ms")


def operator(args):
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import auto_augment

    on_gpu, photos = args.device == "gpu", sorted(args.data.glob("photos/*/*"))

    def runner(transform, batch):
        @pipeline_def(
            batch_size=len(batch),
            num_threads=min(cores(), 4 if on_gpu else 64),
            device_id=0 if on_gpu else None,
            enable_conditionals=True,
        )
        def graph():
            return transform(fn.external_source(lambda: batch, layout="HWC", device=args.device, no_copy=True))

        def rate():
            started, count = time.perf_counter(), 0
            while time.perf_counter() - started < 1.5:
                count += len(pipeline.run()[0])
            return count / (time.perf_counter() - started)

        pipeline = graph()
        rate()
        return rate

    # Our warps take the nearest pixel, as Pillow's do. DALI's would otherwise interpolate.
    theirs = partial(auto_augment.auto_augment_image_net, interp_type=types.INTERP_NN)
    for side in 224, 32:
        batch = np.stack([Image.open(path).convert("RGB").resize((side, side)) for path in photos])
        batch = backend_for(args.device).xp.asarray(np.resize(batch, (256, side, side, 3)))
        systems = {
            OURS: runner(partial(augpipe.augment, policy="autoaugment-imagenet"), batch),
            "DALI auto_aug": runner(partial(theirs, shape=[side, side]), batch),
        }
        yield from side_by_side(f"Operator, AutoAugment at {side} px", systems, args.rounds)


if __name__ == "__main__":
    main(__doc__, streaming, interfaces, operator)
