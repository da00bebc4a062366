"""The user's photos, video and pairs: found, checked, and split for validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from damenet.core.photos import Photo, check_photos, find_photos
from damenet.errors import DamenetError
from damenet.mdur.pairs import Pair, find_pairs, is_paired

_TOO_FEW_TO_SPLIT = 10
_UNPAIRED = ("haze", "low_light")


@dataclass(frozen=True)
class Material:
    photos: Sequence[Photo] = ()
    pairs: Sequence[Pair] = ()
    unpaired: Mapping[str, Sequence[Photo]] = field(default_factory=dict)
    """Real haze and real nights, with no clean twin, by factor."""

    def __str__(self) -> str:
        return f"{len(self.photos)} clean photos and {len(self.pairs)} pairs"


def gather(
    sources: Sequence[Path], validation: Path | None, unpaired: Path | None = None
) -> tuple[Material, Material]:
    """What to train on, and what to validate on. A kind that `validation` lacks is held out."""
    found, given = _read(sources), _read([validation] if validation else [])
    photos, held_photos = (found.photos, given.photos) if given.photos else _split(found.photos)
    pairs, held_pairs = found.pairs, given.pairs
    if not held_pairs:
        # By scene: one clean picture may have a twin in every task's folder.
        kept, held = map(set, _split(list(dict.fromkeys(pair.clean for pair in pairs))))
        held_pairs = [pair for pair in pairs if pair.clean in held]
        pairs = [pair for pair in pairs if pair.clean in kept]
    real = _read_unpaired(unpaired) if unpaired else {}
    return Material(photos, pairs, real), Material(held_photos, held_pairs)


def _read_unpaired(folder: Path) -> dict[str, list[Photo]]:
    found = {name: find_photos(folder / name) for name in _UNPAIRED if (folder / name).is_dir()}
    if not found:
        raise DamenetError(f"{folder} must hold a folder named {' or '.join(_UNPAIRED)}")
    for photos in found.values():
        check_photos(photos)
    return found


def _read(sources: Sequence[Path]) -> Material:
    photos: list[Photo] = []
    pairs: list[Pair] = []
    for source in sources:
        if is_paired(source):
            pairs += find_pairs(source)
        else:
            photos += find_photos(source)
    twins = dict.fromkeys(photo for pair in pairs for photo in (pair.degraded, pair.clean))
    check_photos([*photos, *twins])
    for pair in pairs:
        pair.check_size()
    return Material(photos, pairs)


def _split(photos: Sequence[Photo]) -> tuple[Sequence[Photo], Sequence[Photo]]:
    """One in 40, up to about 32, is held out. A handful serves as both."""
    if len(photos) < _TOO_FEW_TO_SPLIT:
        return photos, photos
    held = range(5, len(photos), max(40, len(photos) // 32))
    return [photo for i, photo in enumerate(photos) if i not in held], [photos[i] for i in held]
