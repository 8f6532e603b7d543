"""The rounds of EM routing, with their gradient written out.

With the votes and their squares side by side in a table, the M step is `weights @ table` and the
E step is `coefficients @ table.T`. Left to autograd, each product would write a gradient as large
as the table. But each of those is an outer product of two vectors, so one matrix product sums them
all at the end. The small steps between the products take half of autograd's operations, too.

Shapes: B images, P parent positions, J parent types, I children in a window, D entries of a vote.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sweeper.vision.layers.kernels.switch import by_plain_form

WEIGHT_FLOOR = 1e-8
"""Added to every child's weight, so that a parent without children still has a mean."""
_LOWEST_EXPONENT = -40.0  # Denormal floats would slow the CPU many times over.


class Rivals(NamedTuple):
    """For each of the P·I places in the windows, all the places that hold the same child.

    Reading them, where a scatter would write, adds in a fixed order on every device.
    """

    places: Tensor
    """[overlap, P·I]. A child that is in fewer windows has its last place repeated."""
    is_place: Tensor
    """False for those repeats."""

    @classmethod
    def of(cls, windows: Tensor, children: int, overlap: int) -> Self:
        child = windows.flatten()
        counts = child.new_zeros(children).index_add(0, child, torch.ones_like(child))
        ends = counts.cumsum(0)[child]
        ranks = ends - counts[child] + torch.arange(overlap)[:, None]
        return cls(child.argsort(stable=True)[ranks.minimum(ends - 1)], ranks < ends)

    def highest(self, values: Tensor) -> Tensor:
        """Of [B, P, 1, I], over each child's places."""
        if len(self.places) == 1:
            return values
        return self._gathered(values).amax(1).view_as(values)

    def total(self, values: Tensor) -> Tensor:
        if len(self.places) == 1:
            return values
        return (self._gathered(values) * self.is_place).sum(1).view_as(values)

    def _gathered(self, values: Tensor) -> Tensor:
        if values.is_cuda:  # There, the gradient of `gather` adds in any order.
            return values.flatten(1)[:, self.places]
        index = self.places.flatten().expand(len(values), -1)
        return values.flatten(1).gather(1, index).unflatten(1, self.places.shape)


class Plan(NamedTuple):
    sharpness: list[float]
    """Of each round's activations."""
    variance_floor: float
    count_scale: float
    even: Tensor
    """[P, 1, I]: the first round's assignments."""
    rivals: Rivals


class Round(NamedTuple):
    """What an M step found. All are [B, P, J, ...]."""

    assignments: Tensor
    weights: Tensor
    total_weight: Tensor
    moments: Tensor
    """The mean of the votes beside that of their squares."""
    scatter: Tensor
    """The variance without its floor."""
    variance: Tensor
    cost: Tensor
    """For each unit of `total_weight`."""
    logit: Tensor
    coefficients: Tensor | None = None
    """Of the E step that follows, if one does."""

    @property
    def mean(self) -> Tensor:
        return self.moments.chunk(2, -1)[0]


def tabulate(votes: Tensor) -> Tensor:
    """[..., D] to [..., 2 D]: each vote beside its square."""
    dim = votes.shape[-1]
    table = votes.new_empty(*votes.shape[:-1], 2 * dim)
    table[..., :dim] = votes
    torch.mul(table[..., :dim], table[..., :dim], out=table[..., dim:])
    return table


def run_rounds(
    table: Tensor, activations: Tensor, unit_cost: Tensor, bonus: Tensor, plan: Plan
) -> list[Round]:
    """`activations` [B, P, 1, I] are the children's; `unit_cost` and `bonus` are [J, 1]."""
    rounds: list[Round] = []
    assignments = plan.even.expand(table.shape[:-1])
    for sharpness in plan.sharpness:
        weights = (assignments * activations).add_(WEIGHT_FLOOR)
        count = weights.sum(-1, keepdim=True)
        moments = _row_times(weights, table).div_(count)
        mean, mean_square = moments.chunk(2, -1)
        scatter = mean_square.addcmul(mean, mean, value=-1).relu_()
        variance = scatter + plan.variance_floor
        log_volume = variance.log().sum(-1, keepdim=True)
        cost = unit_cost.add(log_volume, alpha=0.5)
        logit = bonus.addcmul(cost, count, value=-plan.count_scale).mul_(sharpness)
        found = Round(assignments, weights, count, moments, scatter, variance, cost, logit)
        if len(rounds) + 1 < len(plan.sharpness):
            linear = mean / variance
            coefficients = torch.cat([linear, -0.5 / variance], -1)
            found = found._replace(coefficients=coefficients)
            distance = (linear * mean).sum(-1, keepdim=True).add_(log_volume)
            prior = logsigmoid(logit).sub_(distance, alpha=0.5)
            fit = _row_times(coefficients, table.mT).add_(prior)
            assignments = _share_out(fit, plan.rivals)
        rounds.append(found)
    return rounds


def _share_out(logits: Tensor, rivals: Rivals) -> Tensor:
    """A softmax of [B, P, J, I], in place, over every parent at any position that sees a child."""
    peak = rivals.highest(logits.amax(2, keepdim=True))
    shares = logits.sub_(peak).clamp_(min=_LOWEST_EXPONENT).exp_()
    return shares.div_(rivals.total(shares.sum(2, keepdim=True)))


