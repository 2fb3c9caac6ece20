"""What an editor, a notebook and `help` show of the package."""

import inspect
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import augpipe
from augpipe.options import keywords
from augpipe.options.signatures import keywords_source
from augpipe.policy import OPS


def test_help_lists_every_public_name():
    shown = pydoc.plain(pydoc.render_doc(augpipe))
    assert {"materialize", "Transform", "ShardWriter", "Loader"} <= set(dir(augpipe))
    assert [name for name in augpipe.__all__ if f"\n    {name}(" not in shown and f"class {name}(" not in shown] == []


@pytest.mark.parametrize("name", augpipe.__all__)
def test_a_public_name_has_a_docstring_and_names_its_keywords(name):
    public = getattr(augpipe, name)
    assert public.__doc__ and not public.__doc__.startswith(f"{name}(")  # as a dataclass makes for itself
    if not name.endswith("Error"):
        assert all(p.kind != p.VAR_KEYWORD for p in inspect.signature(public).parameters.values())


def test_the_typed_keywords_are_those_of_the_options():
    assert Path(keywords.__file__).read_text() == keywords_source(), "run python -m augpipe.options.signatures"


def test_a_type_checker_knows_the_keywords(tmp_path):
    api = pytest.importorskip("mypy.api")
    calls = ['materialize("a", "b", copies=2, size=224, fill="white")', 'materialize("a", "b", copeis=2)']
    calls += ['stream("a", batch_size="many")']
    (tmp_path / "use.py").write_text("import augpipe\n" + "".join(f"augpipe.{call}\n" for call in calls))
    root = Path(augpipe.__file__).parents[1]
    report = api.run([str(tmp_path / "use.py"), "--follow-imports=silent", f"--config-file={root}/pyproject.toml"])[0]
    assert sorted({line.split(":")[1] for line in report.splitlines() if ": error:" in line}) == ["3", "4"], report


def test_help_and_a_star_import_work_without_torch():
    script = "import sys, pydoc; sys.modules['torch'] = None; import augpipe; from augpipe import *; help(augpipe)"
    assert "materialize(" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_manual_names_every_op():
    rows = [line.split("|")[1] for line in (ROOT / "docs/policies.md").read_text().splitlines() if line[:2] == "| "]
    assert OPS.keys() <= {name.strip() for row in rows for name in row.split(",")}
