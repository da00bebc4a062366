"""The user's photos, video and pairs: found, checked, sorted, and split for validation."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from damenet.core.factors import FALLING
from damenet.core.frames import Frame
from damenet.core.photos import (
    PICTURE_SUFFIXES,
    VIDEO_SUFFIXES,
    Photo,
    check_photos,
    find_photos,
    visible_files,
)
from damenet.errors import DamenetError
from damenet.mdur.pairs import Pair, find_pairs, is_paired
from damenet.train.data.shots import SHOT_FRAMES, Shot, stacked
from damenet.train.data.sorting import Perceive, SortedVideo, sort_video

log = logging.getLogger(__name__)

_TOO_FEW_TO_SPLIT = 10
_UNPAIRED = ("haze", "low_light")
_SPECKLED = FALLING | {"noise"}
_MOST_STACKED, _STACKED_FRAMES = 12, 7
_MOST_HELD_SHOTS = 16


@dataclass(frozen=True, slots=True)
class Still(Photo):
    """A photo that was made here, and is held in memory."""

    pixels: Frame = field(kw_only=True, compare=False)

    def read(self) -> Frame:
        return self.pixels


@dataclass(frozen=True)
class Material:
    photos: Sequence[Photo] = ()
    pairs: Sequence[Pair] = ()
    unpaired: Mapping[str, Sequence[Photo]] = field(default_factory=dict)
    """Real haze and real nights, with no clean twin, by factor."""
    shots: Sequence[Shot] = ()

    @property
    def good_shots(self) -> list[Shot]:
        return [shot for shot in self.shots if not shot.task]

    @property
    def speckled_shots(self) -> list[Shot]:
        """Those with grain, rain or snow, which later frames tell from the scene."""
        return [shot for shot in self.shots if _SPECKLED & set(shot.task)]

    def __str__(self) -> str:
        counts = {
            "clean photos": len(self.photos),
            "pairs": len(self.pairs),
            "shots in good weather": len(self.good_shots),
            "shots with grain, rain or snow": len(self.speckled_shots),
            "photos of haze or night": sum(map(len, self.unpaired.values())),
        }
        return ", ".join(f"{name}: {count}" for name, count in counts.items() if count) or "nothing"


def gather(
    sources: Sequence[Path],
    validation: Path | None,
    unpaired: Path | None = None,
    perceive: Perceive | None = None,
) -> tuple[Material, Material]:
    """What to train on, and what to validate on. A kind that `validation` lacks is held out."""
    real = _read_unpaired(unpaired) if unpaired else {}
    found = _read(sources, perceive)
    given = _read([validation], perceive) if validation else Material()
    photos, held_photos = (found.photos, given.photos) if given.photos else _split(found.photos)
    pairs, held_pairs = found.pairs, given.pairs
    if not held_pairs:
        # By scene: one clean picture may have a twin in every task's folder.
        kept, held = map(set, _split(list(dict.fromkeys(pair.clean for pair in pairs))))
        held_pairs = [pair for pair in pairs if pair.clean in held]
        pairs = [pair for pair in pairs if pair.clean in kept]
    shots, held_shots = (found.shots, given.shots) if given.shots else _split_shots(found.shots)
    if shots and not (held_shots or photos or pairs):
        raise DamenetError(
            f"too little footage: it takes {2 * SHOT_FRAMES} frames in one kind of weather, so "
            "that some can be held out, and a minute is far better"
        )
    lit = {f: [*real.get(f, ()), *_stills(shots, {f})] for f in _UNPAIRED}
    photos = [*photos, *_clean_frames(shots), *_stills(shots, set())]
    held_photos = [*held_photos, *_clean_frames(held_shots)]
    return (
        Material(photos, pairs, {factor: each for factor, each in lit.items() if each}, shots),
        Material(held_photos, held_pairs, {}, held_shots),
    )


def _read_unpaired(folder: Path) -> dict[str, list[Photo]]:
    found = {name: find_photos(folder / name) for name in _UNPAIRED if (folder / name).is_dir()}
    if not found:
        raise DamenetError(f"{folder} must hold a folder named {' or '.join(_UNPAIRED)}")
    for photos in found.values():
        check_photos(photos)
    return found


def _read(sources: Sequence[Path], perceive: Perceive | None) -> Material:
    photos: list[Photo] = []
    pairs: list[Pair] = []
    videos: list[Path] = []
    for source in sources:
        files = visible_files(source, PICTURE_SUFFIXES | VIDEO_SUFFIXES) or [source]
        filmed = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES and path.exists()]
        if len(filmed) < len(files) and is_paired(source):
            pairs += find_pairs(source)
            continue
        videos += filmed
        if len(filmed) < len(files):
            photos += find_photos(source, videos=False)
    twins = dict.fromkeys(photo for pair in pairs for photo in (pair.degraded, pair.clean))
    check_photos([*photos, *twins])
    for pair in pairs:
        pair.check_size()
    sorted_videos = _sorted(videos, perceive)
    shots = [shot for video in sorted_videos for shot in video.shots]
    if not (photos or pairs or shots):
        raise DamenetError(f"no footage can be used: {'; '.join(map(str, sorted_videos[:3]))}")
    return Material(photos, pairs, {}, shots)


def _sorted(videos: Sequence[Path], perceive: Perceive | None) -> list[SortedVideo]:
    if videos:
        log.info("sorting the video by its weather, in shots of %d frames:", SHOT_FRAMES)
    found = []
    for path in videos:
        found.append(video := sort_video(path, perceive))
        log.log(logging.WARNING if video.problem or video.left_out else logging.INFO, "  %s", video)
    return found


def _split(photos: Sequence[Photo]) -> tuple[Sequence[Photo], Sequence[Photo]]:
    """One in 40, up to about 32, is held out. A handful serves as both."""
    if len(photos) < _TOO_FEW_TO_SPLIT:
        return photos, photos
    held = range(5, len(photos), max(40, len(photos) // 32))
    return [photo for i, photo in enumerate(photos) if i not in held], [photos[i] for i in held]


def _split_shots(shots: Sequence[Shot]) -> tuple[list[Shot], list[Shot]]:
    """The last fifth of each kind of weather is held out, since neighbours are near copies."""
    kinds: dict[frozenset[str], list[Shot]] = {}
    for shot in shots:
        kinds.setdefault(_SPECKLED & set(shot.task) or frozenset(shot.task), []).append(shot)
    held = [
        shot
        for kind in kinds.values()
        for shot in kind[max(1, len(kind) - min(1 + (len(kind) - 1) // 5, _MOST_HELD_SHOTS)) :]
    ]
    return [shot for shot in shots if shot not in held], held


def _clean_frames(shots: Sequence[Shot]) -> list[Photo]:
    return [
        Photo(shot.path, f"{shot.path.name}-{index:06}.png", index)
        for shot in shots
        for index in (shot.start, shot.start + SHOT_FRAMES // 2)
        if not shot.task
    ]


def _stills(shots: Sequence[Shot], light: set[str]) -> list[Photo]:
    """From the bad weather that has this light once its grain, rain and snow are taken out."""
    fitting = [shot for shot in shots if shot.task and set(shot.task) - _SPECKLED == light]
    return [
        Still(shot.path, shot.path.name, pixels=stacked(shot.read()[:_STACKED_FRAMES]))
        for shot in fitting[:: len(fitting) // (_MOST_STACKED + 1) + 1]
    ]
