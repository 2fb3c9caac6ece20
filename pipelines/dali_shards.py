"""A whole job as one DALI pipeline: WebDataset shards in, augmented shards out.

    python dali_shards.py SHARDS OUT [--gpu]

SHARDS is a folder of .tar files whose samples have an image and a .cls. `augpipe materialize` does the same job
faster, and also checks each file, resumes, and records what it did to each image. Start from this file when you
want DALI operators of your own in between.
"""

import argparse
from pathlib import Path

from nvidia.dali import fn, pipeline_def

import augpipe

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("shards", type=Path)
parser.add_argument("out")
parser.add_argument("--policy", default="default")
parser.add_argument("--copies", type=int, default=16)
parser.add_argument("--paired", type=int, default=0, help="how many of the copies, the last, use SamplePairing")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--batch-size", type=int, default=256)
parser.add_argument("--threads", type=int, default=4)
parser.add_argument("--gpu", action="store_true")
args = parser.parse_args()

# Where shards are named by split, only training's are augmented.
tars = sorted(args.shards.glob("*train-*.tar")) or sorted(args.shards.glob("*.tar"))
if not tars:
    parser.error(f"{args.shards} holds no .tar file")
indexes = [tar.with_suffix(".idx") for tar in tars]  # without these, DALI first scans every shard
class_names = args.shards / "classnames.txt"


@pipeline_def(batch_size=args.batch_size, num_threads=args.threads, device_id=0 if args.gpu else None)
def augmented(paired):
    files, labels = fn.readers.webdataset(
        paths=list(map(str, tars)),
        index_paths=list(map(str, indexes)) if all(index.exists() for index in indexes) else [],
        ext=["jpg;jpeg;png;webp", "cls"],
        missing_component_behavior="error",
        random_shuffle=True,  # partners come from the same batch
        name="reader",
    )
    images = fn.decoders.image_random_crop(files, device="mixed" if args.gpu else "cpu")
    images = fn.resize(images, size=[args.size, args.size])
    images = augpipe.augment(images, args.policy)
    return augpipe.sample_pairing(images) if paired else images, labels


with augpipe.ShardWriter(
    args.out, classes=class_names.read_text().splitlines() if class_names.exists() else None
) as writer:
    for copy in range(args.copies):
        paired = copy >= args.copies - args.paired
        pipeline = augmented(paired, seed=copy)
        pipeline.build()
        for left in range(pipeline.epoch_size("reader"), 0, -args.batch_size):
            images, labels = pipeline.run()
            if left < args.batch_size:  # the reader fills the last batch by starting again
                images, labels = list(images)[:left], list(labels)[:left]
            writer.write(images, labels, copy=copy, paired=paired)

print("Wrote", args.out)
