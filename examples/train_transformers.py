"""python train_transformers.py OUT EPOCHS [CHECKPOINT], or the same under torchrun."""

import sys

from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments

import augpipe

out, epochs, checkpoint = sys.argv[1], int(sys.argv[2]), sys.argv[3] if len(sys.argv) > 3 else None
dataset = augpipe.TorchMapDataset(out, epochs=epochs, flip=True, mean=[0.5], std=[0.25])

# To fine-tune: AutoModelForImageClassification.from_pretrained(NAME, id2label=..., ignore_mismatched_sizes=True)
config = ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], id2label=dict(enumerate(dataset.classes)))
arguments = TrainingArguments(
    "checkpoints",
    num_train_epochs=epochs,
    per_device_train_batch_size=64,
    learning_rate=3e-3,
    logging_strategy="epoch",
    save_strategy="epoch",
    report_to="none",
)
trainer = Trainer(ResNetForImageClassification(config), arguments, train_dataset=dataset)
trainer.train(checkpoint)

if trainer.is_world_process_zero():
    for epoch, loss in enumerate(entry["loss"] for entry in trainer.state.log_history if "loss" in entry):
        print(f"epoch {epoch}: loss {loss:.4f}")
