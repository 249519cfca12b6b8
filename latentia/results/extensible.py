"""The part of a posterior that knows how it was drawn, and can return to its model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self, TypeVar

import numpy as np

from latentia.checks.diagnosis import Diagnosis, spacing_to_pass
from latentia.checks.findings import announced
from latentia.data.scaling import Scaling
from latentia.data.scatter import Scatter
from latentia.data.table import Table
from latentia.errors import check_count
from latentia.inference.chains import Draws, Length, Run
from latentia.models.factor.refusals import REFUSALS
from latentia.results.continuation import Continuation, Earlier, most_spacing, spaced
from latentia.results.evidence import (
    AIMED_ERROR,
    Evidence,
    EvidenceRequest,
    checked_positive,
    finished,
    require_found,
    require_mixed,
    require_proper,
)
from latentia.results.model_fit import Arrays, ModelFit, n_variables
from latentia.results.storage import NOT_SAVED
from latentia.results.stored_priors import Priors
from latentia.runtime import shows_progress


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Extensible(ModelFit):
    """The base of `Posterior`. Its family's `run_on` and `evidence_of`, in `api/`, do the work.

    Attributes:
        sampler: the engine that made the draws, such as "gibbs". After `from_draws`, "own".
        priors: those that the fit used, in words.
    """

    sampler: Literal["gibbs", "hmc", "nuts", "svi", "own"]
    priors: dict[str, str]  # as they were used
    _how: str
    _stats: Arrays
    _continuation: Continuation | None = None  # if latentia's own chains drew it
    # SVI has no chains, so it keeps the call that made it, less the rows and the seed.
    _refit: Callable[..., Any] | None = field(default=None, metadata=NOT_SAVED)

    def diagnose(self) -> Diagnosis:
        raise NotImplementedError

    @shows_progress("Sampling")
    def extend(
        self,
        num_samples: int,
        *,
        seed: int = 0,
        priors: Priors | None = None,
        progress: bool = True,
    ) -> Self:
        """A new posterior, with the same chains run on and all their draws checked afresh.

        The chains keep their tuning and thinning, and need no warm-up. The earlier draws stay, and
        are rotated or relabelled together with the new. A loaded fit needs its rows.

        Args:
            num_samples: the draws to add to each chain.
            seed: of the new draws. Whatever it is, they never reuse earlier random numbers.
            priors: the model's, if a loaded fit asks for them because no file could hold them.
            progress: show a bar if it takes long.
        """
        count, seed = check_count("num_samples", num_samples), check_count("seed", seed, 0)
        if self._continuation is None:
            raise REFUSALS["extend_svi" if self.sampler == "svi" else "extend_stateless"].error()
        return announced(self._run_on(count, progress, seed, priors))

    @shows_progress("Evidence")
    def evidence(
        self,
        seed: int = 0,
        *,
        prior_scale: float = 1.0,
        error: float = AIMED_ERROR,
        priors: Priors | None = None,
        progress: bool = True,
    ) -> Evidence:
        """log p(table), the log of the likelihood averaged over the prior, in the data's units.

        It needs proper priors and a fit by `fit_mcmc` whose sampling passed `diagnose()`.

        Args:
            seed: of the estimator's random numbers.
            prior_scale: a factor on the priors' scales. It stretches those of means, loadings and
                paths about their centres, and multiplies standard deviations.
            error: the Monte Carlo error to aim at. Halving it takes four times the work.
            priors: the model's, if a loaded fit asks for them because no file could hold them.
            progress: show a bar if it takes long.

        Returns:
            An object with `.log_evidence`, its Monte Carlo `.error`, `.method` and `.findings`.
        """
        scales = (checked_positive("prior_scale", prior_scale),)
        request = self._evidence_request(scales, seed, checked_positive("error", error), priors)
        require_mixed(self.diagnose())
        return announced(require_found(self._evidences(request)[0]))

    def _evidence_request(
        self, scales: tuple[float, ...], seed: int, error: float, priors: Priors | None = None
    ) -> EvidenceRequest:
        if (kept := self._continuation) is None:
            raise ValueError(
                "The evidence needs a posterior by fit_mcmc, which keeps its model and priors; "
                "this one is by fit_svi or from_draws, or from an older file. Use fit_mcmc."
            )
        stated = kept.stated_priors(priors, "evidence(priors=model.priors)")
        require_proper(stated)
        return EvidenceRequest(
            self._sampled_rows("evidence"),
            kept.model | self._shown_of_model(),
            stated,
            self._parameters,
            self.diagnose().sampled,
            scales,
            error,
            check_count("seed", seed, 0),
        )

    def _evidences(self, request: EvidenceRequest) -> list[Evidence]:
        assert self._continuation is not None
        if (evidence_of := self._continuation.evidence_of) is None:
            raise ValueError(f"{self._model_name()} has no evidence(). Use lt.compare's default.")
        shift = self._scaling_log_jacobian(request.rows)
        pairs = zip(evidence_of(request), request.prior_scales, strict=True)
        return [finished(found, request, scale, shift) for found, scale in pairs]

    def _scaling_log_jacobian(self, rows: Table | Scatter) -> float:
        """Of a fit to columns that were scaled beforehand."""
        if (sds := Scaling.of(self._columns).sd) is None:
            return 0.0
        cells = rows.counts @ ~np.isnan(rows.values) if isinstance(rows, Table) else rows.n_obs
        return float(-(cells * np.log(sds))[: n_variables(self)].sum())

    @property
    def _work_of_a_draw(self) -> int:
        """The numbers in a draw stand for what it costs."""
        return sum(values[0].size for values in self._draws.values())

    def _until_mixed(self, progress: bool) -> Self:
        count = next(iter(self._parameters.values())).shape[1]
        room, posterior = most_spacing(self._work_of_a_draw, self.n_obs * len(self._columns)), self
        while 1 < (spacing := spacing_to_pass(posterior.diagnose())) <= room:
            posterior = posterior._run_on(count - count // spacing, progress, spacing=spacing)
            room //= spacing
        return posterior

    def _run_on(
        self,
        count: int,
        progress: bool,
        seed: int = 0,
        priors: Priors | None = None,
        spacing: int = 1,
    ) -> Self:
        """With `count` more draws. Earlier and new ones lie `spacing` times as far apart."""
        assert self._continuation is not None
        kept, draws = self._continuation, Draws(self._parameters, self._stats, self._how)
        assert kept.run_on is not None
        draws = spaced(draws._replace(state=kept.state), spacing)
        chains, so_far = next(iter(draws.parameters.values())).shape[:2]
        earlier = Earlier(
            self._sampled_rows("extend"),
            kept.model | self._shown_of_model(),
            kept.stated_priors(priors, "extend(num_samples, priors=model.priors)"),
            self.sampler,
            draws,
            Run(chains, count, None, None, kept.stream(seed), progress, draws.state),
            so_far + count,
            None if priors is None else self.priors,
        )
        return self._followed_by(kept.run_on(earlier))

    @property
    def _can_refit(self) -> bool:
        kept = self._continuation
        has_priors = kept is not None and (kept.priors is not None or kept.unstored_priors)
        return self._data is not None and bool(has_priors or self._refit)

    def _refitted(self, rows: Table, seed: int) -> Self:
        """The same model, engine and run length on other `rows`, with no earlier draw."""
        if (kept := self._continuation) is None:
            assert self._refit is not None
            return self._refit(rows, seed=seed)
        assert kept.run_on is not None
        chains, count = next(iter(self._parameters.values())).shape[:2]
        warmup, thin, _ = Length.after(kept.state, 0)
        parameters, stats = (
            {name: values[:, :0] for name, values in arrays.items()}
            for arrays in (self._parameters, self._stats)
        )
        earlier = Earlier(
            rows,
            kept.model | self._shown_of_model(),
            kept.stated_priors(None, "extend(num_samples, priors=model.priors)"),
            self.sampler,
            Draws(parameters, stats, self._how),
            Run(chains, count, warmup, thin, seed, True),
            count,
            None,
        )
        return kept.run_on(earlier)

    def _verdict_on(self, rows: Table) -> tuple[np.ndarray, bool]:
        return self._score_table(rows), self.diagnose().sampled

    def _sampled_rows(self, method: str) -> Table | Scatter:
        """The rows that the chains ran on, or the moments that stood for them."""
        return self._rows(method)

    def _shown_of_model(self) -> dict[str, Any]:
        """What `extend` needs to know of the model, and the result's own fields hold."""
        return {}

    def _followed_by(self, longer: Self) -> Self:
        """`longer`, with what was said of the table after the fit, such as how it was scaled."""
        codes = {found.code for found in longer.findings}
        said = [x for x in self.findings if x.area == "data" and x.code not in codes]
        findings = longer.findings + said
        return replace(longer, findings=findings, _columns=self._columns, _data=self._data)


