"""The settings of a training run: the two networks, the data and the stages."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from damenet.core.factors import FACTORS
from damenet.core.settings import Settings, parse_yaml, read_yaml, validated
from damenet.errors import DamenetError

log = logging.getLogger(__name__)

CONFIG_VERSION = 3
PROFILES = Path(__file__).parent / "profiles"
PARTS = (
    "perceiver.watcher",
    "perceiver.gauge",
    "restorer.curve",
    "restorer.frame_filter",
    "restorer.video",
    "video.attention",
    "video.smoothing",
)
"""The settings that choose a model's parts. One can change while the other weights carry over."""

Share = Annotated[float, Field(ge=0, le=1)]
PerStage = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt, PositiveInt]
Ablation = Literal[
    "no_semantic_embedding",
    "no_global_token",
    "no_semantic_token",
    "no_strict_masking",
    "soft_mask",
    "no_stagewise_embedding",
    "no_frequency_branch",
    "no_gate",
    "shared_moe",
    "no_decouple_gate",
    "no_spatial_router",
    "no_dc_correction",
    "no_dual_branch",
    "no_frequency_loss",
    "no_guided_filter_loss",
    "no_mask_overload",
]


class PerceiverConfig(Settings):
    encoder: Literal["compact", "clip"]
    clip_model: str = "ViT-B-32-quickgelu"
    clip_weights: str = "openai"
    """An open_clip tag, `hf-hub:ORG/NAME`, a folder or file of safetensors, or `random`."""
    prompt_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A hub name or folder. CLIP encodes its own prompts and ignores this."""
    embedding_width: PositiveInt
    crop_size: Annotated[int, Field(ge=32)]
    crop_count: PositiveInt
    thumbnail_size: Annotated[int, Field(ge=32, multiple_of=16)] = 96
    watcher: bool = False
    """In video, rain and snow are named from the change between two frames."""
    gauge: bool = False
    """Grain is measured from that change too. Without the watcher, this does nothing."""

    @property
    def has_gauge(self) -> bool:
        return self.watcher and self.gauge

    @property
    def clip_sees_whole(self) -> bool:
        """CLIP judges the whole frame through a thumbnail of its own size."""
        return self.encoder == "clip" and self.thumbnail_size == self.crop_size


class RestorerConfig(Settings):
    shell_widths: tuple[PositiveInt, ...]
    """Plain convolutions at 1/2, 1/4... size. With a shell the stages start one halving lower."""
    stage_widths: PerStage
    stage_scales: PerStage
    stage_windows: PerStage
    blocks: PositiveInt
    head_width: PositiveInt
    expert_ratio: PositiveFloat
    """Each expert's hidden width, as a share of its stage's width."""
    token_width: Annotated[int, Field(gt=0, multiple_of=4)]
    spectrum: Literal["cosine", "free"]
    spectrum_terms: Annotated[int, Field(ge=2)]
    base: Literal["tone", "layer"]
    curve: Literal["local", "table", "haze_map", "power"] = "power"
    """The tone curve's form. All but the first are those of earlier models."""
    frame_filter: bool = False
    """A linear filter made for each frame from its spectrum."""
    video: bool = False
    """A second, small restorer for streams, which also sees the frames before."""

    @model_validator(mode="after")
    def _is_a_u(self) -> "RestorerConfig":
        for name in ("stage_widths", "stage_scales"):
            if getattr(self, name) != getattr(self, name)[::-1]:
                raise ValueError(f"{name} must read the same in both directions")
        first, second, third = self.stage_scales[:3]
        if first != 1 or second > 2 or third not in (second, 2 * second):
            raise ValueError("stage_scales must start at 1 and at most double at each step")
        if any(width % self.head_width for width in self.stage_widths):
            raise ValueError("stage_widths must be multiples of head_width")
        if self.base != "tone" and (self.curve != "power" or self.frame_filter or self.video):
            raise ValueError("curve, haze_map, frame_filter and video need base: tone")
        return self

    @property
    def haze_map(self) -> bool:
        """Whether the curve maps the haze. Such a curve is trained in a stage of its own."""
        return self.curve != "power"

    @property
    def has_table(self) -> bool:
        """Whether the curve is a table, as `core.curve` lays it out."""
        return self.curve in ("local", "table")

    @property
    def stride(self) -> int:
        """How many pixels of the frame lie along one cell of the first stage."""
        return 2 ** (len(self.shell_widths) + 1) if self.shell_widths else 1

    @property
    def size_multiple(self) -> int:
        spans = (s * w for s, w in zip(self.stage_scales, self.stage_windows, strict=True))
        return math.lcm(8 if self.frame_filter else 4, self.stride * math.lcm(*spans))


