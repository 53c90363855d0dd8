"""What each user of a calendar plan has room for."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int


class Room(NamedTuple):
    allowed: Bool[np.ndarray, "users arms"]
    most: Int[np.ndarray, "users days"]  # calls
    is_dead: Bool[np.ndarray, " users"]  # such a number gets one call, and no retry
    is_owed: bool = True  # whether everyone must get a call

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.allowed[rows], self.most[rows], self.is_dead[rows], self.is_owed)
