"""A batch of samples: decode once, then crop, policy and pairing for every copy."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from augpipe.concurrency import StageClock, ThreadPool
from augpipe.dali.decoder import DecodeError, Decoder
from augpipe.errors import AugpipeError
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images, packed
from augpipe.kernels.portable import Array
from augpipe.policy.draws import PolicyTable
from augpipe.policy.pairing import Partners
from augpipe.render.partners import VARIETY, Matches, match
from augpipe.render.pictures import Picture, load_pictures
from augpipe.render.recipe import Copy, Recipe
from augpipe.render.regions import narrow
from augpipe.render.views import ViewPlan, plan_views
from augpipe.sources import Index

T = TypeVar("T")

# Copies are made a few at a time: within the CPU's cache, or enough to fill a GPU.
_GROUP_BYTES = {"cpu": 2 << 20, "gpu": 256 << 20}


class Views(NamedTuple):
    """What was done to each output, as arrays of (copies, samples, ...)."""

    crops: np.ndarray
    steps: np.ndarray
    mirrored: np.ndarray
    partners: np.ndarray  # a sample, or -1
    partner_steps: np.ndarray
    partner_mirrored: np.ndarray


@dataclass
class Rendered(Generic[T]):
    kept: np.ndarray  # positions among the samples asked for
    rejects: dict[int, str]  # by sample
    digest: int  # of the bytes that were read
    outputs: list[T]  # what `finish` made of each group of copies
    views: Views | None  # None if nothing was kept


class Renderer:
    """Several threads may render at once; each gets a graph of its own."""

    def __init__(
        self,
        index: Index,
        recipe: Recipe,
        backend: Backend,
        capacity: int,
        pairing: bool,
        pool: ThreadPool | None = None,
        clock: StageClock | None = None,
    ) -> None:
        self.index, self.recipe, self.backend, self.pool = index, recipe, backend, pool or ThreadPool()
        self.table, self.clock = PolicyTable(recipe.policy), clock or StageClock()
        self._partners = Partners(recipe.partner, index.labels) if pairing else None
        self._capacity = capacity * (1 + VARIETY * (pairing and recipe.partner != "any"))
        self._thread = threading.local()

    def render(
        self, samples: np.ndarray, windows: np.ndarray, copies: list[Copy], finish: Callable[[Array], T]
    ) -> Rendered[T]:
        """`windows` numbers each sample's window, in order. `finish` gets pixels, copy after copy."""
        if not hasattr(self._thread, "decoder"):
            self._thread.decoder = Decoder(self.backend, self._capacity, self.pool.size)
        refused: set[int] = set()
        while True:
            try:
                return self._render(samples, windows, copies, finish, refused)
            except _RefusedError as error:
                refused |= error.samples

    def _render(
        self,
        samples: np.ndarray,
        windows: np.ndarray,
        copies: list[Copy],
        finish: Callable[[Array], T],
        refused: set[int],
    ) -> Rendered[T]:
        def load(wanted: np.ndarray) -> tuple[list[Picture | str], int]:
            return load_pictures(self.index, wanted, self.recipe, refused, self.pool, self.clock)

        loaded, digest = load(samples)
        kept = np.flatnonzero([isinstance(item, Picture) for item in loaded])
        members = [item for item in loaded if isinstance(item, Picture)]
        rejects = {sample: item for sample, item in zip(samples.tolist(), loaded) if isinstance(item, str)}
        if not members:
            return Rendered(kept, rejects, digest, [], None)
        with self.clock("augment"):
            matches = Matches(np.zeros((0, len(kept)), np.int64), [], np.zeros(0, np.int64))
            if paired := [copy.number for copy in copies if copy.paired]:
                assert self._partners
                seed = self.recipe.seed
                matches = match(
                    self._partners, samples[kept], windows[kept], np.array(paired), seed, lambda s: load(s)[0]
                )
            plan = plan_views(self.recipe, self.table, members, windows[kept], copies, matches)
        pictures = members + matches.guests
        with self.backend.in_background(), ExitStack() as held:
            with self.clock("decode"):
                sources, crops = self._decode(pictures, plan, held)
            outputs = self._copies(sources, plan, crops, finish)
        return Rendered(kept, rejects, digest, outputs, self._describe(pictures, plan))

    def _decode(self, pictures: list[Picture], plan: ViewPlan, held: ExitStack) -> tuple[Images, np.ndarray]:
        """The pictures on the device, and the crops relative to what was decoded of them."""
        decoder, parts = self._thread.decoder, []
        for_dali = np.array([picture.content.ndim == 1 for picture in pictures])
        contents, shapes, crops = narrow(pictures, plan, self.pool)
        if encoded := [content for content in contents if content.ndim == 1]:
            try:
                parts.append(held.enter_context(decoder.decode(encoded)))
            except DecodeError as error:
                if culprits := np.flatnonzero(for_dali)[decoder.culprits(encoded)].tolist():
                    raise _RefusedError({pictures[position].sample for position in culprits}) from None
                raise AugpipeError(f"DALI failed on a batch, but on none of its images: {error}") from None
            if not np.array_equal(parts[0].shapes, shapes[for_dali]):
                raise AugpipeError("DALI decoded an image to another size than its header gives.")
        if on_host := [content.ravel() for content in contents if content.ndim == 3]:
            parts.append(Images(self.backend.xp.asarray(np.concatenate(on_host)), packed(shapes[~for_dali])[0]))
        return self.backend.gather(parts).pick(np.argsort(np.argsort(~for_dali, kind="stable"))), crops

    def _copies(self, sources: Images, plan: ViewPlan, crops: np.ndarray, finish: Callable[[Array], T]) -> list[T]:
        backend, recipe = self.backend, self.recipe
        copies, members = plan.own.shape
        step = max(1, _GROUP_BYTES[backend.name] // (members * recipe.image_bytes))
        firsts = [*plan.own[:, 0].tolist(), len(crops)]
        with self.clock("augment"):
            group_start = plan.own[::step, 0][np.searchsorted(plan.own[::step, 0], plan.blends, "right") - 1]
            rows = self.table.rows(plan.draw, *recipe.size, plan.blends - group_start)
        outputs = []
        for start in range(0, copies, step):
            stop = min(start + step, copies)
            views = slice(firsts[start], firsts[stop])
            with self.clock("crop"):
                images = backend.crop(sources.pick(plan.pictures[views]), crops[views], recipe.size)
                backend.synchronize()
            with self.clock("augment"):
                if self.table.slots:
                    images = backend.apply(images, rows[views])
                if (plan.partners[start:stop] != plan.own[start:stop]).any():
                    own = images.pick(plan.own[start:stop].ravel() - views.start)
                    images = backend.mix(own, plan.mixes(start, stop, recipe), images)
                pixels = backend.to_grey(images.stacked()) if recipe.grey else images.stacked()
                backend.synchronize()
            outputs.append(finish(pixels))
        return outputs

    def _describe(self, pictures: list[Picture], plan: ViewPlan) -> Views:
        samples = np.array([picture.sample for picture in pictures])[plan.pictures]
        steps, mirrored, own = plan.draw.steps, plan.draw.mirrored, plan.own
        paired = plan.partners != own
        blended = np.where(self.table.blends(steps[own]).any(-1), samples[plan.blends[own]], -1)
        partner_steps = np.where(paired[..., None], steps[plan.partners], -1)
        partners = np.where(paired, samples[plan.partners], blended)
        return Views(plan.crops[own], steps[own], mirrored[own], partners, partner_steps, mirrored[plan.partners])


class _RefusedError(Exception):
    """DALI refuses these samples: render again, with the host's decoder for them."""

    def __init__(self, samples: set[int]) -> None:
        self.samples = samples
