"""Names for the two kinds of picture array."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

# OpenCV's stubs lose the dtype, so these names document it without constraining it.
Frame: TypeAlias = NDArray[Any]
"""(H, W, 3) uint8, BGR."""
Floats: TypeAlias = NDArray[Any]
"""float32. Pictures are (H, W, 3) BGR in [0, 1]."""
