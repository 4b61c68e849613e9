"""Where a loader stands among its epochs, and whether a saved place fits it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from fastood.system.errors import InputError


@dataclass
class Place:
    epoch: int = 0
    step: int = 0  # How many batches of that epoch have been given out.
    is_taken: bool = False  # A pass has begun here, so the next one has the next epoch.
    is_named: bool = False  # `set_epoch` has asked for this very epoch.

    def for_next_pass(self, steps: int) -> "Place":
        """A state that was saved at an epoch's last batch gives no empty pass, unless that epoch is named."""
        if self.is_taken or (self.step >= steps and not self.is_named):
            return Place(self.epoch + 1, is_taken=True)
        return Place(self.epoch, self.step, is_taken=True)

    def at_epoch(self, epoch: int) -> "Place":
        """Loops name the epoch after they have loaded a state, which must not lose its step by that."""
        is_resuming = epoch == self.epoch and not self.is_taken
        return Place(epoch, self.step if is_resuming else 0, is_named=True)

    @classmethod
    def loaded(cls, state: Any, layout: Mapping[str, int]) -> Self:
        """`layout` has the settings that decide which images a step has."""
        keys = ["epoch", "step", *layout]
        is_sound = isinstance(state, Mapping) and all(isinstance(state.get(key), int) for key in keys)
        if not is_sound or min(state["epoch"], state["step"]) < 0:
            raise InputError("This is not a loader's state. Give what its state_dict() returned.")
        changes = [
            f"{key} was {state[key]} and is now {now}" for key, now in layout.items() if state[key] != now
        ]
        if changes and state["step"]:
            raise InputError(
                f"The state was saved within an epoch of another loader: {', '.join(changes)}. Restore "
                f"those settings, or call set_epoch({state['epoch'] + 1}) in place of loading it."
            )
        return cls(state["epoch"], state["step"])
