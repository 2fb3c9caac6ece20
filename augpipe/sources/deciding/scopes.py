"""The images that a table may be about, and the ways in which it may name them. Each is built when first needed."""

import re
from collections import defaultdict
from functools import cached_property

import numpy as np

from augpipe.sources.deciding.layout import Layout
from augpipe.sources.deciding.matching import Aliases, ImageNames
from augpipe.sources.listing.inventory import Inventory, path_of
from augpipe.sources.listing.members import stem_of

Scope = tuple[str, str | None]  # the images below a folder, and of those perhaps one split's


class Scopes:
    """Shared by all of a source's tables."""

    def __init__(self, inventory: Inventory, layout: Layout) -> None:
        self._inventory, self._layout = inventory, layout
        self._names: dict[Scope, ImageNames] = {}
        self._images: dict[Scope, np.ndarray] = {}

    @cached_property
    def _places_under(self) -> dict[str, list[int]]:
        under = defaultdict(list)
        for place, code in self._inventory.places.items():
            for depth in range(len(place) + 1):
                under[path_of(place[:depth])].append(code)
        return dict(under)

    @cached_property
    def _images_in(self) -> list[np.ndarray]:
        codes = self._inventory.place_codes
        return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])

    def has_images(self, folder: str) -> bool:
        return folder in self._places_under

    def outwards(self, folder: str) -> list[str]:
        """The nearest folder that holds images, then the whole source. A split's folder says nothing of the others."""
        while not self.has_images(folder):
            folder = folder.rpartition("/")[0]
        places = self._places_under[folder]
        is_a_splits = self._layout.split_by and len({self._layout.splits[code] for code in places}) == 1
        return [folder] if is_a_splits or len(places) == len(self._inventory.places) else [folder, ""]

    def images(self, scope: Scope) -> np.ndarray:
        if scope not in self._images:
            folder, split = scope
            places = [code for code in self._places_under[folder] if split in (None, self._layout.splits[code])]
            self._images[scope] = np.concatenate([np.zeros(0, np.int64), *(self._images_in[code] for code in places)])
        return self._images[scope]

    def by_name(self, scope: Scope) -> ImageNames:
        if scope not in self._names:
            root = self._inventory.root.rpartition("/")[2]
            self._names[scope] = ImageNames(self._inventory.names, self.images(scope).tolist(), scope[0], root)
        return self._names[scope]

    @cached_property
    def by_number(self) -> Aliases:
        """1 for image_0001.jpg, where every image has a number of its own."""
        found = (re.search(r"(?<!\d)\d+$", stem_of(name)) for name in self._inventory.names)
        aliases = Aliases((match[0], image) for image, match in enumerate(found) if match)
        return aliases if len(aliases) == len(self._inventory) else Aliases([])

    @cached_property
    def by_folder(self) -> Aliases:
        """By the numbered folder of a study, a clip or a patient."""
        return Aliases(
            (name, image)
            for place, code in self._inventory.places.items()
            for name in {step.name for step in place if re.search(r"\d", step.name)}
            for image in self._images_in[code].tolist()
        )

    @cached_property
    def folder_names(self) -> set[str]:
        return {step.name for place in self._inventory.places for step in place}
