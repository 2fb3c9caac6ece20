"""python train_tensorflow.py OUT EPOCHS"""

import sys

import tensorflow as tf
from tensorflow.keras import layers

import augpipe

out, epochs = sys.argv[1], int(sys.argv[2])
loader = augpipe.Loader(out, epochs=epochs, batch_size=64, flip=True, mean=[0.5], std=[0.25])
model = tf.keras.Sequential(
    [layers.Conv2D(32, 3, 2, activation="relu"), layers.GlobalAveragePooling2D(), layers.Dense(len(loader.classes))]
)
model.compile(tf.keras.optimizers.Adam(3e-3), tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))

for epoch in range(epochs):
    model.reset_metrics()
    for images, labels in loader.epoch(epoch):
        loss = model.train_on_batch(images, labels)
    print(f"epoch {epoch}: loss {loss:.4f}")
