"""The Target protocol: a problem's posterior, in the terms that the samplers and SVI take."""

from collections.abc import Callable, Sequence
from typing import Protocol

from latentia.inference.chains import Run
from latentia.inference.density import Density
from latentia.inference.factor.alignment import Alike
from latentia.inference.factor.rivals import Rival
from latentia.inference.log_priors import LogPriors
from latentia.inference.run_length import Sampler
from latentia.inference.svi import Minibatches
from latentia.inference.whitening import Start
from latentia.linalg.arrays import Arrays
from latentia.models.bound import BoundModel


class Target(Protocol):
    """Its NumPyro model is the definition. Its own sampler is tested against NUTS on that."""

    @property
    def sweep(self) -> str:
        """The name of its own sampler, which sweeps on moments: "gibbs" or "hmc"."""

    @property
    def described(self) -> dict[str, str]:
        """Each prior in words."""

    @property
    def alike(self) -> Sequence[Alike]:
        """What the posterior is indifferent to."""

    @property
    def supported(self) -> int:
        """How many of the factors fit more than noise, where any could be left out."""

    @property
    def keeps_noise_off_zero(self) -> bool:
        """Whether the prior does, so that even dependent columns have a posterior."""

    @property
    def prior_draws(self) -> Callable[[int, int], Arrays]:
        """From a number of draws and a seed, to a result's arrays."""

    @property
    def log_priors(self) -> LogPriors:
        """Of a result's arrays."""

    def obstacle(self) -> str | None:
        """What its own sampler needs and lacks, if anything."""

    def suits_sweeps(self) -> bool:
        """Whether its own sampler would mix well enough to be the default."""

    def sampler(self, run: Run) -> Sampler: ...

    def model(self) -> BoundModel: ...

    def density(self, width: int) -> Density:
        """That of `model()`, for `width` points at once. It is written out where it can be."""

    def start(self) -> Start:
        """Values and typical sizes for the sample sites of `model()`."""

    def chain_starts(self, num_chains: int) -> list[Arrays]:
        """Site values in each of the comparable modes in turn, so that R-hat can see rivals."""

    def minibatches(self, size: int | None) -> Minibatches | None:
        """For SVI. Unless `size` is given, there are none for a table that is cheap enough."""

    def reported(self, drawn: Arrays, n_started: int) -> tuple[Arrays, list[Rival]]:
        """A result's arrays, not yet rotated, and the modes that the draws weigh wrongly.

        Args:
            drawn: what an engine gives, which may be changed in place.
            n_started: how many of the best modes the engine began in.
        """
