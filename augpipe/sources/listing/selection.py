"""--include and --exclude."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence

from augpipe.errors import UsageError
from augpipe.sources.listing.members import Kind
from augpipe.sources.tables import like_a_label


class Glob:
    """Matches a path if it matches any run of its steps. A leading slash ties it to the top of the source."""

    def __init__(self, text: str, root: str) -> None:
        self.text, self.used = text, False
        pattern = unicodedata.normalize("NFC", text)
        pattern = re.sub(rf"^({re.escape(root.rstrip('/'))}|\.)/", "/", pattern).rstrip("/")
        self.pattern = re.sub(r"^(\*+/)+", "", pattern)
        whole = f"{self.pattern}/*" if self.pattern.startswith("/") else f"*/{self.pattern}/*"
        forms = {whole, whole.replace("/**/", "/")}
        self._regex = re.compile("|".join(fnmatch.translate(form) for form in forms))

    def matches(self, path: str) -> bool:
        return bool(self._regex.match(f"/{unicodedata.normalize('NFC', path)}/"))

    def may_match_inside(self, archive: str) -> bool:
        fixed = re.split(r"[*?[]", self.pattern)[0]
        return not fixed.startswith("/") or f"/{archive}/".startswith(fixed) or fixed.startswith(f"/{archive}/")


class Selection:
    """Which files and columns are read. --include chooses among images, so their labels need not match it."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str], root: str) -> None:
        self._include, self._exclude = ([Glob(text, root) for text in texts] for texts in (include, exclude))

    def __bool__(self) -> bool:
        return bool(self._include or self._exclude)

    def keeps(self, path: str, kind: Kind) -> bool:
        if _any_matches(self._exclude, path):
            return False
        return kind != Kind.IMAGE or not self._include or _any_matches(self._include, path)

    def worth_opening(self, archives: Sequence[str]) -> list[bool]:
        """A glob that names some of these archives is not also looked for inside the others."""
        inner = [glob for glob in self._include if not any(map(glob.matches, archives))]
        return [self.keeps(path, Kind.IMAGE) or any(glob.may_match_inside(path) for glob in inner) for path in archives]

    def keeps_column(self, title: str) -> bool:
        """A folder called `labels` can be left out without the column of that name."""
        return like_a_label(title) or not _any_matches(self._exclude, title)

    def names_each(self, paths: Sequence[str]) -> bool:
        """Whether each has an --include of its own, which says that they belong together."""
        matched = [
            [path for path in paths if glob.matches(path) or glob.matches(f"{path}/*")] for glob in self._include
        ]
        return {found[0] for found in matched if len(found) == 1} == set(paths)

    def require_used(self) -> None:
        for option, globs in ("include", self._include), ("exclude", self._exclude):
            for glob in globs:
                if not glob.used:
                    what = "image" if option == "include" else "file, folder or column"
                    raise UsageError(f"--{option} {glob.text!r} matches no {what} of the source.")


def _any_matches(globs: Sequence[Glob], path: str) -> bool:
    matching = [glob for glob in globs if glob.matches(path)]
    for glob in matching:
        glob.used = True
    return bool(matching)
