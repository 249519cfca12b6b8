"""The priors of items whose origin and scale float during the sweeps, which then mix far better.

The priors are stated on the probit scale: slopes are L / sd and thresholds (T - mean) / sd, for
the item's noise sd. With the measure d mean d sd / sd, drawing the mean and sd as for any column
is a valid move over the group of shifts and scalings (Liu and Sabatti, 2000).
"""

from typing import NamedTuple

import jax.numpy as jnp

from latentia.linalg.arrays import Array


class Floating(NamedTuple):
    has_cut: Array  # (p, k - 1)
    precision: Array  # of the thresholds' normal prior, which is centred at 0
    cuts: Array  # (p, k - 1): T, which the sweeps leave as it is

    @property
    def is_item(self) -> Array:
        return self.has_cut[:, 0]

    def sd(self, noise: Array) -> Array:
        """(p, 1), and 1 for a continuous column."""
        return jnp.where(self.is_item, jnp.sqrt(noise), 1)[:, None]

    def mean_prior(self, noise: Array, loc: Array, variance: Array) -> tuple[Array, Array]:
        count = jnp.maximum(self.has_cut.sum(axis=1), 1)
        own = (self.cuts * self.has_cut).sum(axis=1) / count, noise / (count * self.precision)
        return jnp.where(self.is_item, own[0], loc), jnp.where(self.is_item, own[1], variance)

    def scatter(self, mean: Array) -> tuple[Array, Array]:
        """What the thresholds add to the squares and the count of the noise's update."""
        squares = ((self.cuts - mean[:, None]) ** 2 * self.has_cut).sum(axis=1)
        return self.precision * squares, self.has_cut.sum(axis=1)
