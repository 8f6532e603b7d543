"""A gradient that is written out by hand can't be differentiated, so a plain form stands in."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def by_plain_form(
    plain: Callable[..., Any], inputs: Sequence[Tensor | None], *gradients: Tensor
) -> tuple[Tensor | None, ...]:
    """For a `backward` in which gradients are enabled, as they are under `create_graph`."""
    # Views, so that an input which depends on another gives only its direct share.
    views = [None if each is None else each.view_as(each) for each in inputs]
    wanted = [each for each in views if each is not None and each.requires_grad]
    if not wanted:
        return (None,) * len(views)
    found = iter(torch.autograd.grad(plain(*views), wanted, gradients, create_graph=True))
    return tuple(next(found) if each is not None and each.requires_grad else None for each in views)
