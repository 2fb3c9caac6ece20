"""Folders, buckets and web addresses behind one small interface."""

from augpipe.addresses import Location, is_url, redact
from augpipe.storage.locate import Listing, find, locate_file, open_store
from augpipe.storage.ranges import RangeFile
from augpipe.storage.scratch import Scratch
from augpipe.storage.store import OWN_FOLDER, WHOLE, ChangedError, Draft, Entry, Store

__all__ = [
    "OWN_FOLDER",
    "WHOLE",
    "ChangedError",
    "Draft",
    "Entry",
    "Listing",
    "Location",
    "RangeFile",
    "Scratch",
    "Store",
    "find",
    "is_url",
    "locate_file",
    "open_store",
    "redact",
]