Sampled = TypeVar("Sampled", bound=Extensible)


def refittable_rows(posterior: Extensible) -> Table | None:
    """Its training rows, if it can be fitted again to some of them."""
    return posterior._data if posterior._can_refit else None


def held_out_scores(
    posterior: Extensible, train: Table, test: Table, seed: int
) -> tuple[np.ndarray, bool]:
    """The log densities of `test` under a refit to `train`, and whether that one converged."""
    return posterior._refitted(train, seed)._verdict_on(test)


def refittable(posterior: Sampled, fit: Callable[..., Any], **options: object) -> Sampled:
    """With the method that `fit` it and those `options`, so that other rows can be fitted alike."""
    return replace(posterior, _refit=partial(fit, **options))


def run_until_mixed(posterior: Sampled, progress: bool) -> Sampled:
    """For a run whose length was left to us: as many draws, further apart if they fail the check.

    A sampler watches only some quantities, and its thinning has a limit. This judges them all.
    """
    return posterior._until_mixed(progress)


def evidence_by_scale(
    posterior: Extensible, scales: tuple[float, ...], seed: int
) -> list[Evidence]:
    """One for each factor on the priors' scales, or NaN. Draws that have not mixed may serve."""
    return posterior._evidences(posterior._evidence_request(scales, seed, AIMED_ERROR))
