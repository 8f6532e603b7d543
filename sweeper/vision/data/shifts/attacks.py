"""White-box attacks on the clean set. They are made for each model, while it is scored."""

from dataclasses import replace
from typing import Literal, NoReturn, Self

from pydantic import Field, model_validator

from sweeper.spec.options import complaint
from sweeper.vision.data.adversary import Attack, Norm, beyond_pixels
from sweeper.vision.data.shifts.shift import Scene, ScoredSet, Shift
from sweeper.vision.suite import FLAWED, flawed_attack_error


class _Attacked(Shift):
    epsilon: float = Field(0.1, ge=0)
    """With pixels from 0 to 1, the most that one may change; in `l2`, the change's length."""
    norm: Norm = "linf"

    @model_validator(mode="after")
    def _within_the_range_of_pixels(self) -> Self:
        if self.norm == "linf" and self.epsilon > 1:
            hint = f"should be less than or equal to 1, {beyond_pixels(self.epsilon)}"
            raise complaint("epsilon", hint)
        return self

    def attack(self) -> Attack:
        raise NotImplementedError

    def build(self, scene: Scene) -> ScoredSet:
        return replace(scene.clean, attack=self.attack())


class Fgsm(_Attacked):
    """The fast gradient sign method: one step of `epsilon`."""

    climbs: Literal["margin", "training_loss"] = "margin"

    def attack(self) -> Attack:
        return Attack(self.epsilon, 1, self.epsilon, self.norm)

    def build(self, scene: Scene) -> ScoredSet:
        """A flawed set is still made, as the fingerprint of its sweep's data covers it."""
        scored = super().build(scene)
        return replace(scored, attack=self._refuse) if self.climbs == FLAWED else scored

    def _refuse(self, *_: object) -> NoReturn:
        raise flawed_attack_error(self.name)


class Bim(Fgsm):
    """The basic iterative method: smaller steps, which together stay within `epsilon`."""

    steps: int = Field(10, ge=1, le=1000)
    step_size: float = Field(
        default_factory=lambda given: given["epsilon"] * min(1, 2.5 / given["steps"]), ge=0
    )
    """By default enough to cross from one side of the allowed range to the other."""

    def attack(self) -> Attack:
        return Attack(self.epsilon, self.steps, self.step_size, self.norm)


class Pgd(_Attacked):
    """Projected gradient descent. An image counts as right only if it withstands every run."""

    steps: int = Field(20, ge=1, le=1000)
    restarts: int = Field(2, ge=1, le=100)
    """Each is two runs from random starts, which climb different losses."""
    step_size: float = Field(default_factory=lambda given: given["epsilon"], ge=0)
    """Of a run's first step. Later ones shrink towards zero."""

    def attack(self) -> Attack:
        return Attack(self.epsilon, self.steps, self.step_size, self.norm, self.restarts)
