"""A Gaussian process over features that come in blocks, one block for each option.

A score is the sum of a linear effect of the features, a smooth surface over all of them, and noise.
The linear part learns from a handful of results what each option is worth, and the surface later
adds how they work together. Each block has one weight in both, so an idle option fades from both.
"""

import numpy as np
from scipy.linalg import lapack

_USUAL = (1.0, 0.5, 0.1)
"""The variances of the surface, the linear part and the noise, for scores of variance 1."""
_DOUBTS = (0.7, 0.7, 1.0)
"""The standard deviations of their logarithms."""
_WEIGHT_DOUBT = 1.0
_LEVEL = 0.3
"""The variance of the mean score."""
_LEAST_NOISE = 1e-3
_STEPS, _DAMPING = 3, 0.5


class Process:
    def __init__(
        self, features: np.ndarray, scores: np.ndarray, blocks: np.ndarray, weights: np.ndarray
    ) -> None:
        """`blocks` has the block of each feature, and `weights` the usual weight of each block."""
        self._features, self._scores, self._blocks = features, scores, blocks
        usual = np.log([*weights, *_USUAL])
        certainty = np.array([*[_WEIGHT_DOUBT] * len(weights), *_DOUBTS]) ** -2
        # A few steps towards the most probable variances choose as well as many do.
        logs = usual
        for _ in range(_STEPS):
            self._solve(np.exp(logs))
            slope, curvature = self._likelihood()
            curvature += np.diag(certainty + _DAMPING)
            logs = logs + np.linalg.solve(curvature, slope - certainty * (logs - usual)).clip(-1, 1)
        self._solve(np.exp(logs))

    @property
    def fitted(self) -> np.ndarray:
        """The scores without their noise."""
        return np.asarray(self._scores - (self._noise + _LEAST_NOISE) * self._pull)

    def expect(self, features: np.ndarray) -> None:
        """Take points to score as predicted, which leaves little to find out near them."""
        self._scores = np.concatenate([self._scores, self.predict(features)[0]])
        self._features = np.concatenate([self._features, features])
        self._solve(self._variances)

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each point's score, without noise."""
        scaled = features * self._scales
        products, closeness = self._compare(scaled)
        shared = self._surface * closeness + self._linear * products + _LEVEL
        before = self._surface + self._linear * _squares(scaled) + _LEVEL
        variance = before - _squares(shared @ self._whitening.T)
        return shared @ self._pull, np.sqrt(np.maximum(variance, 1e-9))

    def _compare(self, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        products = scaled @ self._scaled.T
        return products, np.exp(2 * products - _squares(scaled)[:, None] - _squares(self._scaled))

    def _solve(self, variances: np.ndarray) -> None:
        self._variances, self._scales = variances, np.sqrt(variances[self._blocks])
        self._surface, self._linear, self._noise = variances[-3:]
        self._scaled = self._features * self._scales
        products, self._closeness = self._compare(self._scaled)
        shared = self._surface * self._closeness + self._linear * products + _LEVEL
        shared.flat[:: len(shared) + 1] += self._noise + _LEAST_NOISE
        self._whitening = lapack.dtrtri(np.linalg.cholesky(shared), lower=True)[0]
        self._pull = self._whitening.T @ (self._whitening @ self._scores)

    def _likelihood(self) -> tuple[np.ndarray, np.ndarray]:
        """Its slope by each log variance, and its curvature as the average information.

        With D for the covariance's derivative by one of them, `moved` holds D @ pull, and `traces`
        the trace of inverse @ D. Both are first worked out for each feature.
        """
        x, pull, surface = self._scaled, self._pull[:, None], self._surface * self._closeness
        inverse = self._whitening.T @ self._whitening
        both, smooth = inverse * surface, surface @ pull
        linear = self._linear * x * (pull.T @ x)
        moved = linear + 2 * x * (surface @ (x * pull)) - x**2 * smooth - surface @ (x**2 * pull)
        linear_traces = self._linear * (x * (inverse @ x)).sum(0)
        traces = linear_traces + 2 * (x * (both @ x)).sum(0) - 2 * both.sum(0) @ x**2
        by_block = np.eye(len(self._variances) - 3)[self._blocks]
        moved = np.column_stack([moved @ by_block, smooth, linear.sum(1), self._noise * pull])
        overall = both.sum(), linear_traces.sum(), self._noise * inverse.trace()
        traces = np.concatenate([traces @ by_block, overall])
        return (self._pull @ moved - traces) / 2, moved.T @ inverse @ moved / 2


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
