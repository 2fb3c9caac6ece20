"""Telling stored datasets from sources of images."""

import os
from collections.abc import Sequence
from typing import cast

from augpipe.errors import AugpipeError, UsageError
from augpipe.loading.feeds import Feed
from augpipe.loading.online import OnlineFeed
from augpipe.loading.stored import StoredFeed
from augpipe.options.stream import SampleOptions
from augpipe.shards.manifest import Manifest, NoDatasetError
from augpipe.sources import Source, in_memory
from augpipe.storage import OWN_FOLDER, Location, Store, is_url, open_store


def open_feed(source: Source, options: SampleOptions) -> Feed:
    """Stored datasets are read a copy an epoch, with or without a policy. Anything else needs one."""
    if in_memory(source):
        if options.policy is None:
            raise UsageError('To stream from images in memory, give policy=; policy="none" leaves them as they are.')
        return OnlineFeed(source, options)
    places = cast(Sequence[Location], [source] if isinstance(source, str | os.PathLike) else source)
    if not places:
        raise UsageError("The list of datasets is empty.")
    if options.policy is None:
        return StoredFeed([_open_dataset(place) for place in places], options)
    stored = [_dataset_if_any(place) for place in places]
    if not any(stored):
        return OnlineFeed(source, options)
    if not all(stored):
        raise UsageError("Some of these are stored datasets and some are images. Materialize the images first.")
    return StoredFeed([dataset for dataset in stored if dataset], options)


def _open_dataset(place: Location) -> tuple[Store, Manifest]:
    store = open_store(place)
    try:
        return store, Manifest.read(store)
    except NoDatasetError as error:
        raise NoDatasetError(f"{error} To stream from images, give policy=.") from None


def _dataset_if_any(place: Location) -> tuple[Store, Manifest] | None:
    if not (is_url(place) or os.path.isdir(os.path.expanduser(place))):
        return None
    store = open_store(place)
    try:
        return store, Manifest.read(store)
    except (AugpipeError, OSError):
        # A source may have a manifest.json of its own. A job's state shows that this is a broken output instead.
        if not str(place).startswith("http") and any(store.walk(OWN_FOLDER)):
            raise
        return None
