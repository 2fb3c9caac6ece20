"""python train_jax.py OUT EPOCHS"""

import sys

import jax
import jax.numpy as jnp

import augpipe

out, epochs = sys.argv[1], int(sys.argv[2])
loader = augpipe.Loader(out, epochs=epochs, batch_size=64, drop_last=True, flip=True, mean=[0.5], std=[0.25])
weights = 0.1 * jax.random.normal(jax.random.key(0), (3, 3, 3, 32)), jnp.zeros((32, len(loader.classes)))


def loss_of(weights, images, labels):
    maps = jax.lax.conv_general_dilated(images, weights[0], (2, 2), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    logits = jax.nn.relu(maps).mean((1, 2)) @ weights[1]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


@jax.jit
def step(weights, images, labels):
    loss, gradients = jax.value_and_grad(loss_of)(weights, images, labels)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients), loss


for epoch in range(epochs):
    total = 0.0
    for images, labels in loader.epoch(epoch):
        weights, loss = step(weights, jnp.from_dlpack(images), jnp.asarray(labels))
        total += loss
    print(f"epoch {epoch}: loss {total / len(loader):.4f}")
