"""`ShardWriter`: a dataset from images and labels that the caller already has."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Literal, Self, Unpack

import numpy as np

from augpipe import limits
from augpipe.blobs import Blobs
from augpipe.codecs.encoding import Encoding
from augpipe.concurrency import ThreadPool
from augpipe.cores import cores
from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.options.job import WriterOptions
from augpipe.options.keywords import WriterKeywords
from augpipe.options.signatures import takes
from augpipe.policy import Policy
from augpipe.policy.crops import draw_crops
from augpipe.shards.backlog import Backlog, Details
from augpipe.shards.batches import as_class_numbers, as_stacks
from augpipe.shards.encodings import choose_encoding, encoding_options
from augpipe.shards.manifest import REJECTS, SPLITS, TRAIN, TRAIN_PAIRED, Manifest
from augpipe.shards.overwrite import STAGING, discard, holds_output, move_in, require_empty
from augpipe.shards.publish import publish
from augpipe.shards.sizing import LOADER_WORKERS, default_shards, sample_bytes, samples_a_shard
from augpipe.shards.versions import installed_versions
from augpipe.storage import Location, open_store
from augpipe.text import readable

_ORDER = TRAIN, TRAIN_PAIRED, *SPLITS[1:]


@takes(WriterOptions)
class ShardWriter:
    """Writes images and labels as a dataset like those of `materialize`, in the order given. Not thread-safe.

        with ShardWriter("out") as writer:
            writer.write(images, labels)

    Leaving the block finishes the dataset. After an exception, nothing that was written remains.

    Args:
        out: A new or empty folder, here or in a bucket.
        classes: The names of labels 0, 1, 2 and so on. By default, those numbers.
        overwrite: Replace a dataset that augpipe wrote at `out`, once the new one is whole.
    """

    def __init__(
        self,
        out: Location,
        *,
        classes: Sequence[str] | None = None,
        overwrite: bool = False,
        **options: Unpack[WriterKeywords],
    ) -> None:
        self._options = WriterOptions.parse(options)
        names = [] if classes is None else [readable(str(name)) for name in classes]
        self._numbers = {name: number for number, name in enumerate(names)}
        if isinstance(classes, str) or len(self._numbers) < len(names):
            raise UsageError("classes must be a list of names that all differ.")
        self._out = self._store = open_store(out)
        self._overwrite, self._pool = overwrite, ThreadPool(self._options.threads or cores())
        self._open: ExitStack | None = None
        self._copies: dict[tuple[str, int], Backlog] = {}
        self._id, self._highest_label = "", -1
        # Settled by the first batch.
        self._size: tuple[int, int]
        self._encoding: Encoding
        self._captioned: bool

    def __enter__(self) -> Self:
        if self._open or self._copies:
            raise UsageError("A ShardWriter writes one dataset. Make another.")
        if self._overwrite and holds_output(self._out):
            self._store = self._out.inside(STAGING)
        else:
            require_empty(self._out, "overwrite=True")
        with ExitStack() as stack:
            for store in dict.fromkeys([self._out, self._store]):
                stack.enter_context(store.writing("writer"))
            discard(self._store)  # what an overwrite that was killed left
            self._open = stack.pop_all()
        return self

    def write(
        self,
        images: Any,
        labels: Any = None,
        *,
        split: Literal["train", "validation", "test"] = "train",
        copy: int = 0,
        paired: bool = False,
        names: Sequence[str] | None = None,
        captions: Sequence[str] | None = None,
    ) -> None:
        """Add a batch. Its memory may be reused as soon as this returns.

        Args:
            images: uint8, grey or RGB: a NumPy, CuPy or torch batch (NHWC or NCHW), a DALI TensorList, or a list
                of single arrays, tensors or PIL images.
            labels: For each image a class's number or name, or its `.cls` as DALI's WebDataset reader gives it.
            split: Where they go.
            copy: Which copy of the training set they are of. `stream` reads one an epoch, so all must be as long.
            paired: That copy was made with SamplePairing, and is stored as `train_paired`.
            names: What each sample's JSON gives as its `source`. By default, its number in the copy.
            captions: Stored as `.txt`. Give them with every batch or with none.
        """
        if not self._open:
            raise UsageError("Call write() inside `with ShardWriter(out) as writer:`.")
        backend, stacks = as_stacks(images)
        count = sum(map(len, stacks))
        numbers = np.full(count, -1) if labels is None else as_class_numbers(labels, self._numbers)
        for what, given in ("labels", numbers), ("names", names), ("captions", captions):
            if given is not None and len(given) != count:
                raise UsageError(f"This batch has {count:,} images and {len(given):,} {what}.")
        if not count:
            return
        classes = len(self._numbers) or limits.CLASSES
        for label in numbers[(numbers < -1) | (numbers >= classes)]:
            raise UsageError(f"The label {label} is not a class's number, from 0 to {classes - 1:,}, or -1 for none.")
        if not self._copies:
            self._size, self._captioned = self._options.size or stacks[0].shape[1:3], captions is not None
            self._encoding = choose_encoding(self._options, self._size, backend.name)
        if self._captioned != (captions is not None):
            raise UsageError("Give captions with every batch or with none.")
        encoded, backlog = self._encode(backend, stacks), self._backlog(split, copy, paired)
        first = backlog.published + backlog.waiting
        texts = (
            Blobs.of([readable(str(text)).encode() for text in column])
            for column in (
                range(first, first + count) if names is None else names,
                () if captions is None else captions,
            )
        )
        backlog.add(encoded, Details(np.concatenate([part.sizes for part in encoded]), numbers, *texts))
        self._highest_label = max(self._highest_label, int(numbers.max()))
        enough = LOADER_WORKERS * samples_a_shard(self._sample_bytes)
        while backlog.waiting >= enough:
            self._id = self._id or secrets.token_hex(5)  # the pixels still to come are unknown
            backlog.publish(self._id, enough, LOADER_WORKERS)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        assert self._open
        with self._open:
            self._open = None
            try:
                if not error_type:
                    self._finish()
            finally:
                if self._store is not self._out or not Manifest.find(self._out):
                    discard(self._store)

    @property
    def _sample_bytes(self) -> int:
        return sample_bytes(self._size, self._options.grey, self._encoding)

    def _encode(self, backend: Backend, stacks: list[Array]) -> list[Blobs]:
        with backend.activate():
            if other := next((stack.shape[1:3] for stack in stacks if stack.shape[1:3] != self._size), None):
                if not self._options.size:
                    sizes = " and ".join(f"{height}x{width}" for height, width in (self._size, other))
                    raise UsageError(f"There are images of {sizes}. Give the writer size= to resize them all.")
                images = backend.gather([image for stack in stacks for image in stack])
                whole = draw_crops("none", False, np.zeros(len(images.shapes), np.uint64), images.shapes, self._size)
                stacks = [backend.crop(images, whole, self._size).stacked()]
            pixels = stacks[0] if len(stacks) == 1 else backend.xp.concatenate(stacks)
            return self._encoding.encode(backend.to_grey(pixels) if self._options.grey else pixels, backend, self._pool)

    def _backlog(self, split: str, copy: int, paired: bool) -> Backlog:
        if split not in SPLITS or not 0 <= copy < limits.COPIES:
            raise UsageError(f"split is one of {', '.join(SPLITS)}, and copy is from 0 to {limits.COPIES - 1}.")
        if split != TRAIN and (copy or paired):
            raise UsageError(f"The {split} split has one plain copy.")
        stored_as = TRAIN_PAIRED if paired else split
        if (split, copy) not in self._copies:
            assert self._open
            backlog = Backlog(self._store, stored_as, int(copy), self._encoding.format, self._size)
            self._copies[split, copy] = backlog
            self._open.callback(backlog.close)
        if self._copies[split, copy].split != stored_as:
            raise UsageError(f"Copy {copy} is either plain or paired. Give the other batches another copy=.")
        return self._copies[split, copy]

    def _finish(self) -> None:
        copies = sorted(self._copies.values(), key=lambda backlog: (_ORDER.index(backlog.split), backlog.copy))
        training = {each.copy: each.published + each.waiting for each in copies if each.split.startswith(TRAIN)}
        if not copies:
            raise AugpipeError(f"No images were written to {self._out.location}.")
        if len(set(training.values())) > 1:
            counts = ", ".join(f"copy {copy} has {count:,}" for copy, count in training.items())
            raise AugpipeError(f"Every copy must have as many samples: {counts}.")
        options = {
            "policy": "none",
            "copies": len(training),
            "paired_copies": sum(backlog.split == TRAIN_PAIRED for backlog in copies),
            "size": list(self._size),
            "crop": "none",
            "grey": self._options.grey,
            **encoding_options(self._encoding),
        }
        content = json.dumps([options, [(each.split, each.copy, each.digest()) for each in copies if each.waiting]])
        dataset_id = self._id or hashlib.sha256(content.encode()).hexdigest()[:10]
        for backlog in copies:
            if backlog.waiting:
                backlog.publish(dataset_id, backlog.waiting, default_shards(backlog.waiting, self._sample_bytes))
            backlog.close()
        classes = list(self._numbers) or list(map(str, range(self._highest_label + 1)))
        policy, shards = Policy.load(None).to_json(), [shard for backlog in copies for shard in backlog.shards]
        manifest = Manifest(
            installed_versions(), "ShardWriter", options, {"name": "none", **policy}, classes, 0, shards, []
        )
        if self._store is self._out:
            publish(self._out, manifest, {REJECTS: b""})
        else:
            move_in(self._out, manifest, {REJECTS: b""}, {})
