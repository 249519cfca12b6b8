"""Read the draws of a NumPyro run that a user made."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from latentia.errors import DataError, counted, listing
from latentia.inference.chains import Draws
from latentia.models.tails import GIVEN_DF

# NumPyro's names for a sampler's statistics, and ArviZ's.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "accept_prob": "acceptance_rate",
    "num_steps": "n_steps",
}


@runtime_checkable
class Sampled(Protocol):
    """NumPyro's `MCMC`, after its `run`."""

    def get_samples(self, group_by_chain: bool) -> Mapping[str, ArrayLike]: ...

    def get_extra_fields(self, group_by_chain: bool) -> Mapping[str, ArrayLike]: ...


OwnRun = Sampled | Mapping[str, ArrayLike]


class ForeignRun:
    """The sites of one of our models within the run, found by a `key` site under any scope."""

    def __init__(self, run: OwnRun, key: str) -> None:
        if isinstance(run, Sampled):
            if getattr(run, "last_state", True) is None:
                raise ValueError("This MCMC object holds no draws. Call its run() first.")
            self.sites, self.fields = run.get_samples(True), run.get_extra_fields(True)
        elif isinstance(run, Mapping):
            self.sites = self.fields = run
        else:
            raise TypeError(
                "from_draws takes NumPyro's MCMC object, or a dict of draws by chain, not "
                f"{type(run).__name__}."
            )
        scoped = [name for name in self.sites if name.endswith(f"/{key}")]
        if key not in self.sites and len(scoped) > 1:
            raise DataError(
                f"The run holds several models ({listing(scoped)}). Pass a dict of one's draws."
            )
        self.scope = scoped[0].removesuffix(key) if scoped and key not in self.sites else ""
        self.lead = np.shape(self._site(key))[:2]

    def __contains__(self, name: str) -> bool:
        return self.scope + name in self.sites

    def take(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A copy in double precision, (chain, draw, *shape)."""
        values = np.array(self._site(name), float)
        if values.shape != (*self.lead, *shape) or len(self.lead) < 2:
            wanted = ", ".join(map(str, ("chain", "draw", *shape)))
            raise DataError(
                f"For this model and these data the draws of {name!r} must have shape ({wanted}); "
                f"got {values.shape}. A dict holds mcmc.get_samples(group_by_chain=True), and of a "
                "plate, one member."
            )
        if not (values.size or 0 in shape) or not np.isfinite(values).all():
            raise DataError(f"The draws of {name!r} must be finite, and there must be some.")
        return values

    def take_positive(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if (values := self.take(name, shape)).min() <= 0:
            raise DataError(f"The draws of {name!r} must be positive.")
        return values

    def tail_df(self) -> np.ndarray:
        """(chain, draw): what the model was given, if the user sampled that, or its own site."""
        return self.take_positive(GIVEN_DF if GIVEN_DF in self else "tail_df", ())

    def draws(self, parameters: dict[str, np.ndarray]) -> Draws:
        stats = {
            ours: np.array(self.fields[theirs])
            for theirs, ours in _STATISTICS.items()
            if theirs in self.fields and np.shape(self.fields[theirs]) == self.lead
        }
        chains, draws = self.lead
        how = f"Your own run: {counted(chains, 'chain')}, each with {counted(draws, 'draw')}"
        return Draws(parameters, stats, how)

    def _site(self, name: str) -> ArrayLike:
        if name not in self:
            raise DataError(
                f"The run has no site {name!r}; it has {listing(self.sites) or 'none'}. If that "
                "site was held fixed, pass a dict of draws with its value repeated."
            )
        return self.sites[self.scope + name]