class VideoConfig(Settings):
    fine_width: PositiveInt = 16
    """Channels at half size."""
    width: PositiveInt = 32
    """Channels at a quarter size and below."""
    expert_width: PositiveInt = 8
    token_width: Annotated[int, Field(gt=0, multiple_of=4)] = 32
    attention: bool = False
    """The paper's attention and frequency block, at a sixteenth of the frame's size."""
    smoothing: bool = False
    """A gated filter takes over where the history does not fit, and a flash in that is dimmed."""


class DataConfig(Settings):
    tasks: Literal["seen", "all"]
    """Clean and the 21 seen tasks, or every mix of up to four factors."""
    frame_hw: tuple[PositiveInt, PositiveInt]
    """Each sample is a frame of this size, cut from a photo and degraded whole."""
    wide_share: Share
    vary_scenes: bool
    camera_share: Share = 0.0
    """How often fog and night are drawn as real cameras give them, or taken from --unpaired."""
    pair_share: Share = 0.5
    """When both photos and pairs are given, the share of the restorer's samples from pairs."""
    emphasis: dict[str, PositiveFloat] = Field(default_factory=dict)
    """In stage II, tasks with these factors are drawn this many times as often."""
    workers: NonNegativeInt | None = None
    """Loaders for each process. By default half of its share of the cores, from 1 to 8."""

    @field_validator("emphasis")
    @classmethod
    def _names_factors(cls, emphasis: dict[str, float]) -> dict[str, float]:
        if unknown := emphasis.keys() - set(FACTORS):
            raise ValueError(f"{', '.join(sorted(unknown))}: use {', '.join(FACTORS)}")
        return emphasis


class StageConfig(Settings):
    steps: NonNegativeInt
    minutes: PositiveFloat | None = None
    """The schedule shrinks to end by then, if its steps would take longer."""
    batch: PositiveInt
    """Scenes in each step of each process."""
    optimizer: Literal["adamw", "muon"]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.01
    warmup_steps: NonNegativeInt = 50
    decay_share: Annotated[float, Field(gt=0, le=1)] = 0.6
    """The rate falls linearly to zero over this last part of the stage."""
    average: Annotated[float, Field(ge=0, lt=1)] = 0.995
    """Decay of the moving average of the weights, which is what gets saved."""


class PerceiverStage(StageConfig):
    views: Annotated[int, Field(ge=2)]
    """Tasks applied to each scene."""
    crop_count: PositiveInt
    align_weight: NonNegativeFloat = 0.1
    classify_weight: NonNegativeFloat = 0.9
    false_haze_weight: PositiveFloat = 1.0
    """How much more it costs to name haze in clear air and good light than to miss it."""
    strength_weight: NonNegativeFloat = 0.0
    cached_steps: NonNegativeInt = 0
    """Freezes CLIP. Only this many steps make new scenes, and all learn from their features."""


class RestorerStage(StageConfig):
    crop_size: PositiveInt
    crops: PositiveInt = 1
    """Crops cut from each scene. A further crop costs less than a further scene."""
    perceiver_crops: PositiveInt
    """Fewer than `perceiver.crop_count` makes a step cheaper."""
    pixel_loss: Literal["l1", "log_mse"]
    frequency_weight: NonNegativeFloat = 0.1
    base_weight: NonNegativeFloat = 0.1
    overview_weight: NonNegativeFloat = 0.0
    mask_overload: Share = 0.05
    predicted_masks: Share = 1.0
    """The share of samples that get the perceiver's mask; the rest get the true one."""
    hold_base: bool = False
    """Leave the tone estimator and the frame filter as their own stages left them."""
    kept_share: Share = 0.0
    """The share of samples in which one spatial factor is left out of the mask, and must stay."""


