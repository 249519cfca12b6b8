"""What a posterior by MCMC keeps so that its chains can run on, and what it hands over for that."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from latentia.data.scatter import Scatter
from latentia.data.table import Table
from latentia.inference.chains import Arrays, Draws, Length, Run
from latentia.results.evidence import EvidenceOf
from latentia.results.storage import NOT_SAVED, stored
from latentia.results.stored_priors import Priors, as_plain, from_plain

# A model is small, or large, by the numbers in a draw; a table is small by its cells.
_SMALL_DRAW, _LARGE_DRAW, _SMALL_TABLE = 2_000, 20_000, 50_000
_MOST_SPACING = 8


class Earlier(NamedTuple):
    """A posterior as its family needs it, to draw more and make one result of all the draws."""

    rows: Table | Scatter
    model: dict[str, Any]
    priors: Any
    sampler: str
    draws: Draws  # as the result holds them; they must not be changed
    run: Run  # of the new draws
    total: int  # the draws that each chain will then have
    # The first run's priors in words, if the user has given `priors` again.
    described: dict[str, str] | None

    def require_same_priors(self, described: dict[str, str]) -> None:
        if self.described not in (None, described):
            raise ValueError(
                "These are not the priors of the earlier draws, which post.priors describes. Pass "
                "those, or fit again."
            )


RunOn = Callable[[Earlier], Any]


@stored("continuation")
@dataclass(frozen=True, eq=False)
class Continuation:
    """It holds nothing of any row: the family makes its problem anew from the result's rows."""

    state: Arrays  # the sampler's, where the chains stopped
    model: dict[str, Any]  # the options that the result's other fields do not tell
    priors: dict[str, Any] | None  # as plain data, if they can be
    # The family's own code and any other priors. `lt.load` gives back the code.
    run_on: RunOn | None = field(default=None, metadata=NOT_SAVED)
    unstored_priors: Priors | None = field(default=None, metadata=NOT_SAVED)
    evidence_of: EvidenceOf | None = field(default=None, metadata=NOT_SAVED)

    @classmethod
    def of(
        cls,
        draws: Draws,
        run_on: RunOn,
        priors: Priors | None,
        evidence_of: EvidenceOf | None = None,
        **model: Any,
    ) -> "Continuation":
        assert draws.state is not None
        plain = {} if priors is None else as_plain(priors)
        model["priors"] = type(priors).__name__
        return cls(
            draws.state, model, plain, run_on, priors if plain is None else None, evidence_of
        )

    def stated_priors(self, given: Priors | None, call: str) -> Priors | None:
        """None for a model that takes none. `given` stands in for those that no file can hold."""
        if given is not None:
            if self.priors is not None or self.unstored_priors is not None:
                raise ValueError("This posterior has kept its priors. Leave priors out.")
            if type(given).__name__ != (kind := self.model["priors"]):
                raise TypeError(f"priors must be an lt.{kind}, not {type(given).__name__}.")
            return given
        if self.priors is not None:
            return from_plain(self.priors) if self.priors else None
        if self.unstored_priors is None:
            raise ValueError(
                "A prior of this fit is no plain NumPyro distribution, so its file has it only in "
                f"words. Give the same priors again: {call}."
            )
        return self.unstored_priors

    def stream(self, seed: int) -> int:
        """A seed for the next draws. It follows from the state, so no two stretches share one."""
        digest = hashlib.sha256(str(seed).encode())
        for name in sorted(self.state):
            digest.update(np.ascontiguousarray(self.state[name]).tobytes())
        return int.from_bytes(digest.digest()[:7])


def most_spacing(numbers_a_draw: int, cells: float) -> int:
    """How many times as long a default run may become, unasked."""
    if numbers_a_draw > _LARGE_DRAW:
        return 1
    return _MOST_SPACING if numbers_a_draw <= _SMALL_DRAW and cells <= _SMALL_TABLE else 2


def spaced(draws: Draws, spacing: int) -> Draws:
    """As if the chains had been thinned `spacing` times as much."""
    assert draws.state is not None
    warmup, thin, count = Length.after(draws.state, 0)
    kept = slice(count % spacing + spacing - 1, None, spacing)
    parameters, stats = (
        {name: values[:, kept] for name, values in arrays.items()}
        for arrays in (draws.parameters, draws.stats)
    )
    state = draws.state | Length(warmup, thin * spacing, count // spacing).state
    return Draws(parameters, stats, draws.how, state)


def joined(earlier: Arrays, new: Arrays) -> Arrays:
    """Each chain's earlier draws and then its new ones. It empties `new`, to spare memory."""
    return {name: np.concatenate([earlier[name], new.pop(name)], axis=1) for name in list(new)}
