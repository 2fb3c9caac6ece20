"""What `narrow` needs to know of a batch's views."""

from typing import NamedTuple

import numpy as np


class ViewPlan(NamedTuple):
    """For each view, its picture's position and its row from `draw_crops`."""

    pictures: np.ndarray
    crops: np.ndarray
