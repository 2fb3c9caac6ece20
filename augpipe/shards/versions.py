"""The versions of what decides an output's pixels."""

import sys
from importlib.metadata import Distribution, version
from pathlib import Path

from augpipe import __version__

# Each is published under another name for each CUDA version. DALI's decoders are nvImageCodec's.
_CUDA_BUILDS = "nvidia_dali_*cuda*.dist-info", "nvidia_nvimgcodec_cu*.dist-info"


def installed_versions() -> dict[str, str]:
    """By the name of the package."""
    folders = (path for folder in reversed(sys.path) for pattern in _CUDA_BUILDS for path in Path(folder).glob(pattern))
    builds = {build.name.replace("_", "-"): build.version for build in map(Distribution.at, folders)}
    libraries = builds | {name: version(name) for name in ("numpy", "pillow", "simplejpeg")}
    return {"augpipe": __version__, **dict(sorted(libraries.items()))}
