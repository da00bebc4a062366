"""Match a data set's class names with a detector's labels."""

from collections.abc import Collection

_SAME = {
    **dict.fromkeys(["pedestrian", "people", "human", "persons", "pedestrians"], "person"),
    **dict.fromkeys(["motor", "motorbike"], "motorcycle"),
    "bike": "bicycle",
    **dict.fromkeys(["van", "cars"], "car"),
    "vehicles": "vehicle",
    "lorry": "truck",
    "aeroplane": "airplane",
}
_VEHICLES = ("car", "truck", "bus")


def usual_name(name: str) -> str:
    name = name.lower().replace("_", " ").strip()
    return _SAME.get(name, name)


def classes_by_label(names: Collection[str], labels: Collection[str]) -> dict[str, str]:
    """For each of the detector's labels that the data set has a class for, that class."""
    wanted, found = {usual_name(name) for name in names}, {}
    for label in labels:
        if (name := usual_name(label)) in wanted:
            found[label] = name
        elif name in _VEHICLES and "vehicle" in wanted:
            found[label] = "vehicle"
    return found
