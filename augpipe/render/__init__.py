"""From an index and a recipe to augmented pixels."""

from augpipe.render.recipe import Copy, Recipe
from augpipe.render.renderer import Rendered, Renderer, Views

__all__ = ["Copy", "Recipe", "Rendered", "Renderer", "Views"]
