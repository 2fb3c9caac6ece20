"""The trainer of finetune.py: an ImageNet ResNet-18 at 96 px. Of augpipe it uses only `Transform`, for the policy."""

import io
import math
import random
import tarfile
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torch.nn import functional

import augpipe

MODEL, SIDE, BATCH = "resnet18.a1_in1k", 96, 32
MEAN, STD = 255 * torch.tensor([0.485, 0.456, 0.406]), 255 * torch.tensor([0.229, 0.224, 0.225])
BFLOAT16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def read(path):
    """The training and the test images of a tar of SPLIT/CLASS/FILE, each a list of (image, label)."""
    with tarfile.open(path) as archive:
        files = [(*member.name.split("/")[:2], archive.extractfile(member).read()) for member in archive]
    classes = sorted({name for _, name, _ in files})
    splits = {"train": [], "test": []}
    for split, name, data in files:
        splits[split].append((Image.open(io.BytesIO(data)).convert("RGB"), classes.index(name)))
    return splits["train"], splits["test"]


def centre(image):
    side = 0.875 * min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return image.resize((SIDE, SIDE), Image.BILINEAR, (left, top, left + side, top + side))


def random_crop(image, least, flip, rng):
    """Inception's crop, of `least` to all of the area."""
    mirrored = rng.random() < 0.5 and flip
    for _ in range(10):
        area, aspect = image.width * image.height * rng.uniform(least, 1), (4 / 3) ** rng.uniform(-1, 1)
        width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if width <= image.width and height <= image.height:
            left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
            view = image.resize((SIDE, SIDE), Image.BILINEAR, (left, top, left + width, top + height))
            break
    else:
        view = centre(image)
    return ImageOps.mirror(view) if mirrored else view


def logits(model, pixels):
    with torch.autocast("cpu", enabled=BFLOAT16):
        return model(((torch.from_numpy(pixels) - MEAN) / STD).permute(0, 3, 1, 2)).float()


def fine_tune(train, policy, least, flip, steps, seed):
    """Runs with one seed share the head's first weights, the order and the crops, so that only the policy differs."""
    torch.manual_seed(seed)
    model = timm.create_model(MODEL, pretrained=True, num_classes=1 + max(label for _, label in train))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps, pct_start=0.1)
    order, crops, transform = random.Random(seed), random.Random(f"crops {seed}"), augpipe.Transform(policy, seed)
    samples = chain.from_iterable(order.sample(train, len(train)) for _ in count())
    for _ in range(steps):
        images, labels = zip(*islice(samples, BATCH))
        pixels = transform(np.stack([random_crop(image, least, flip, crops) for image in images]))
        loss = functional.cross_entropy(logits(model, pixels), torch.tensor(labels), label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def judge(model, test):
    """For each test image, whether the model is right."""
    pixels, labels = np.stack([centre(image) for image, _ in test]), torch.tensor([label for _, label in test])
    outputs = torch.cat([logits(model, pixels[start : start + 64]) for start in range(0, len(pixels), 64)])
    return (outputs.argmax(1) == labels).numpy()
