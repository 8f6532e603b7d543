"""An arm's `priors` block: geometric priors, which stand in front of a model of any family."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, PositiveInt

from sweeper.spec.options import Options
from sweeper.vision.task import Task


class Priors(Options):
    normalise: Literal["none", "position", "moments"] = Field(
        "none",
        description="Leave the object where it is, centre it, or also undo its slant and size.",
    )
    width_exponent: float = Field(
        0.4, ge=0, le=1, description="0 scales the width as the height; 1 makes all widths equal."
    )
    size: PositiveInt | None = Field(
        None, le=1024, description="Side of the normalised image; none makes it the canvas's."
    )
    poses: int = Field(1, ge=1, le=64, description="Evenly spaced rotations that are scored.")
    degrees: float = Field(14.0, ge=0, le=180, description="The largest rotation, either way.")
    pooling: Literal["max", "mean"] = Field(
        "max", description="How the poses' scores become one for each class."
    )
    pool_in_training: bool = Field(
        False, description="Train on the pooled scores, and not on the unrotated pose alone."
    )

    def idle(self) -> list[str]:
        """The options that have no effect beside the others."""
        names = {"none": ["width_exponent", "size"], "position": ["width_exponent"], "moments": []}
        of_poses = ["poses", "degrees", "pooling", "pool_in_training"]
        return names[self.normalise] + (of_poses if self.poses == 1 or self.degrees == 0 else [])

    def canonical(self) -> Self:
        return self.reset(*self.idle())

    @property
    def are_off(self) -> bool:
        return self.canonical() == Priors()

    def inner_task(self, task: Task) -> Task:
        """What the model behind the priors is built for."""
        return replace(task, image_size=self.canonical().size or task.image_size)

    def flops(self, inner_flops: int, task: Task) -> int:
        """For one image, given those of one pass through the model behind the priors."""
        if self.are_off:
            return inner_flops
        # A multiply-add for each pixel and moment, and four for each value that is interpolated.
        moments = {"none": 0, "position": 3, "moments": 6}[self.normalise]
        resampling = 2 * 4 * task.channels * self.inner_task(task).image_size ** 2
        poses = self.canonical().poses
        return 2 * moments * task.image_size**2 + poses * (resampling + inner_flops)
