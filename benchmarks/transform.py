"""`Transform` on one core, beside torchvision, timm and Albumentations. All warp to the nearest pixel."""

import os
import time
from functools import partial
from itertools import cycle, islice

import numpy as np
from harness import OURS, main, side_by_side
from PIL import Image

import augpipe
from augpipe.policy import OPS

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for its newest version


def albumentation(op, p, value):
    """The quickest that Albumentations has for that step; None if it has none."""
    import albumentations as A
    import cv2

    exactly, either = (value, value), (-abs(value or 0), abs(value or 0))
    warp = partial(A.Affine, interpolation=cv2.INTER_NEAREST)
    jitter = partial(A.ColorJitter, brightness=(1, 1), contrast=(1, 1), saturation=(1, 1), hue=(0, 0))
    makers = {
        "ShearX": lambda: partial(warp, shear={"x": tuple(np.degrees(np.arctan(either))), "y": (0, 0)}),
        "TranslateX": lambda: partial(warp, translate_percent={"x": either, "y": (0, 0)}),
        "Rotate": lambda: partial(A.Rotate, either, cv2.INTER_NEAREST),
        "Rotate90": lambda: A.RandomRotate90,
        "HorizontalFlip": lambda: A.HorizontalFlip,
        "VerticalFlip": lambda: A.VerticalFlip,
        "AutoContrast": lambda: partial(A.AutoContrast, method="pil"),
        "Equalize": lambda: A.Equalize,
        "Invert": lambda: A.InvertImg,
        "Solarize": lambda: partial(A.Solarize, threshold_range=(value / 256,) * 2),
        "Posterize": lambda: partial(A.Posterize, min(int(value), 7)),
        "Brightness": lambda: partial(A.MultiplicativeNoise, exactly),
        "Contrast": lambda: partial(jitter, contrast=exactly),
        "Color": lambda: partial(jitter, saturation=exactly),
        "Hue": lambda: partial(jitter, hue=exactly),
        "Gamma": lambda: partial(A.RandomGamma, (100 * value,) * 2),
        "Sharpness": lambda: partial(A.Sharpen, (min(abs(value - 1), 1),) * 2),
        "GaussianBlur": lambda: partial(A.GaussianBlur, sigma_limit=exactly),
        "GaussianNoise": lambda: partial(A.GaussNoise, (value / 255,) * 2),
        "Cutout": lambda: partial(A.CoarseDropout, (1, 1), exactly, exactly),
    }
    return makers[op]()(p=p) if op in makers else None


def rate(function, images, seconds):
    for image in images:
        function(image)
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        for image in images:
            function(image)
        count += len(images)
    return count / (time.perf_counter() - started)


def compare(case, functions, images, rounds, seconds=0.5):
    systems = {name: partial(rate, function, images, seconds) for name, function in functions.items()}
    return side_by_side(f"Transform, {case}", systems, rounds)


def photos(args, side, count):
    paths = islice(cycle(sorted(args.data.glob("photos/*/*"))), count)
    return [Image.open(path).convert("RGB").resize((side, side)) for path in paths]


def autoaugment(args):
    import albumentations as A
    import cv2
    import torch
    from timm.data.auto_augment import auto_augment_transform
    from torchvision import transforms
    from torchvision.transforms import v2

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a DataLoader's worker
    cv2.setNumThreads(0)
    ours = augpipe.Transform("autoaugment-imagenet")
    chains = [[albumentation(*step) for step in steps] for steps in ours.policy.sub_policies[::4]]
    chained = A.OneOf([A.Sequential(chain, p=1) for chain in chains], p=1)
    timm = auto_augment_transform("original", {"img_mean": (0, 0, 0), "interpolation": Image.Resampling.NEAREST})
    for side, count in (224, 100), (32, 100), (1024, 10):
        images = photos(args, side, count)
        arrays = list(map(np.array, images))
        peers = {"torchvision": transforms.AutoAugment(), "torchvision v2": v2.AutoAugment(), "timm": timm}
        yield from compare(f"AutoAugment, PIL, {side} px", {OURS: ours, **peers}, images, args.rounds)
        peers = {"Albumentations": lambda array: chained(image=array)}
        yield from compare(f"AutoAugment, array, {side} px", {OURS: ours, **peers}, arrays, args.rounds)
        tensors = [torch.tensor(array).permute(2, 0, 1).contiguous() for array in arrays]
        peers = {"torchvision v2": v2.AutoAugment()}
        yield from compare(f"AutoAugment, tensor, {side} px", {OURS: ours, **peers}, tensors, args.rounds)
    torch.set_num_threads(threads)


def each_op(args):
    arrays = list(map(np.array, photos(args, 224, 50)))
    for op in OPS.values():
        step = augpipe.Step(op.name, 1, op.at_level(0.7))
        if peer := albumentation(*step):
            functions = {
                OURS: augpipe.Transform(augpipe.Policy([[step]])),
                # Its flips and turns are views, which the next step would have to copy.
                "Albumentations": lambda array, peer=peer: np.ascontiguousarray(peer(image=array)["image"]),
            }
            yield from compare(f"{op.name} alone", functions, arrays, args.rounds, 0.1)


if __name__ == "__main__":
    main(__doc__, autoaugment, each_op)
