"""python train_accelerate.py OUT EPOCHS, or the same with `accelerate launch`."""

import sys

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader

import augpipe

out, epochs = sys.argv[1], int(sys.argv[2])
dataset = augpipe.TorchMapDataset(out, epochs=epochs, flip=True, mean=[0.5], std=[0.25])
layers = nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(dataset.classes))
model = nn.Sequential(*layers)

accelerator = Accelerator()
model, optimizer, loader = accelerator.prepare(
    model, torch.optim.Adam(model.parameters(), 3e-3), DataLoader(dataset, batch_size=64, shuffle=True)
)
for epoch in range(epochs):
    loader.set_epoch(epoch)  # needed only where a resumed training starts at a later epoch
    total = 0.0
    for batch in loader:
        loss = nn.functional.cross_entropy(model(batch["pixel_values"]), batch["labels"])
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        total += loss.item()
    accelerator.print(f"epoch {epoch}: loss {total / len(loader):.4f}")
accelerator.end_training()
