"""The eight factors, in the order of every mask and score."""

FACTORS = ("rain", "snow", "haze", "low_light", "over_exposure", "blur", "noise", "artifact")
GLOBAL_FACTORS = ("haze", "low_light", "over_exposure")
FALLING = frozenset({"rain", "snow"})
SPATIAL_FACTORS = tuple(factor for factor in FACTORS if factor not in GLOBAL_FACTORS)
