"""JSON and JSON Lines, in the shapes in which they list images."""

import json
from collections.abc import Sequence
from typing import Any

from augpipe.errors import AugpipeError
from augpipe.sources.deciding.text_tables import Sheet
from augpipe.sources.names import is_plainly_a_split

_MOST_FIELDS = 10_000


def parse_json_lines(text: str, name: str) -> Sheet | None:
    records, lines, problem = [], [], None
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line.strip():
            try:
                records.append(json.loads(line))
                lines.append(number)
            except (ValueError, RecursionError) as error:
                problem = problem or AugpipeError(f"{name}, line {number} is not JSON: {getattr(error, 'msg', error)}.")
    sheet = _from_items(records, lines)
    return sheet and sheet._replace(problem=problem)


def parse_json(text: str, name: str) -> Sheet | None:
    """Records; {image: label}; {class: [images]}; {split: any of these}; or COCO's images and their categories."""
    try:
        return _from_items(_items(json.loads(text)))
    except (ValueError, RecursionError):
        return parse_json_lines(text, name)


def _items(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    if all(isinstance(document.get(key), list) for key in ("images", "annotations")):
        return _coco(document)
    nested = {key: value for key, value in document.items() if isinstance(value, list | dict)}
    if (
        splits := [key for key in nested if is_plainly_a_split(key)]
        if 2 * sum(map(is_plainly_a_split, nested)) > len(nested)
        else []
    ):
        named = (
            key
            for key in nested
            if isinstance(nested[key], type(nested[splits[0]])) and key not in ("classes", "labels")
        )
        return [_record(item) | {"split": key} for key in named for item in _items(nested[key])]
    tables = [
        value for value in nested.values() if isinstance(value, list) and value and isinstance(value[0], list | dict)
    ]
    if len(tables) == 1:
        return tables[0]
    if len(nested) == 1 and isinstance(only := next(iter(nested.values())), dict) and len(only) > len(document):
        return _items(only)
    if nested and all(isinstance(value, list) for value in document.values()):
        listed = [item for value in document.values() for item in value]
        if all(isinstance(item, str) for item in listed) and len(set(listed)) == len(listed) > 1.5 * len(document):
            return [{"file": item, "label": key} for key, value in document.items() for item in value]
    return [
        {"file": key, **(value if isinstance(value, dict) else {"label": value})} for key, value in document.items()
    ]


def _record(item: Any) -> dict[str, Any]:
    if isinstance(item, list):
        return dict(zip(["file", "label", *map(str, range(3, len(item) + 1))], item))
    return item if isinstance(item, dict) else {"file": item}


def _coco(document: dict[str, Any]) -> list[dict[str, Any]]:
    def by_id(key: str, field: str) -> dict[str, Any]:
        return {str(item.get("id")): item.get(field) for item in document.get(key) or () if isinstance(item, dict)}

    files, categories = by_id("images", "file_name"), by_id("categories", "name")
    rows = []
    for note in (note for note in document["annotations"] if isinstance(note, dict)):
        row = {"file": files.get(str(note.get("image_id")))}
        if "category_id" in note:
            row["label"] = categories.get(str(note["category_id"]), note["category_id"])
        rows.append(row | {key: value for key, value in note.items() if key not in ("id", "image_id", "category_id")})
    return rows


def _from_items(items: list[Any], lines: Sequence[int] = ()) -> Sheet | None:
    records = [_flat(_record(item)) for item in items]
    header = list(dict.fromkeys(title for record in records for title in record))
    if not records or len(header) > _MOST_FIELDS or len(header) * len(records) > 64 * sum(map(len, records)):
        return None
    return Sheet(header, [[record.get(title) for title in header] for record in records], lines)


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested field is titled by its path, as in annotation.class."""
    flat: dict[str, Any] = {}
    for title, value in record.items():
        flat |= _flat(value, f"{prefix}{title}.") if isinstance(value, dict) else {f"{prefix}{title}": value}
    return flat
