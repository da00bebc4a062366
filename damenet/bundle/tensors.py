"""How a manifest describes a graph's inputs and outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveInt

from damenet.core.settings import Settings
from damenet.errors import DamenetError

if TYPE_CHECKING:
    import onnx

Role = Literal["picture", "condition", "state"]
"""Pixels of this frame; small numbers that hold for the whole frame; pixels of earlier frames."""
Side = Annotated[str, Field(pattern=r"^(height|width)(/[1-9]\d{0,2})?$")]
"""A side of the padded frame, or a fraction of it such as `height/2`."""
VECTORS = "_vectors"
"""After a picture graph's name: the tensor in which the condition graph gives it its numbers."""
LAST = "last_"
"""Before a tensor's name: what it held when the stream's last frame was done."""

_PICTURES = {
    *("crops", "changes", "frame", "luma", "chroma", "planes", "flow", "output", "shown"),
    *("restored", "restored_luma", "restored_chroma"),
}
_STATES = {"earlier_output", "earlier_input", "tracks", "stillness"}


class TensorSpec(Settings):
    shape: tuple[PositiveInt | Side, ...]
    dtype: Literal["uint8", "float32"]
    role: Role

    def shape_at(self, size_hw: tuple[int, int]) -> tuple[int, ...]:
        """The shape for a padded frame of this size."""
        return tuple(side_at(side, size_hw) for side in self.shape)


Specs = dict[str, TensorSpec]


def side_at(side: int | str, size_hw: tuple[int, int]) -> int:
    if isinstance(side, int):
        return side
    name, _, divisor = side.partition("/")
    return size_hw[("height", "width").index(name)] // int(divisor or 1)


def role_of(name: str) -> Role:
    """The role that export gives a tensor of this name."""
    if name in _STATES or name.startswith(LAST):
        return "state"
    return "picture" if name in _PICTURES else "condition"


def describe_tensors(values: Sequence["onnx.ValueInfoProto"]) -> Specs:
    """The description of a graph's inputs, or of its outputs."""
    from onnx.helper import tensor_dtype_to_np_dtype

    specs = {}
    for value in values:
        kind = value.type.tensor_type
        specs[value.name] = TensorSpec.model_validate(
            {
                "shape": [side.dim_param or side.dim_value for side in kind.shape.dim],
                "dtype": tensor_dtype_to_np_dtype(kind.elem_type).name,
                "role": role_of(value.name),
            }
        )
    return specs


def require_agreement(
    path: Path,
    listed: Specs,
    found: Mapping[str, tuple[Sequence[int | str | None], str]],
    size_hw: tuple[int, int] | None = None,
) -> None:
    """Refuse a file whose tensors, each a shape and a type, are not those of the manifest.

    An engine's sides are all numbers: pass the size that it was built for.
    """
    for name in sorted(listed.keys() | found.keys()):
        said, has = "does not list it", "no"
        if spec := listed.get(name):
            said = f"says {spec.dtype} {list(spec.shape_at(size_hw) if size_hw else spec.shape)}"
        if name in found:
            has = f"{found[name][1]} {list(found[name][0])}"
        if said != f"says {has}":
            raise DamenetError(
                f"{path} has {has} {name}, and its manifest {said}: copy or export the bundle again"
            )
