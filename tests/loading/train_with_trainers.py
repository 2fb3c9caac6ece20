"""Trains with the real Lightning, Accelerate and Hugging Face Trainer, and records what each rank was given.

python train_with_trainers.py DATASET, also under torchrun. It writes RANK.json: for each run, a list of steps, each
the epoch and its images' checksums; or the error that stopped the run.
"""

import json
import os
import sys
import zlib
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

from augpipe import TorchDataset, TorchMapDataset, UsageError

OUT, RANK, RANKS = sys.argv[1], int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
BATCH = 10 // RANKS  # six steps an epoch
PERSISTENT = {"num_workers": 2, "persistent_workers": True}
runs = {}


def batches():
    return TorchDataset(OUT, epochs=6, batch_size=BATCH, layout="NCHW", mean=[0])


def samples():
    return TorchMapDataset(OUT, epochs=6)


def record(run, epoch, images):
    levels = (images * 255).round().byte().permute(0, 2, 3, 1)
    runs.setdefault(run, []).append([epoch, [zlib.crc32(image.numpy().tobytes()) for image in levels]])


class Network(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, pixel_values, labels):
        return {"loss": torch.nn.functional.cross_entropy(super().forward(pixel_values.mean((2, 3))), labels)}


class Module(lightning.LightningModule):
    def __init__(self, run, counts_steps):
        super().__init__()
        self.lr = 0.1
        self.run, self.counts_steps, self.network = run, counts_steps, Network()

    def training_step(self, batch):
        images, labels = batch.values() if isinstance(batch, dict) else batch
        record(self.run, self.current_epoch, images)
        return self.network(images, labels)["loss"]

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        if self.counts_steps:  # as OneCycleLR needs; it starts the first pass before a checkpoint is applied
            assert self.trainer.estimated_stepping_batches == 36
        return torch.optim.SGD(self.parameters(), self.lr)


def fit(run, loader, resume=None, counts_steps=False, tune=False, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    settings |= {"enable_checkpointing": "callbacks" in settings, "strategy": "ddp" if RANKS > 1 else "auto"}
    trainer = lightning.Trainer(accelerator="cpu", devices=RANKS, max_epochs=6, **quiet, **settings)
    module = Module(run, counts_steps)
    if tune:
        Tuner(trainer).lr_find(module, loader, num_training=14, update_attr=False, early_stop_threshold=None)
        del runs[run]
    trainer.fit(module, loader, batches(), ckpt_path=resume and f"checkpoints/{resume}.ckpt")


def with_lightning():
    saving = [
        ModelCheckpoint("checkpoints", "{step}", save_top_k=-1, every_n_train_steps=2),
        ModelCheckpoint("checkpoints", "{epoch}", save_top_k=-1),
    ]
    next(iter(early := batches()))  # built, and peeked at, before there is a process group
    fit("lightning", early, callbacks=saving)
    fit("lightning workers", DataLoader(batches(), None, **PERSISTENT), tune=True)
    fit("lightning samples", DataLoader(samples(), BATCH, shuffle=True, **PERSISTENT))
    fit("lightning short", DataLoader(batches(), None, num_workers=1), limit_train_batches=2)
    fit("lightning from 12", DataLoader(batches(), None, **PERSISTENT), "epoch=1", counts_steps=True)
    fit("lightning from 14", DataLoader(batches(), None, num_workers=1), "step=14")
    fit("lightning direct from 16", batches(), "step=16", counts_steps=True)
    fit("lightning from 18", DataLoader(batches(), None, **PERSISTENT), "step=18")
    fit("lightning direct from 24", batches(), "epoch=3")
    fit("lightning samples from 18", DataLoader(samples(), BATCH, shuffle=True), "epoch=2")


def with_accelerate():
    torch.manual_seed(0)  # its seedable sampler needs every rank to have the same
    for run, seedable, workers in ("accelerate", False, {}), ("accelerate workers", True, PERSISTENT):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=seedable))
        loader = accelerator.prepare(DataLoader(samples(), BATCH, shuffle=True, **workers))
        next(iter(loader))
        for epoch in range(6):
            for batch in loader:
                record(run, epoch, batch["pixel_values"])

    loader = accelerator.prepare(DataLoader(samples(), BATCH, shuffle=True))
    for epoch in range(2, 6):
        loader.set_epoch(epoch)
        for batch in skip_first_batches(loader, 2) if epoch == 2 else loader:
            record("accelerate from 14", epoch, batch["pixel_values"])

    for dispatch in True, False:
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        try:
            for images, _ in accelerator.prepare(DataLoader(batches(), None)):
                record(f"accelerate batches, dispatch {dispatch}", 0, images)
        except UsageError as error:
            runs[f"accelerate batches, dispatch {dispatch}"] = str(error)


def train(run, dataset, resume=None, **settings):
    settings |= {"per_device_train_batch_size": BATCH, "num_train_epochs": 6, "save_steps": 14}
    arguments = TrainingArguments(run, use_cpu=True, report_to="none", disable_tqdm=True, **settings)
    trainer = Trainer(Network(), arguments, train_dataset=dataset)
    trainer.model.register_forward_pre_hook(
        lambda _, args, given: record(run, trainer.state.global_step // 6, given["pixel_values"]), with_kwargs=True
    )
    trainer.train(resume)
    trainer.accelerator.wait_for_everyone()


def with_the_trainer():
    train("trainer", samples())
    persistent = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}
    train("trainer from 14", samples(), "trainer/checkpoint-14", **persistent)
    try:
        train("trainer batches", batches())
    except UsageError as error:
        runs["trainer batches"] = str(error)


if __name__ == "__main__":
    with_lightning(), with_accelerate(), with_the_trainer()
    Path(f"{RANK}.json").write_text(json.dumps(runs))