class TimeShares(Settings):
    """How the stages that run divide `--minutes`."""

    stage1: PositiveFloat = 4
    watcher_stage: PositiveFloat = 2
    tone_stage: PositiveFloat = 3
    filter_stage: PositiveFloat = 1
    video_stage: PositiveFloat = 12
    stage2: PositiveFloat = 12


class TrainConfig(Settings):
    version: Literal[1, 2, 3] = 3
    profile: str
    """The model's name in bundles and reports."""
    needs_init: bool = False
    """The recipe continues a trained model."""
    inherit: tuple[str, ...] = ()
    """The `PARTS` that follow the checkpoint. By default, those that are not given."""
    seed: NonNegativeInt = 0
    ablations: tuple[Ablation, ...] = ()
    mixed_precision: Literal["no", "fp16", "bf16"] | None = None
    """Unset leaves the choice to `accelerate launch`."""
    save_minutes: NonNegativeFloat = 3
    validate_steps: PositiveInt = 1000
    hold_statistics: bool = False
    """Batch norm keeps the checkpoint's statistics, which a little footage would skew."""
    anchor: NonNegativeFloat = 0
    """How firmly the perceiver and the video restorer keep their answers to synthetic weather."""
    time_shares: TimeShares = TimeShares()
    data: DataConfig
    perceiver: PerceiverConfig
    restorer: RestorerConfig
    video: VideoConfig = VideoConfig()
    stage1: PerceiverStage
    watcher_stage: StageConfig | None = None
    """Trains `perceiver.watcher` and `perceiver.gauge`, on pairs of frames."""
    tone_stage: StageConfig | None = None
    """Trains `restorer.curve` alone, on thumbnails."""
    filter_stage: StageConfig | None = None
    """Trains `restorer.frame_filter` alone."""
    video_stage: StageConfig | None = None
    """Trains `restorer.video`. Its batch is the number of flights that run side by side."""
    stage2: RestorerStage

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_versions(cls, values: Any) -> Any:
        """A part that is not given, or is null, follows the checkpoint.

        Version 1 chose the curve by `haze_map`. Until 3, a video restorer always had attention.
        """
        if not isinstance(values, dict) or not isinstance(values.get("restorer"), dict):
            return values
        values = {name: _without_unset_parts(name, value) for name, value in values.items()}
        restorer = values["restorer"]
        if isinstance(restorer.get("haze_map"), bool):
            restorer["curve"] = "haze_map" if restorer.pop("haze_map") else "power"
        named = {
            f"{s}.{key}" for s, keys in values.items() if isinstance(keys, dict) for key in keys
        }
        known: dict[str, Any] = {}
        if values.get("version") in (1, 2):
            known["version"] = CONFIG_VERSION
            if restorer.get("video") and isinstance(video := values.get("video", {}), dict):
                known["video"] = {"attention": True} | video
        return {"inherit": [part for part in PARTS if part not in named]} | values | known

    @field_validator("inherit")
    @classmethod
    def _names_parts(cls, parts: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(parts) - set(PARTS):
            raise ValueError(f"{', '.join(sorted(unknown))}: use {', '.join(PARTS)}")
        return parts

    @field_validator("ablations", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or ()

    @model_validator(mode="after")
    def _fits_together(self) -> "TrainConfig":
        if self.stage2.crop_size % self.restorer.size_multiple:
            raise ValueError(
                f"stage2.crop_size must be a multiple of {self.restorer.size_multiple}"
            )
        if self.video.attention and self.video.width % self.restorer.head_width:
            raise ValueError("video.width must be a multiple of restorer.head_width")
        if self.restorer.video and "no_dual_branch" in self.ablations:
            raise ValueError("no_dual_branch removes the tone curve, which restorer.video needs")
        if self.stage1.cached_steps and not self.perceiver.clip_sees_whole:
            raise ValueError("stage1.cached_steps needs CLIP, with a thumbnail of its crop_size")
        if min(self.data.frame_hw) < max(self.stage2.crop_size, self.perceiver.crop_size):
            raise ValueError(
                "data.frame_hw is smaller than stage2.crop_size or perceiver.crop_size"
            )
        return self

    @property
    def own_stages(self) -> tuple[str, ...]:
        """The stages of single parts that are given, and whose part is on or may be inherited."""
        based = "no_dual_branch" not in self.ablations
        parts = {
            "watcher_stage": ("perceiver.watcher", self.perceiver.watcher, True),
            "tone_stage": ("restorer.curve", self.restorer.haze_map, based),
            "filter_stage": ("restorer.frame_filter", self.restorer.frame_filter, based),
            "video_stage": ("restorer.video", self.restorer.video, True),
        }
        return tuple(
            stage
            for stage, (part, on, possible) in parts.items()
            if getattr(self, stage) and possible and (on or part in self.inherit)
        )

    def part(self, name: str) -> Any:
        section, key = name.split(".")
        return getattr(getattr(self, section), key)

    def settled(self, source: "TrainConfig | None" = None) -> "TrainConfig":
        """With nothing left to inherit: those parts are as in `source`, or else as they stand."""
        changes: dict[str, Any] = {"inherit": ()}
        for name in self.inherit:
            section, key = name.split(".")
            update = {key: (source or self).part(name)}
            changes[section] = changes.get(section, getattr(self, section)).model_copy(
                update=update
            )
        return self.model_copy(update=changes)


def _without_unset_parts(section: str, values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    parts = (*PARTS, "restorer.haze_map")
    return {k: v for k, v in values.items() if v is not None or f"{section}.{k}" not in parts}


def load_config(source: str | Path, overrides: Sequence[str] = ()) -> TrainConfig:
    """Load a built-in profile by name, or a YAML file, then apply `section.key=value` overrides."""
    values = _with_parents(source)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise DamenetError(f"expected KEY=VALUE, got {override!r}")
        values = _merged(values, {key.strip(): parse_yaml(f"value: {text}", override)["value"]})
    if values.get("mixed_precision") is False:  # YAML reads a bare `no` as false
        values["mixed_precision"] = "no"
    return validated(TrainConfig, values, f"{source} or --set" if overrides else str(source))


def _with_parents(source: str | Path) -> dict[str, Any]:
    """A file builds on the profile that it `extends`, or else on the one it names, or on `edge`."""
    built_in = {path.stem: path for path in PROFILES.rglob("*.yaml")}
    names = ", ".join(sorted(path.stem for path in PROFILES.glob("*.yaml")))
    if str(source) not in built_in and not Path(source).is_file():
        raise DamenetError(f"{source} is neither a file nor a built-in profile ({names})")
    values = read_yaml(built_in.get(str(source), Path(source)))
    named = values["profile"] if str(values.get("profile")) in built_in else "edge"
    if not {"extends", "profile"} & values.keys():
        log.warning(
            "%s names no profile, so it builds on the earlier `edge`, which has no video tier: "
            "add `extends: shipped` or `extends: finetune`",
            source,
        )
    parent = values.pop("extends", None if str(source) in built_in else named)
    if parent is None:
        return values
    if str(parent) not in built_in:
        raise DamenetError(f"{source}: extends must be one of {names}, not {parent!r}")
    if parent == "paper" and values.get("version") in (1, 2):  # CLIP then saw only its crops
        values = _merged({"perceiver": {"thumbnail_size": 96}}, values)
    return _merged(_with_parents(parent), values)


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Sections merge key by key, and `section.key` is short for a section with that one key."""
    merged = dict(base)
    for name, value in changes.items():
        section, dot, key = str(name).partition(".")
        change = {key: value} if dot else value
        if isinstance(merged.get(section), dict) and isinstance(change, dict | None):
            change = merged[section] | (change or {})
        merged[section] = change
    return merged
