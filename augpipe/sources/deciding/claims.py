"""What tables say of images' labels, and merging what several say."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.sources.deciding.columns import Chosen
from augpipe.sources.deciding.targets import NO_LABEL, Targets
from augpipe.sources.listing.inventory import Inventory
from augpipe.sources.stops import exactly, flag, some, stop
from augpipe.sources.tables import COMPANIONS, Column, Table

FOLDERS, PATTERN, NOWHERE = "folder names", "--label-pattern", "nowhere"  # where labels come from, besides tables


class Claim(NamedTuple):
    """The labels that one table gives to images of one split."""

    table: Table
    columns: list[Column]
    rows: np.ndarray
    codes: np.ndarray  # for each of the rows

    @classmethod
    def of(cls, table: Table, columns: list[Column], inside: np.ndarray, targets: Targets) -> "Claim":
        """`inside` is true for the split's images."""
        if table.problem:
            raise table.problem
        rows = np.flatnonzero(inside[table.images])
        return cls(table, columns, rows, targets.of_columns(table, columns)[rows])

    @property
    def images(self) -> np.ndarray:
        return self.table.images[self.rows]

    @property
    def field(self) -> str:
        """Its columns, as --label-field names them."""
        return ",".join(column.option for column in self.columns)


class Merged(NamedTuple):
    """The labels of several claims together."""

    codes: np.ndarray  # for every image of the source
    claims: list[Claim]  # without those that only repeat others
    faults: dict[int, str]

    @property
    def origin(self) -> str:
        table, columns = self.claims[0][:2]
        where = some(dict.fromkeys(claim.table.name for claim in self.claims), 3)
        if table.name == COMPANIONS and columns[0].title == "cls":
            return where
        titles = some((repr(column.title) if column.title else column.option for column in columns), 3)
        return f"column{'s' * (len(columns) > 1)} {titles} of {where}"


def clear_claims(choices: Sequence[tuple[Table, Chosen]], inside: np.ndarray, targets: Targets) -> list[Claim]:
    """A table whose label columns are plain settles the images that it names. Any other must be clear by itself."""
    claims: list[Claim] = []
    settled = np.zeros(len(inside), bool)
    for table, chosen in sorted(
        choices, key=lambda choice: (choice[0].by_chance, -choice[1].clarity, choice[0].has_boxes)
    ):
        if table.by_chance and (claims or not chosen.sure):
            continue
        if settled[table.images].any() and (chosen.doubt or not chosen.sure):
            continue
        if table.has_boxes and settled[table.images].all():
            continue
        if table.problem and not settled[table.images].all():
            raise table.problem
        if chosen.doubt:
            raise chosen.doubt
        if not chosen.columns:
            continue
        if not chosen.clarity and not targets.is_explicit:
            _require_repeats(table, chosen.columns[0])
        if ((claim := Claim.of(table, chosen.columns, inside, targets)).codes != NO_LABEL).any():
            claims.append(claim)
            settled[table.images] |= chosen.clarity > 0
    return claims


def _require_repeats(table: Table, column: Column) -> None:
    values = set(map(str, column.values))
    are_numbers = any(value.replace(".", "").lstrip("-").isdigit() for value in values)
    if len(values) == len(column.values) >= 20 and not are_numbers:
        raise stop(
            f"{table.name}: every image has another value in the column {column.option!r}.",
            ("If each is a class", flag("target", "class")),
            ("If they are not labels", flag("exclude", exactly(table.name))),
        )


def merge(claims: list[Claim], inventory: Inventory, targets: Targets) -> Merged:
    merged = Merged(np.full(len(inventory), NO_LABEL, np.int32), [], {})
    owners = np.zeros(len(inventory), np.int32)
    for claim in claims:
        images, codes = _one_row_each(claim, inventory, targets, merged.faults)
        before = merged.codes[images]
        if (at := disagreement(before, codes, targets)) is not None:
            tables = merged.claims[owners[images[at]]].table, claim.table
            raise stop(
                f"{tables[0].name} and {tables[1].name} give {inventory.name(images[at])} different labels.",
                *(
                    (
                        f"To follow {table.name}",
                        flag("exclude", exactly(other.name)) if table.split else as_only_table(inventory, table),
                    )
                    for table, other in (tables, tables[::-1])
                ),
            )
        if (new := (before == NO_LABEL) & (codes != NO_LABEL)).any():
            merged.codes[images[new]] = translated(codes[new], pairing(codes, before))
            owners[images[new]] = len(merged.claims)
            merged.claims.append(claim)
    return merged


