"""Vector capsules (Sabour, Frosst and Hinton 2017), with the switches of Gu, Tresp and Hu 2021."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sweeper.vision.layers.losses import logits_of_lengths, loss_of_lengths
from sweeper.vision.layers.routing import RoutedCapsules, RoutingName, largest_coupling
from sweeper.vision.layers.squash import length, squash, squashed_length
from sweeper.vision.models.model import Family
from sweeper.vision.models.stem import ConvLayer, LayerPlan, Stem, StemOptions
from sweeper.vision.models.vectors import VectorModel, VectorOptions, build_decoder
from sweeper.vision.task import Batch, Task


class CapsNetOptions(VectorOptions, StemOptions):
    primary_types: int = Field(8, ge=1, description="Primary capsules at each position.")
    primary_dim: int = Field(8, ge=1, description="Dimension of a primary capsule.")
    primary_kernel_size: PositiveInt | None = Field(
        1, description="Kernel of the primary capsules' convolution; none makes it `kernel_size`."
    )
    primary_stride: int = Field(1, ge=1, description="Stride of that convolution.")
    class_dim: int = Field(16, ge=1, description="Dimension of a class capsule.")
    transforms: Literal["unshared", "shared", "single"] = Field(
        "shared",
        description="Vote matrices for each primary capsule, for each type at all positions, "
        "or one for all primary capsules.",
    )
    vote_gain: PositiveFloat | None = Field(
        None,
        description="Factor on the primary capsules' vote matrices, which sets how far a step "
        "moves the votes; none is 1 if they are unshared, and parents / positions otherwise.",
    )
    vote_std: PositiveFloat | None = Field(
        None,
        description="Initial standard deviation of those matrices, gain included; none starts "
        "the parents at a length of about a half.",
    )
    routing: RoutingName = Field(
        "dynamic", description="Couplings by agreement, all equal, or equal with training noise."
    )
    routing_iterations: int = Field(3, ge=1, le=100, description="Rounds of dynamic routing.")
    none_of_the_above: bool = Field(
        False, description="Give the routing softmax an extra slot that feeds no parent."
    )
    squash: bool = Field(True, description="Whether capsules are squashed to a length below 1.")
    capsule_layers: int = Field(1, ge=1, le=50, description="Routed layers, the class layer too.")
    hidden_capsules: int = Field(
        16, ge=1, description="Capsules in each routed layer but the last."
    )
    hidden_dim: int = Field(8, ge=1, description="Dimension of those capsules.")

    def primary_layer(self) -> LayerPlan:
        channels = self.primary_types * self.primary_dim
        kernel = self.primary_kernel_size or self.kernel_size
        return LayerPlan(channels, kernel, self.primary_stride, relu=False)

    def largest_kernel(self) -> int:
        return max(super().largest_kernel(), self.primary_layer().kernel_size)

    def canonical(self) -> Self:
        options = VectorOptions.canonical(StemOptions.canonical(self))
        kernel = self.primary_layer().kernel_size
        iterations = self.routing_iterations if self.routing == "dynamic" else 1
        # The first round's couplings are all equal.
        is_uniform = self.routing == "dynamic" and iterations == 1
        is_shared = self.transforms == "single" and self.primary_types == 1
        changes = {
            "primary_kernel_size": None if kernel == options.kernel_size else kernel,
            "routing": "uniform" if is_uniform else self.routing,
            "routing_iterations": iterations,
            "transforms": "shared" if is_shared else self.transforms,
        }
        options = options.model_copy(update=changes)
        return (
            options if self.capsule_layers > 1 else options.reset("hidden_capsules", "hidden_dim")
        )


class CapsNet(VectorModel):
    """Stem, primary capsules and routed layers. A class's score is its capsule's length."""

    options: CapsNetOptions

    def __init__(self, options: CapsNetOptions, task: Task) -> None:
        super().__init__()
        self.options = options
        self.stem = Stem(options, task)
        self.primary = ConvLayer(
            options.primary_layer(), options, self.stem.channels, self.stem.size
        )
        positions, types, dim = self.primary.size**2, options.primary_types, options.primary_dim
        if options.transforms == "single":
            positions, types = positions * types, 1
        self.capsule_shape = (positions, types, dim)
        self.routed = nn.ModuleList()
        hidden = [(options.hidden_capsules, options.hidden_dim)] * (options.capsule_layers - 1)
        for parents, parent_dim in [*hidden, (task.classes, options.class_dim)]:
            is_first = not self.routed
            layer = RoutedCapsules(
                *(positions, types, dim),
                *(parents, parent_dim),
                shared=options.transforms != "unshared" and is_first,
                routing=options.routing,
                iterations=options.routing_iterations,
                squashed=options.squash,
                none_slot=options.none_of_the_above,
                gain=options.vote_gain if is_first else None,
                vote_std=options.vote_std if is_first else None,
            )
            self.routed.append(layer)
            positions, types, dim = 1, parents, parent_dim
        self.decoder = build_decoder(options, task, options.class_dim)

    def _scores(self, outputs: Tensor) -> Tensor:
        return squashed_length(outputs) if self.options.squash else length(outputs)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_lengths(self.options.loss, scores, labels, self.options.squash)

    def logits(self, scores: Tensor) -> Tensor:
        return logits_of_lengths(scores, self.options.squash)

    def _outputs(self, images: Tensor) -> Tensor:
        return self.routed[-1](self._children_of_classes(images))

    def _vectors(self, outputs: Tensor) -> Tensor:
        return squash(outputs) if self.options.squash else outputs

    def couplings(self, images: Tensor) -> list[Tensor]:
        last = self.routed[-1]
        assert isinstance(last, RoutedCapsules)
        return last.couplings(self._children_of_classes(images))

    def flops_for_an_image(self) -> int:
        layers = [self.stem, self.primary, *self.routed]
        return sum(layer.flops_for_an_image() for layer in layers)  # type: ignore[operator]

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        if self.options.routing != "dynamic":
            return {}
        return {"largest_coupling": largest_coupling(self.couplings(batch.images)[-1]).item()}

    def primary_capsules(self, images: Tensor) -> Tensor:
        """[B, positions, types, d] before the squash: consecutive channels at one position."""
        maps = self.primary(self.stem(images))
        return maps.permute(0, 2, 3, 1).reshape(-1, *self.capsule_shape)

    def _children_of_classes(self, images: Tensor) -> Tensor:
        capsules = self.primary_capsules(images)
        for layer in self.routed[:-1]:
            capsules = layer(capsules)[:, None]
        return capsules


_SABOUR = {
    "depth": 1,
    "width": 256,
    "kernel_size": 9,
    "first_kernel_size": None,
    "first_stride": 1,
    "pooling": "none",
    "pool_after": [1],
    "padding": "none",
    "norm": "none",
    "primary_types": 32,
    "primary_kernel_size": None,
    "primary_stride": 2,
    "transforms": "unshared",
    "reconstruction": "conditional",
}

FAMILY = Family(
    "capsnet",
    CapsNetOptions,
    CapsNet,
    presets={
        "sabour_capsnet": _SABOUR,
        "aff_capsnet": _SABOUR | {"transforms": "single", "routing": "uniform"},
        "convnet_cr_sf": _SABOUR | {"routing": "uniform"},
    },
)
