"""Reading spans from a store by name."""

import numpy as np

from augpipe.blobs import Blobs


def read(store, entries, spans, stamped=True):
    """The bytes of each (name, offset, size), and the failures."""
    numbers = {entry.name: number for number, entry in enumerate(entries)}
    names = Blobs.of([entry.name.encode() for entry in entries])
    files, offsets = np.array([(numbers[name], offset) for name, offset, _ in spans]).T
    into, stamps = Blobs.of([b"?" * size for *_, size in spans]), np.array([entry.stamp for entry in entries])
    failures = store.read_spans(names, files, offsets, into, stamps if stamped else None)
    return [blob.tobytes() for blob in into.each()], failures
