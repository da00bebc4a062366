"""How a tuned model compares with the one that it started from, on footage that was held out."""

from typing import Literal

from damenet.core.settings import Settings
from damenet.errors import DamenetError

Outcome = Literal["better", "same", "worse"]


class Comparison(Settings):
    before: float
    after: float
    outcome: Outcome


class Verdict(Settings):
    outcome: Outcome
    against: str
    """The starting model's `model_id`."""
    gains_db: dict[str, Comparison]
    """For each factor, and for the user's own bad weather."""
    clean_harmed: Comparison
    """The share of clean frames that were harmed."""
    target: str | None
    """The weakest small target of those that fell below 80%, or else of all."""
    target_kept: Comparison | None
    """The share of its contrast that is left. It is worse only if it fell below 80%."""

    @property
    def lost_targets(self) -> bool:
        return self.target_kept is not None and self.target_kept.outcome == "worse"

    def require_targets(self, model: object) -> None:
        if self.target_kept and self.lost_targets:
            raise DamenetError(
                f"{model} hides small things: {self.target} keeps {self.target_kept.after:.0%} of "
                f"its contrast, and kept {self.target_kept.before:.0%} before tuning. Tune it "
                "again with more footage or a lower rate, or pass --accept-lost-targets"
            )
