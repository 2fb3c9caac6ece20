"""The data and model that a search or a scoring works on."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from augpipe.errors import AugpipeError
from augpipe.gpu import choose_backend
from augpipe.kernels.backend import Backend
from augpipe.options import ModelOptions
from augpipe.policy.files import SMALL_SIDE
from augpipe.progress import log
from augpipe.render.recipe import USUAL_SIZE
from augpipe.render.survey import survey
from augpipe.search.data import LabelledImages, load_images, searchable, split
from augpipe.search.dose import DoseRule
from augpipe.search.fitting import fit
from augpipe.search.models import Network, load_network
from augpipe.search.probe import Probe
from augpipe.sources import ReadOptions, Source, temporary_dataset

_SCRATCH_SIZE = 64, 64


def torch_backend(device: str) -> Backend:
    """The checked device, if torch can use it too."""
    backend = choose_backend(device)
    if backend.device_id is not None and not torch.cuda.is_available():
        problem = "There is a GPU, but this torch cannot use it. Install a CUDA build of torch"
        if device != "auto":
            raise AugpipeError(f"{problem}, or use --device cpu.")
        log.warning("%s. Going on with the CPU.", problem)
        backend = choose_backend("cpu")
    log.info("Using the %s.", backend.description)
    return backend


@dataclass(frozen=True)
class Workbench:
    """The decoded images and the unfitted model of one search or scoring."""

    data: LabelledImages
    network: Network | None
    options: ModelOptions
    described: dict[str, object]
    small: bool  # the source's own images, not those scaled for the model
    dose_rule: DoseRule

    @classmethod
    def load(cls, source: Source, options: ModelOptions, backend: Backend) -> "Workbench":
        with temporary_dataset(source, ReadOptions.of(options)) as dataset:
            index, seen = dataset.train, survey(dataset.train, options.levels)
            native = seen.size
            network = None if options.model == "scratch" else load_network(options)
            taken = (network.size or USUAL_SIZE) if network else options.input_size or _SCRATCH_SIZE
            # Small images are augmented as they will be stored, and enlarged for the model afterwards.
            size = native if native and max(native) <= max(taken) else taken
            rng = np.random.default_rng(options.seed)
            data = searchable(load_images(index, size, seen, options.max_images, backend, rng))
        described = {
            "name": dataset.name,
            "fingerprint": index.fingerprint(),
            "images": len(index),
            "images_used": len(data),
            "classes": len(data.classes),
            "size": list(size),
        }
        small = native is not None and max(native) <= SMALL_SIDE
        return cls(data, network, options, described, small, DoseRule.of(len(index), small))

    def on(self, backend: Backend) -> "Workbench":
        pixels = backend.xp.asarray(self.data.backend.to_host(self.data.pixels))
        return replace(self, data=replace(self.data, backend=backend, pixels=pixels))

    def probe(self, fold: int = 0) -> tuple[Probe, str]:
        """A model fitted on one split, with the rest to score on; and how it was fitted."""
        seed = self.options.seed + fold
        fitting, held_out = split(self.data, self.options.fit_share, np.random.default_rng(seed))
        model, how = fit(self.network.fresh() if self.network else None, fitting, self.options, seed)
        return Probe(model, held_out, seed), how
