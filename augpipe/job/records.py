"""A rendered batch as samples: its images, with keys, labels, JSON and captions."""

import numpy as np

from augpipe.augmenter import PolicyTable
from augpipe.blobs import Blobs
from augpipe.job.checksums import content_digest
from augpipe.job.spec import SplitJob
from augpipe.kernels.checksums import checksums
from augpipe.kernels.text import Pick, compose
from augpipe.policy.crops import FLIP, HEIGHT, LEFT, TOP, WIDTH
from augpipe.render import Copy, Views
from augpipe.shards.draft import Samples
from augpipe.shards.records import json_escaped, label_members, sample_keys
from augpipe.sources import UNLABELLED, Index

_BOOLEANS, _SEPARATORS = Blobs.of([b"false", b"true"]), Blobs.of([b"", b"/"])
_QUOTE = b'"'


class Records:
    """Describes the outputs of one split."""

    def __init__(self, job: SplitJob, table: PolicyTable) -> None:
        self._job, self._labels = job, stored_labels(job.index)
        # Each step plain and mirrored, as the first op of a list and as a later one.
        texts = (table.describe(number, mirrored) for number in range(len(table.steps)) for mirrored in (False, True))
        self._ops = Blobs.of([b"", *(gap + text.encode() for text in texts for gap in (b"", b" "))])

    def texts(self, samples: np.ndarray) -> tuple[dict[str, Blobs], int]:
        """The source's captions and metadata, where it has any, and their `content_digest`."""
        index = self._job.index
        columns = {"caption": index.captions, "metadata": index.metadata}
        texts = {kind: index.read(spans[samples])[0] for kind, spans in columns.items() if len(spans)}
        return texts, sum(content_digest(samples, checksums(blobs)) for blobs in texts.values())

    def samples(
        self,
        batch: np.ndarray,
        first: int,
        kept: np.ndarray,
        copies: list[Copy],
        images: list[Blobs],
        views: Views,
        texts: dict[str, Blobs],
    ) -> Samples:
        """Copy after copy, those of the `batch` that were `kept`. It begins at position `first` of the shuffle."""
        samples, numbers, shape = batch[kept], np.array([copy.number for copy in copies]), views.partners.shape
        named, name_of = np.unique(np.append(views.partners, samples), return_inverse=True)
        names = self._names(named)
        box = [field for side in (LEFT, TOP, WIDTH, HEIGHT) for field in (views.crops[..., side], b",")]
        metadata = [(json_escaped(texts["metadata"], _text), kept)] if "metadata" in texts else []
        members = label_members(
            self._labels[samples],
            numbers,
            source=[_QUOTE, (names, name_of[-len(samples) :]), _QUOTE],
            crop=[b"[", *box[:-1], b"]"],
            flip=[(_BOOLEANS, views.crops[..., FLIP])],
            ops=[_QUOTE, self._op_list(views.steps, views.mirrored), _QUOTE],
            partner=[_QUOTE, (names, name_of[: -len(samples)].reshape(shape)), _QUOTE],
            partner_ops=[_QUOTE, self._op_list(views.partner_steps, views.partner_mirrored), _QUOTE],
            metadata=[_QUOTE, *metadata, _QUOTE],
        )
        if "caption" in texts:
            members["txt"] = [compose(shape, [(_as_utf8(texts["caption"]), kept)])]
        own, partners = np.tile(samples, len(copies)), views.partners.ravel()
        labels = self._labels[own], self._labels[np.where(partners < 0, own, partners)]
        keys = sample_keys(self._job.name, numbers, first + kept)
        return Samples.of(keys, {self._job.encoding.format: images, **members}, *labels)

    def _names(self, samples: np.ndarray) -> Blobs:
        """As `Index.name` gives them, escaped for JSON. `samples` ascend, and a first one of -1 has no name."""
        index, real = self._job.index, samples[samples >= 0]
        files, members, each = index.files.take(index.origins[real]), index.members.take(real), np.arange(len(real))
        slash = _SEPARATORS, (files.sizes > 0) & (members.sizes > 0)
        names = compose(each.shape, [(files, each), slash, (members, each)])
        names = Blobs(names.data, np.append(np.zeros(len(samples) - len(real), np.int64), names.starts))
        return json_escaped(names, lambda name: name.decode(errors="backslashreplace"))

    def _op_list(self, steps: np.ndarray, mirrored: np.ndarray) -> Pick:
        fired = steps >= 0
        return self._ops, np.where(fired, 1 + 4 * steps + 2 * mirrored + (np.cumsum(fired, -1) > 1), 0)


def stored_labels(index: Index) -> np.ndarray:
    """A row for each sample, as the shards' tables have it."""
    if index.target == "class":
        return index.labels
    if len(index.targets):
        return index.targets
    missing = np.nan if index.target == "number" else UNLABELLED
    return np.full((len(index), max(len(index.target_names), 1)), missing)


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace")


def _as_utf8(texts: Blobs) -> Blobs:
    if texts.data[: texts.starts[-1]].max(initial=0) < 128:
        return texts
    return Blobs.of([_text(data.tobytes()).encode() for data in texts.each()])
