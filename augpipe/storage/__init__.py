"""Folders, buckets and web addresses behind one small interface."""

from augpipe.storage.locate import Location, is_url, open_store, redact
from augpipe.storage.store import Draft, Entry, RangeFile, Store

__all__ = ["Draft", "Entry", "Location", "RangeFile", "Store", "is_url", "open_store", "redact"]
