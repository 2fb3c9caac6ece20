"""A contact sheet of what `materialize` would write."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from augpipe.codecs import host_decode
from augpipe.errors import AugpipeError, UsageError
from augpipe.gpu import choose_backend
from augpipe.job.spec import SplitJob
from augpipe.job.splits import find_sources, open_splits, split_jobs
from augpipe.kernels.backend import Backend
from augpipe.options import JobOptions
from augpipe.options.keywords import JobKeywords
from augpipe.options.signatures import takes
from augpipe.outputs import MARK, claim
from augpipe.policy import Op, Policy, Step
from augpipe.policy.steps import find_op
from augpipe.render import Copy, Recipe, Renderer
from augpipe.render.recipe import cut_windows
from augpipe.report.html import thumbnail
from augpipe.shards.manifest import TRAIN
from augpipe.sources import Index, Source
from augpipe.spacing import evenly_spaced
from augpipe.storage import Scratch
from augpipe.text import readable

_TILE, _GAP, _LINE = 144, 10, 14
_MOST_LINES, _MOST_ROWS = 6, 200
# A job file may hold these, so that one file serves both commands.
_ONLY_FOR_RUNNING = {
    *("allow_leaks", "max_rejects", "batch_size", "threads", "processes"),
    *("rank", "world_size", "executor", "ray_address"),
}


class Tile(NamedTuple):
    """One picture of the sheet, and the lines under it."""

    picture: Image.Image
    caption: list[str]


@takes(JobOptions)
def preview(
    source: Source,
    out: str | os.PathLike[str] = "preview.png",
    *,
    rows: int = 6,
    columns: int = 6,
    op: str | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Unpack[JobKeywords],
) -> Path:
    """Draw what `materialize` would write with these options, as the PNG `out`, and return its path.

    It shows the first `rows` images beside `columns` of their copies; or, with `op`, that op across its range.
    """
    settings, swept = JobOptions.parse(options, config), op and find_op(op, "--op")
    if unused := [name for name in options if JobOptions.aliases.get(name, name) in _ONLY_FOR_RUNNING]:
        raise UsageError(f"{JobOptions.spelling(unused[0])} says how a job runs, and does not apply to a preview.")
    if Path(out).suffix.lower() != ".png" or not (0 < rows <= _MOST_ROWS and 0 < columns <= _MOST_ROWS):
        raise UsageError(f"The preview is a .png file, of 1 to {_MOST_ROWS} rows and columns.")
    path, backend = claim(out), choose_backend(settings.device)
    with Scratch() as cache:
        splits = open_splits(find_sources(source, settings), settings, cache)
        job = split_jobs(splits, settings, backend.name, None)[TRAIN]
        grid = _sweep(job, backend, swept, rows, columns) if swept else _copies(job, backend, rows, columns)
        if not grid:
            raise AugpipeError(f"None of the images of {job.source} can be read.")
        sheet = _draw([[_original(job.index, sample, job.recipe), *tiles] for sample, tiles in grid])
    (text := PngImagePlugin.PngInfo()).add_text("Software", MARK)
    sheet.save(path, pnginfo=text)
    return path


def _copies(job: SplitJob, backend: Backend, rows: int, columns: int) -> list[tuple[int, list[Tile]]]:
    """In the job's own order and windows, so these are the very pixels that it would encode."""
    shown = [job.copies[n] for n in evenly_spaced(len(job.copies), columns)]
    renderer = Renderer(
        job.index, job.recipe, backend, max(rows, job.recipe.window(job.pairing)), job.pairing, originals=job.originals
    )
    grid: list[tuple[int, list[Tile]]] = []

    def thumbnails(pixels: Any) -> list[Image.Image]:
        return [thumbnail(image, _TILE) for image in backend.to_host(pixels)]

    def ops(steps: np.ndarray, mirrored: np.ndarray) -> list[str]:
        return [renderer.table.describe(step, sign) for step, sign in zip(steps, mirrored) if step >= 0]

    for task in range(job.plan.tasks):
        samples = job.plan.samples_of(task)
        windows = cut_windows(len(samples), job.recipe.window(job.pairing))
        for window in np.split(samples, np.flatnonzero(np.diff(windows)) + 1):
            done = renderer.render(window, np.zeros(len(window), np.int64), shown, thumbnails)
            pictures, views = [picture for group in done.outputs for picture in group], done.views
            for n, sample in enumerate(window[done.kept].tolist()):
                assert views
                tiles = []
                for c, copy in enumerate(shown):
                    caption = [f"copy {copy.number}", *ops(views.steps[c, n], views.mirrored[c, n])]
                    caption += [f"+ {job.index.name(partner)}"] if (partner := views.partners[c, n]) >= 0 else []
                    tiles.append(Tile(pictures[c * len(done.kept) + n], caption))
                grid.append((sample, tiles))
                if len(grid) == rows:
                    return grid
    return grid


def _sweep(job: SplitJob, backend: Backend, op: Op, rows: int, columns: int) -> list[tuple[int, list[Tile]]]:
    values = np.linspace(0 if op.signed else op.wide[0], op.wide[1], columns).round(2).tolist() if op.unit else [None]
    grids = []
    for value in dict.fromkeys(float(int(v)) if v and op.whole else v for v in values):
        recipe = replace(
            job.recipe.for_evaluation(), policy=Policy(((Step(op.name, 1.0, value),),)), fill=job.recipe.fill
        )
        grids.append(_copies(replace(job, recipe=recipe, rounds=[[Copy(0)]]), backend, rows, 1))
    return [(row[0][0], [Tile(tiles[0].picture, tiles[0].caption[1:]) for _, tiles in row]) for row in zip(*grids)]


def _original(index: Index, sample: int, recipe: Recipe) -> Tile:
    data = index.read(index.images[sample : sample + 1])[0].at(0)
    pixels, _ = host_decode.decode(data, recipe.background, lambda shape: min(shape) / _TILE, recipe.levels)
    label = index.labels[sample]
    return Tile(thumbnail(pixels, _TILE), [index.classes[label] if label >= 0 else "no label", index.name(sample)])


def _draw(grid: list[list[Tile]]) -> Image.Image:
    font, pitch = ImageFont.load_default(11), _TILE + _GAP
    tallest = [max(tile.picture.height for tile in row) for row in grid]
    lines = [min(_MOST_LINES, max(len(tile.caption) for tile in row)) for row in grid]
    heights = [picture + 3 + _LINE * count + _GAP for picture, count in zip(tallest, lines)]
    sheet = Image.new("RGB", (len(grid[0]) * pitch + 2 * _GAP, sum(heights) + _GAP), "white")
    pen, top = ImageDraw.Draw(sheet), _GAP
    for row, picture_height, height in zip(grid, tallest, heights):
        for column, (picture, caption) in enumerate(row):
            left = _GAP + column * pitch + _GAP * (column > 0)
            sheet.paste(picture, (left + (_TILE - picture.width) // 2, top + (picture_height - picture.height) // 2))
            for number, line in enumerate(caption[:_MOST_LINES]):
                line = " ".join(readable(line).split())[:80]
                while font.getlength(line) > _TILE:
                    line = line[: len(line) // 2 - 2] + "..." + line[len(line) // 2 + 2 :]
                pen.text(
                    (left, top + picture_height + 3 + number * _LINE), line, "#55606f" if number else "#1c2430", font
                )
        top += height
    return sheet
