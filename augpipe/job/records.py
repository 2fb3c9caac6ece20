"""The members of a sample beside its image: key, label, JSON and caption."""

import json
from json.encoder import encode_basestring_ascii as json_string

import numpy as np

from augpipe.blobs import Blobs
from augpipe.job.spec import SplitJob
from augpipe.kernels.text import Field, Pick, compose
from augpipe.policy.crops import FLIP, HEIGHT, LEFT, TOP, WIDTH
from augpipe.policy.draws import PolicyTable
from augpipe.render import Views
from augpipe.render.pictures import content_digest
from augpipe.shards.manifest import TRAIN
from augpipe.text import readable

_BOOLEANS = Blobs.of([b"false", b"true"])


class Records:
    """Every JSON has the same keys and types, and no null or empty list: Hugging Face needs that."""

    def __init__(self, job: SplitJob, table: PolicyTable) -> None:
        self._job = job
        # Each step plain and mirrored, as the first op of a list and as a later one.
        texts = (table.describe(number, mirrored) for number in range(len(table.steps)) for mirrored in (False, True))
        self._ops = Blobs.of([b"", *(gap + text.encode() for text in texts for gap in (b"", b" "))])

    def texts(self, samples: np.ndarray) -> tuple[dict[str, list[str]], int]:
        """The source's captions and metadata, where it has any, and their `content_digest`."""
        index, texts, digest = self._job.index, {}, 0
        for kind, spans in ("caption", index.captions), ("metadata", index.metadata):
            if len(spans):
                blobs, _ = index.read(spans[samples])
                texts[kind] = [data.tobytes().decode("utf-8-sig", "replace") for data in blobs.each()]
                digest += content_digest(samples, blobs)
        return texts, digest

    def members(
        self, samples: np.ndarray, positions: np.ndarray, views: Views, texts: dict[str, list[str]]
    ) -> tuple[Blobs, dict[str, Blobs]]:
        """Keys and members, copy after copy."""
        job, shape = self._job, views.partners.shape
        copies, labels, own = (
            np.array([[copy.number] for copy in job.copies]),
            job.index.labels[samples],
            np.arange(len(samples)),
        )
        named, name_of = np.unique(np.append(views.partners, samples), return_inverse=True)
        names = Blobs.of([json_string(self._name(sample)).encode() for sample in named.tolist()])
        metadata = Blobs.of([json_string(text).encode() for text in texts.get("metadata", [""])])
        box = [field for side in (LEFT, TOP, WIDTH, HEIGHT) for field in (views.crops[..., side], b",")]
        record: list[Field] = [
            *(b'{"source":', (names, name_of[-len(samples) :])),
            *(b',"label":', labels, b',"copy":', copies),
            *(b',"crop":[', *box[:-1], b'],"flip":', (_BOOLEANS, views.crops[..., FLIP])),
            *(b',"ops":"', self._op_list(views.steps, views.mirrored)),
            *(b'","partner":', (names, name_of[: -len(samples)].reshape(shape))),
            *(b',"partner_ops":"', self._op_list(views.partner_steps, views.partner_mirrored)),
            *(b'","metadata":', (metadata, own if "metadata" in texts else 0), b"}"),
        ]
        members = {"cls": compose(shape, [labels]), "json": compose(shape, record)}
        if "caption" in texts:
            members["txt"] = compose(shape, [(Blobs.of([text.encode() for text in texts["caption"]]), own)])
        prefix: list[Field] = [b"c", copies] if job.name == TRAIN else [job.name.encode()]
        return compose(shape, [*prefix, b"_", positions]), members

    def _name(self, sample: int) -> str:
        return readable(self._job.index.name(sample)) if sample >= 0 else ""

    def _op_list(self, steps: np.ndarray, mirrored: np.ndarray) -> Pick:
        fired = steps >= 0
        return self._ops, np.where(fired, 1 + 4 * steps + 2 * mirrored + (np.cumsum(fired, -1) > 1), 0)


def reject_line(split: str, source: str, reason: str) -> str:
    return json.dumps({"split": split, "source": readable(source), "reason": reason}) + "\n"
