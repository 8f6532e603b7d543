"""torchvision's ResNet-18, untrained, as a modern baseline."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from sweeper.spec.options import Options
from sweeper.vision.layers.losses import LossName, loss_of_logits
from sweeper.vision.models.model import Family, Model
from sweeper.vision.task import Task


class ResNetOptions(Options):
    stem: Literal["small", "imagenet"] = Field(
        "small",
        description="Open with a 3×3 convolution at full resolution, as is usual on small images, "
        "or with the original 7×7 convolution and max pool, which shrink the image 4 times.",
    )
    loss: LossName = Field("cross_entropy", description="The classification loss.")


class ResNet18(Model):
    """Scores are logits."""

    def __init__(self, options: ResNetOptions, task: Task) -> None:
        from torchvision.models import resnet18  # Takes seconds, so only those who need it pay.

        super().__init__()
        self.options = options
        self.network = resnet18(weights=None, num_classes=task.classes)
        kernel, stride = (3, 1) if options.stem == "small" else (7, 2)
        first = nn.Conv2d(task.channels, 64, kernel, stride, padding=kernel // 2, bias=False)
        nn.init.kaiming_normal_(first.weight, mode="fan_out", nonlinearity="relu")
        self.network.conv1 = first
        if options.stem == "small":
            self.network.maxpool = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def score_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return loss_of_logits(self.options.loss, scores, labels)


FAMILY = Family("resnet18", ResNetOptions, ResNet18)