class Rounds(torch.autograd.Function):
    """From votes [B, P, J, I, D] to the parents' means [B, P, J, D] and logits [B, P, J, 1]."""

    @staticmethod
    def forward(
        ctx: Any, votes: Tensor, activations: Tensor, unit_cost: Tensor, bonus: Tensor, plan: Plan
    ) -> tuple[Tensor, Tensor]:
        table = tabulate(votes)
        rounds = run_rounds(table, activations, unit_cost, bonus, plan)
        parts = (part for each in rounds for part in each)
        ctx.save_for_backward(votes, activations, unit_cost, bonus, table, *parts)
        ctx.plan = plan
        return rounds[-1].mean.clone(), rounds[-1].logit

    @staticmethod
    def backward(ctx: Any, by_mean: Tensor, by_logit: Tensor) -> tuple[Tensor | None, ...]:
        """`by_x` is the loss's derivative by x."""
        votes, activations, unit_cost, bonus, table, *parts = ctx.saved_tensors
        if torch.is_grad_enabled():
            inputs = (votes, activations, unit_cost, bonus)
            plain = partial(plain_rounds, plan=ctx.plan)
            return *by_plain_form(plain, inputs, by_mean, by_logit), None
        plan, size = ctx.plan, len(Round._fields)
        rounds = [Round(*parts[start : start + size]) for start in range(0, len(parts), size)]
        per_child, per_entry, by_costs, by_bonuses, by_activations = [], [], [], [], []
        by_fit = None
        for number, this in reversed(list(enumerate(rounds))):
            if by_fit is not None:
                assert this.coefficients is not None
                per_child.append(by_fit)
                per_entry.append(this.coefficients)
                by_mean, by_logit, by_log_spread = _back_through_e_step(by_fit, this, table)
            by_bonuses.append(by_logit * plan.sharpness[number])
            by_total_cost = by_bonuses[-1] * -plan.count_scale
            by_costs.append(by_total_cost * this.total_weight)
            by_spread = by_costs[-1] if by_fit is None else by_log_spread.add_(by_costs[-1])

            by_sums = _by_moments(by_mean, by_spread, this).div_(this.total_weight)
            per_child.append(this.weights)
            per_entry.append(by_sums)
            by_count = (by_total_cost * this.cost).sub_((by_sums * this.moments).sum(-1, True))
            # Both factors of the weights need this product.
            shared = _row_times(by_sums, table.mT).add_(by_count).mul_(this.assignments)
            by_activations.append(shared.sum(2, keepdim=True))
            if number:
                expected = plan.rivals.total(by_activations[-1] * activations)
                by_fit = shared.mul_(activations).addcmul_(this.assignments, expected, value=-1)

        children = torch.stack(per_child, -2).mT
        linear, square = torch.stack(per_entry, -2).chunk(2, -1)
        by_votes = (children @ linear).addcmul_(children @ square, table.chunk(2, -1)[0], value=2)
        by_cost, by_bonus = (torch.cat(each).sum((0, 1)) for each in (by_costs, by_bonuses))
        return by_votes, torch.stack(by_activations).sum(0), by_cost, by_bonus, None


def plain_rounds(
    votes: Tensor, activations: Tensor, unit_cost: Tensor, bonus: Tensor, plan: Plan
) -> tuple[Tensor, Tensor]:
    """What `Rounds` computes, by the paper's equations and left to autograd."""
    assignments, rivals = plan.even, plan.rivals
    for number, sharpness in enumerate(plan.sharpness, 1):
        weights = assignments * activations + WEIGHT_FLOOR
        count = weights.sum(-1, keepdim=True)
        shares = (weights / count).unsqueeze(-1)
        mean = (shares * votes).sum(-2, keepdim=True)
        deviation = (votes - mean).square()
        variance = (shares * deviation).sum(-2, keepdim=True) + plan.variance_floor
        log_volume = variance.log().sum(-1)
        cost = unit_cost.add(log_volume, alpha=0.5)
        logit = bonus.add(cost * count, alpha=-plan.count_scale) * sharpness
        if number < len(plan.sharpness):
            distance = (deviation * variance.reciprocal()).sum(-1) + log_volume
            fit = logsigmoid(logit).add(distance, alpha=-0.5)
            odds = (fit - rivals.highest(fit.detach().amax(2, keepdim=True))).exp()
            assignments = odds / rivals.total(odds.sum(2, keepdim=True))
    return mean.squeeze(-2), logit


def _back_through_e_step(by_fit: Tensor, this: Round, table: Tensor) -> tuple[Tensor, ...]:
    """The derivatives by the mean, the logit and the log of each standard deviation."""
    mean, by_prior = this.mean, by_fit.sum(-1, keepdim=True)
    by_linear, by_square = _row_times(by_fit, table).chunk(2, -1)
    # The sums of the votes' deviations from the mean, and of their squares, under `by_fit`.
    deviation = by_linear.addcmul(by_prior, mean, value=-1)
    squared = by_square.addcmul(mean, by_linear + deviation, value=-1)
    by_logit = this.logit.neg().sigmoid_().mul_(by_prior)
    return deviation.div_(this.variance), by_logit, squared.div_(this.variance).sub_(by_prior)


def _by_moments(by_mean: Tensor, by_log_spread: Tensor, this: Round) -> Tensor:
    # A variance that rounding made negative was set to zero, and has no gradient.
    twice_by_variance = (by_log_spread / this.variance).mul_(this.scatter > 0)
    by_first = by_mean.addcmul(this.mean, twice_by_variance, value=-1)
    return torch.cat([by_first, twice_by_variance.mul_(0.5)], -1)


def _row_times(vector: Tensor, matrix: Tensor) -> Tensor:
    # A row on the left runs two to five times faster on the CPU than a column on the right.
    return (vector.unsqueeze(-2) @ matrix).squeeze(-2)
