"""python train_lightning.py OUT EPOCHS [CHECKPOINT]"""

import sys

import lightning
import torch
from torch import nn

import augpipe


class Classifier(lightning.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes)
        )

    def training_step(self, batch):
        images, labels = batch
        loss = nn.functional.cross_entropy(self.network(images), labels)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self):
        self.print(f"epoch {self.current_epoch}: loss {self.trainer.callback_metrics['loss']:.4f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


out, epochs, checkpoint = sys.argv[1], int(sys.argv[2]), sys.argv[3] if len(sys.argv) > 3 else None
dataset = augpipe.TorchDataset(out, epochs=epochs, batch_size=64, flip=True, mean=[0.5], std=[0.25], layout="NCHW")
trainer = lightning.Trainer(max_epochs=epochs, logger=False, enable_progress_bar=False)
trainer.fit(Classifier(len(dataset.classes)), dataset, ckpt_path=checkpoint)
