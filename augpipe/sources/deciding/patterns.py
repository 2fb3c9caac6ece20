"""Labels in file names: --label-pattern, and finding a pattern to suggest."""

import re
from collections import Counter

from augpipe.sources.classes import normal
from augpipe.sources.deciding.text_tables import spread
from augpipe.sources.listing.inventory import Inventory
from augpipe.sources.names import is_generic, is_plainly_a_split
from augpipe.sources.stops import flag, some

_USUAL = (
    r"^(\D+?)[-_. ]*\(?\d+\)?\.\w+$",  # cat.0.jpg, great_pyrenees_12.jpg, rose (3).png
    r"^([A-Za-z]+)[-_. \d]",
    r"[-_ ]([A-Za-z]+)\.\w+$",  # 0001_cat.jpg
    r"^(\d+)[-_]",
    r"[-_](\d+)\.\w+$",
)


def match_names(inventory: Inventory, pattern: str) -> list[str]:
    """Each image's label, or nothing. A pattern with a slash is looked for in the path, any other in the name."""
    search = re.compile(pattern).search
    on_paths = "/" in re.sub(r"\[\^[^\]]*\]", "", pattern)
    matches = (search(normal(name if on_paths else name.rpartition("/")[2])) for name in inventory.names)
    return [normal(match[1] or "") if match else "" for match in matches]


def suggestions(inventory: Inventory, images: list[int]) -> list[str]:
    """A note, if a usual pattern sorts these images into a few classes."""
    names = [inventory.name(image).rpartition("/")[2] for image in spread(images)]
    for pattern in _USUAL:
        found = Counter(match[1] if (match := re.search(pattern, name)) else "" for name in names)
        is_telling = not any(is_generic(label) or is_plainly_a_split(label) for label in found)
        if "" not in found and 1 < len(found) <= len(names) // 2 and is_telling:
            return [f"If the file names give the classes ({some(sorted(found))}), use {flag('label-pattern', pattern)}"]
    return []