def as_only_table(inventory: Inventory, table: Table) -> str:
    return flag("labels", f"{inventory.root}/{table.name}")


def _one_row_each(
    claim: Claim, inventory: Inventory, targets: Targets, faults: dict[int, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Rows that give one image different labels are joined for --target labels, and otherwise reject it."""
    table = claim.table
    images, first, inverse = np.unique(claim.images, return_index=True, return_inverse=True)
    codes = claim.codes[first]
    others = defaultdict(list)
    for row in np.flatnonzero(codes[inverse] != claim.codes).tolist():
        others[inverse[row]].append(row)
    if not targets.is_explicit and len(others) > max(2, len(images) // 10):
        example = inventory.name(images[next(iter(others))])
        raise stop(
            f"{table.name} gives {len(others):,} images several labels, such as {example}.",
            ("If that is meant", flag("target", "labels")),
            ("To reject those images", flag("target", "class")),
        )
    for n, rows in others.items():
        if targets.kind == "labels":
            labels = {label for code in claim.codes[[first[n], *rows]] for label in targets.labels(code)}
            codes[n] = targets.code(tuple(sorted(labels)))
        else:
            a, b = (table.lines[row] if table.lines else row + 1 for row in claim.rows[[first[n], rows[0]]])
            faults[int(images[n])] = f"{table.name} gives it two labels, on lines {a} and {b}"
    return images, codes


def code_pairs(ours: np.ndarray, theirs: np.ndarray) -> list[tuple[int, int, int]]:
    """The pairs of codes that occur together, the commonest first, each with a position where it does."""
    both = np.flatnonzero((ours != NO_LABEL) & (theirs != NO_LABEL))
    packed = ours[both].astype(np.int64) << 32 | theirs[both]
    _, first, counts = np.unique(packed, return_index=True, return_counts=True)
    at = both[first[np.argsort(-counts, kind="stable")]]
    return list(zip(ours[at].tolist(), theirs[at].tolist(), at.tolist()))


def disagreement(ours: np.ndarray, theirs: np.ndarray, targets: Targets) -> int | None:
    """A position at which they differ. Class numbers and class names agree if they pair off."""
    pairs = code_pairs(ours, theirs)
    if targets.kind != "class":
        return next((at for a, b, at in pairs if targets.names(a) != targets.names(b)), None)
    named = [(targets.values[a].name, targets.values[b].name, at) for a, b, at in pairs]
    own = {a for a, _, _ in named}
    forwards: dict[str, str] = {}
    backwards: dict[str, str] = {}
    for a, b, at in named:
        if (a != b and b in own) or forwards.setdefault(a, b) != b or backwards.setdefault(b, a) != a:
            return at
    return None


def pairing(theirs: np.ndarray, ours: np.ndarray) -> dict[int, int]:
    """For two labellings that agree, which of our codes each of theirs stands for."""
    return {a: b for a, b, _ in code_pairs(theirs, ours)}


def translated(codes: np.ndarray, translation: dict[int, int]) -> np.ndarray:
    return np.array([translation.get(code, code) for code in codes.tolist()], np.int32) if translation else codes


def contradiction(
    claim: Claim, at: int, ours: int, origin: str, inventory: Inventory, targets: Targets
) -> AugpipeError:
    """For a table that differs from the folders, or from labels stored with the images."""
    table, by_folders = claim.table, origin == FOLDERS
    said = ("+".join(targets.names(code)) for code in (ours, claim.codes[at]))
    return stop(
        f"{inventory.name(claim.images[at])} is {next(said)!r} by {origin}, "
        f"but {next(said)!r} in {table.row(claim.rows[at])}.",
        ("To follow the table", flag("label-field", claim.field) if by_folders else as_only_table(inventory, table)),
        ("To go on without it", flag("exclude", exactly(table.name))),
    )
