"""python train_pytorch.py OUT EPOCHS, or the same under torchrun for DDP."""

import os
import sys

import torch
from torch import distributed, nn

import augpipe

out, epochs = sys.argv[1], int(sys.argv[2])
device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
if "RANK" in os.environ:
    distributed.init_process_group()

dataset = augpipe.TorchDataset(out, epochs=epochs, batch_size=64, flip=True, mean=[0.5], std=[0.25], layout="NCHW")
layers = nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(dataset.classes))
model = nn.Sequential(*layers).to(device)
if distributed.is_initialized():
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)

for epoch in range(epochs):
    total = 0.0
    for images, labels in dataset:
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    if os.environ.get("RANK", "0") == "0":
        print(f"epoch {epoch}: loss {total / len(dataset):.4f}")

if distributed.is_initialized():
    distributed.destroy_process_group()
