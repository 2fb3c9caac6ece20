"""Options, declared once for the command line, TOML files and Python."""

from augpipe.options.images import ImageOptions
from augpipe.options.job import JobOptions
from augpipe.options.search import EvaluateOptions, ModelOptions, SearchOptions
from augpipe.options.sources import SourceOptions
from augpipe.options.stream import StreamOptions

__all__ = [
    "EvaluateOptions",
    "ImageOptions",
    "JobOptions",
    "ModelOptions",
    "SearchOptions",
    "SourceOptions",
    "StreamOptions",
]
