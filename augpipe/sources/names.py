"""What the names of folders, files and splits say."""

import re
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from augpipe.errors import UsageError

TRAIN, VALIDATION, TEST = SPLITS = "train", "validation", "test"
CLASS_LISTS = ("classnames.txt", "classes.txt")
FEW_PICTURES = 10  # this many beside the data may be a README's

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_FILLER = r"(?:sets?|split|lists?|data|dataset|images?|imgs?|files?|dir|final|of|part|batch|labels?|is)"
_RUN_TOGETHER = re.compile(rf"({'|'.join(_SPLIT_WORDS)}){_FILLER}")
_FOR_DOCUMENTS = re.compile(r"(^|/)(assets?|docs?|figs?|figures?|readme\w*|previews?|screenshots?|static)(/|$)", re.I)
_GENERIC = re.compile(
    r"all|data|dataset|images?|imgs?|jpe?g|png|photos|raw|unknown|unlabell?ed|(jpe?g|png)_?images", re.I
)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def splits_in(name: str) -> list[str]:
    """Every split that a name mentions, in order."""
    words = (match[1] if (match := _RUN_TOGETHER.fullmatch(word)) else word for word in words_of(name))
    return [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]


def split_named(name: str) -> str | None:
    """The last one mentioned, since a dataset may be called train_test_data. train_val is for training."""
    splits = splits_in(name)
    return TRAIN if splits[-2:] == [TRAIN, VALIDATION] else splits[-1] if splits else None


def is_plainly_a_split(name: str) -> bool:
    """True of `test_images` and `train2017`; not of `test tube` or `train_extra`."""
    return bool(splits_in(name)) and all(splits_in(word) or re.fullmatch(_FILLER, word) for word in words_of(name))


def is_about_labels(stem: str) -> bool:
    return bool(re.search(r"label|anno|ground_?truth|(^|[^a-z])gt([^a-z]|$)|metadata", stem.lower()))


def is_about_splits(stem: str) -> bool:
    return bool(re.search(r"split|partition|setid|folds?([^a-z]|$)", stem.lower()))


def is_submission(path: str) -> bool:
    """A competition's sample answer lists the test images, with labels that mean nothing."""
    return "submission" in path.rpartition("/")[2].lower()


def is_for_documents(folder: str) -> bool:
    return bool(_FOR_DOCUMENTS.search(folder))


def is_generic(folder: str) -> bool:
    """A name such as `images`, which says nothing of what they show."""
    return bool(_GENERIC.fullmatch(folder))


def without_number(name: str) -> str:
    """What the shards or parts of one series have in common."""
    return re.sub(r"(?<![-_. \d])[-_. ]*\d+(-of-\d+.*|[-_. \d]*)$|^[-_. \d]+$", "", name)


class SplitField(NamedTuple):
    """--split-field: `COLUMN`, `COLUMN:NAME=SPLIT,...`, `NAME=SPLIT,...` or `none`."""

    column: str | None = None
    renames: tuple[tuple[str, str], ...] = ()
    ignored: bool = False  # tables give no splits

    def rename(self, name: str) -> tuple[str, str] | None:
        """The first rule that fits, as its glob and its split."""
        return next((rule for rule in self.renames if fnmatchcase(name.casefold(), rule[0].casefold())), None)


@cache
def parse_split_field(text: str | None) -> SplitField:
    if text is None or text.lower() == "none":
        return SplitField(ignored=text is not None)
    if "=" not in text:
        return SplitField(text)
    column, rules = text.split(":", 1) if ":" in text.partition("=")[0] else (None, text)
    renames = []
    for rule in rules.split(","):
        name, _, split = (part.strip() for part in rule.rpartition("="))
        if not name or split.lower() not in _SPLIT_WORDS:
            raise UsageError(f"--split-field: {rule!r} is not NAME=train, NAME=validation or NAME=test.")
        renames.append((name, _SPLIT_WORDS[split.lower()]))
    return SplitField(column, tuple(renames))
