"""All the draws of a batch: a view is one picture's crop and ops in one copy."""

from typing import NamedTuple

import numpy as np

from augpipe.policy.crops import draw_crops
from augpipe.policy.draws import Draw, PolicyTable
from augpipe.policy.pairing import draw_mixes, others
from augpipe.policy.randomness import key
from augpipe.render.partners import Matches
from augpipe.render.pictures import Picture
from augpipe.render.recipe import Copy, Recipe


class ViewPlan(NamedTuple):
    """Views are ordered by copy. The first five fields have a row a view, the last two a row a copy."""

    pictures: np.ndarray
    crops: np.ndarray
    draw: Draw
    blends: np.ndarray  # the view that the SamplePairing op would blend in
    keys: np.ndarray
    own: np.ndarray  # each member's view
    partners: np.ndarray  # its partner's view; its own in a plain copy

    def mixes(self, start: int, stop: int, recipe: Recipe) -> np.ndarray:
        own = self.own[start:stop].ravel()
        partners = self.partners[start:stop].ravel()
        rows = draw_mixes(self.keys[own], partners - own[0], recipe.patch, np.tile(recipe.size, (len(own), 1)))
        rows[partners == own, 5:] = 0
        return rows


def plan_views(
    recipe: Recipe,
    table: PolicyTable,
    members: list[Picture],
    windows: np.ndarray,
    copies: list[Copy],
    matches: Matches,
) -> ViewPlan:
    count, paired = len(members), np.array([copy.paired for copy in copies])
    partners = np.tile(np.arange(count), (len(copies), 1))
    partners[paired] = matches.partners
    needed = np.zeros((len(copies), count + len(matches.guests)), bool)
    needed[:, :count] = True
    np.put_along_axis(needed, partners, True, 1)
    view_of = np.cumsum(needed).reshape(needed.shape) - 1
    copy_of, pictures = np.nonzero(needed)

    # A guest's draws are keyed by its host, so they do not depend on what else is in the batch.
    owner = np.concatenate([np.arange(count), matches.hosts])[pictures]
    samples, numbers = (np.array([member.sample for member in members]), np.array([copy.number for copy in copies]))
    keys = key(recipe.seed, samples[owner], numbers[copy_of], pictures >= count)
    shapes = np.array([picture.shape for picture in members + matches.guests])
    own = view_of[:, :count]
    blends = view_of[copy_of, owner]
    if table.needs_partner:
        kinds = np.arange(len(copies))[:, None] * (windows.max() + 1) + windows
        blends[own.ravel()] = own.ravel()[others(keys[own.ravel()], kinds.ravel())]
    crops = draw_crops(recipe.crop, recipe.flip, keys, shapes[pictures], recipe.size)
    return ViewPlan(pictures, crops, table.draw(keys), blends, keys, own, np.take_along_axis(view_of, partners, 1))
