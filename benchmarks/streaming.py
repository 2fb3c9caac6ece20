"""`stream` beside webdataset in a DataLoader, and the operator beside DALI's auto_aug."""

import time
from functools import partial

import numpy as np
from harness import OURS, main, repeat_photos, side_by_side
from PIL import Image
from throughput import materialize

import augpipe
from augpipe.concurrency import cores
from augpipe.kernels.devices import backend_for


def drain(batches, device):
    """Images a second, delivered as torch tensors on the device."""
    import torch

    started, count = time.perf_counter(), 0
    for images, labels in batches():
        torch.from_dlpack(images).to("cuda" if device == "gpu" else "cpu")
        count += len(labels)
    return count / (time.perf_counter() - started)


def streaming(args):
    import torch
    import webdataset

    photos = repeat_photos(args.data, args.folder, 4800 * args.scale)
    for name, source in ("224 px JPEG", photos), ("32 px PNG", args.data / "cifar10/test.npz"):
        materialize(args, source, keep=(out := args.folder / name), copies=1, shards=4 * cores())
        samples = webdataset.WebDataset(sorted(map(str, out.glob("*.tar"))), shardshuffle=100).shuffle(1000)
        batches = samples.decode("rgb8", only=["jpg", "png", "cls"]).to_tuple("jpg;png", "cls").batched(256)
        loader = partial(torch.utils.data.DataLoader, batch_size=None, num_workers=cores(), persistent_workers=True)
        readers = {
            OURS: partial(augpipe.Loader(out, device=args.device).epoch, 0),
            f"{OURS} in a DataLoader": loader(augpipe.TorchDataset(out)).__iter__,
            "webdataset in a DataLoader": loader(batches).__iter__,
        }
        systems = {system: partial(drain, reader, args.device) for system, reader in readers.items()}
        side_by_side(name, systems, 1)  # starts the workers
        yield from side_by_side(f"stream, {name}", systems, args.rounds)
    online = partial(augpipe.Loader(photos, policy="default", device=args.device).epoch, 0)
    yield from side_by_side(
        "stream from photos, with the policy", {OURS: partial(drain, online, args.device)}, args.rounds
    )


def operator(args):
    from nvidia.dali import fn, pipeline_def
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

    for side in 224, 32:
        batch = np.stack([Image.open(path).convert("RGB").resize((side, side)) for path in photos])
        batch = backend_for(args.device).xp.asarray(np.resize(batch, (256, side, side, 3)))
        systems = {
            OURS: runner(partial(augpipe.augment, policy="autoaugment-imagenet"), batch),
            "DALI auto_aug": runner(partial(auto_augment.auto_augment_image_net, shape=[side, side]), batch),
        }
        yield from side_by_side(f"Operator, AutoAugment at {side} px", systems, args.rounds)


if __name__ == "__main__":
    main(__doc__, streaming, operator)
