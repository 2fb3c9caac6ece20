"""Small labelled sets in which it is known what tells the classes apart."""

import numpy as np


def arrows(count, seed=0):
    """The class is where an arrow points; its colour means nothing."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 4
    y, x = np.mgrid[:24, :24] - 11.5
    images = []
    for label in labels:
        along = (x + 1j * y + complex(*rng.normal(0, 1, 2))) * np.exp(-1j * (label * np.pi / 2 + rng.normal(0, 0.08)))
        shape = (np.abs(along.imag) < (9 - along.real) * 0.3) & (along.real > -9)
        images.append(
            np.where(shape[..., None], rng.integers(150, 256, 3), rng.integers(0, 90, 3))
            + rng.normal(0, 5, (24, 24, 3))
        )
    return {"images": np.clip(images, 0, 255).astype(np.uint8), "labels": labels}


def tints(count, seed=0):
    """The class is the colour, and inverting one gives another."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 4
    colours = np.array([[200, 55, 55], [55, 200, 200], [55, 55, 200], [200, 200, 55]])
    return {
        "images": np.clip(colours[labels][:, None, None] + rng.normal(0, 15, (count, 16, 16, 3)), 0, 255).astype(
            np.uint8
        ),
        "labels": labels,
    }


def mean_colour(x):
    return x.mean((2, 3)).cpu().numpy()
