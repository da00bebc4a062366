"""How long a run spent under each factor and tier, for the summary that ends it."""

from collections import Counter, defaultdict

from damenet.runtime.restorer import Result


class Tally:
    def __init__(self) -> None:
        self.modes: Counter[str] = Counter()
        self._factors_s: defaultdict[str, float] = defaultdict(float)
        self._left_s: defaultdict[str, float] = defaultdict(float)
        self._tiers_s: defaultdict[str, float] = defaultdict(float)
        self._fallen_back_s = self._outages_s = 0.0
        self._outages = self._dropped = 0
        self._last_fault: str | None = None
        self._fitting_size: tuple[int, int] | None = None

    def add(self, result: Result, duration_s: float) -> None:
        self.modes[result.mode] += 1
        self._dropped = result.dropped
        self._last_fault = result.fault or self._last_fault
        for factor in result.active:
            self._factors_s[factor] += duration_s
        for factor in result.left:
            self._left_s[factor] += duration_s
        self._tiers_s[result.tier or "untouched"] += duration_s
        if has_fallen_back(result):
            self._fallen_back_s += duration_s
            self._fitting_size = result.fitting_size or self._fitting_size

    def add_outage(self, duration_s: float) -> None:
        self._outages += 1
        self._outages_s += duration_s

    def summary(self) -> list[str]:
        if not self.modes:
            return []
        counts = [f"{count} {mode}" for mode, count in self.modes.most_common()]
        if self._dropped:
            counts.append(f"{self._dropped} more dropped to stay live")
        lines = [f"{self.modes.total()} frames: {', '.join(counts)}"]
        tables = {"factors": self._factors_s, "left in": self._left_s, "tiers": self._tiers_s}
        for title, times_s in tables.items():
            if listed := _longest_first(times_s):
                lines.append(f"{title}: {listed}")
        if round(self._fallen_back_s, 1):
            lines[-1] += f"; fallen back for {self._fallen_back_s:.1f} s to hold the frame rate"
            if self._fitting_size:
                lines[-1] += ", and --size {}x{} would fit".format(*self._fitting_size)
        if self._outages:
            lines.append(f"losses of signal: {self._outages}, {self._outages_s:.1f} s in all")
        if self._last_fault:
            lines.append(f"faults: {self.modes['fault']}, the last being: {self._last_fault}")
        return lines


def has_fallen_back(result: Result) -> bool:
    return result.wanted_tier is not None and result.wanted_tier != result.tier


def _longest_first(times_s: dict[str, float]) -> str:
    ordered = sorted(times_s.items(), key=lambda item: -item[1])
    return ", ".join(f"{name} {time_s:.1f} s" for name, time_s in ordered if round(time_s, 1))
