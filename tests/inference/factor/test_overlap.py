"""Planned gaps: two forms identify q factors if they share q columns, and not with fewer."""

import numpy as np
import pandas as pd
import pytest

import latentia as lt
from benchmarks.workloads import factor_data

pytestmark = pytest.mark.filterwarnings("ignore::latentia.LatentiaWarning")
ODD_AND_EVEN = {"a": range(0, 12, 2), "b": range(1, 12, 2)}


def in_forms(rows, *forms):
    """Each row keeps the columns of one form."""
    kept = np.array([np.isin(np.arange(rows.shape[1]), form) for form in forms])
    return np.where(kept[np.arange(len(rows)) % len(forms)], rows, np.nan)


def two_forms(p, q, shared):
    return in_forms(factor_data(600, p, q).rows, range(p // 2 + shared), range(p // 2, p))


def unlinked(fit):
    return next((found for found in fit.findings if found.code == "unlinked_columns"), None)


@pytest.mark.slow
@pytest.mark.parametrize("family", [lt.FactorAnalysis, lt.PPCA])
@pytest.mark.parametrize("q", [1, 2, 3])
def test_two_forms_need_as_many_shared_columns_as_factors(family, q):
    for shared in range(q):
        found = unlinked(family(q).fit_ml(two_forms(18, q, shared), n_starts=1))
        assert found.severity == "warning"
        assert set(found.subjects) == set(range(18)) - set(range(9, 9 + shared))
    assert not family(q).fit_ml(two_forms(18, q, q)).warnings


@pytest.mark.slow
def test_one_thin_link_breaks_a_chain_of_forms():
    rows, model = factor_data(1200, 20, 2).rows, lt.FactorAnalysis(2)
    chain = [range(0, 8), range(4, 12), range(8, 16), range(12, 20)]
    assert not model.fit_ml(in_forms(rows, *chain)).warnings
    chain[2] = range(11, 18)
    assert "only column 11 links them" in unlinked(model.fit_ml(in_forms(rows, *chain))).text


def test_pairs_alone_identify_a_factor_unless_they_have_no_odd_cycle():
    rows, model = factor_data(2000, 6, 1).rows, lt.FactorAnalysis(1)
    across = [(i, j) for i in range(3) for j in range(3, 6)]
    assert unlinked(model.fit_ml(in_forms(rows, *across)))
    assert not unlinked(model.fit_ml(in_forms(rows, *across, (0, 1))))


@pytest.mark.slow
def test_a_confirmatory_factor_is_linked_by_its_own_column_or_by_a_correlation():
    model, rng = lt.FactorAnalysis(factors=ODD_AND_EVEN), np.random.default_rng(0)

    def fitted(correlation, *forms):
        z = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 800)
        rows = 0.8 * np.tile(z, 6) + 0.6 * rng.normal(size=(800, 12))
        return unlinked(model.fit_ml(in_forms(rows, *forms)))

    assert not fitted(0.0, range(8), range(6, 12))
    assert not fitted(0.6, range(7), range(6, 12))
    assert set(fitted(0.0, range(7), range(6, 12)).subjects) == set(ODD_AND_EVEN["b"])
    assert fitted(0.6, *ODD_AND_EVEN.values())


@pytest.mark.slow
def test_a_shared_column_that_measures_nothing_is_no_link():
    rows = factor_data(600, 9, 1).rows
    rows[:, 4] = np.random.default_rng(0).normal(size=600)
    found = unlinked(lt.FactorAnalysis(1).fit_ml(in_forms(rows, range(5), range(4, 9))))
    assert "only column 4 links them, weakly" in found.text


def test_forms_with_no_shared_column_are_found_in_a_wide_table():
    rows = in_forms(factor_data(40, 1600, 1).rows, range(800), range(800, 1600))
    assert len(unlinked(lt.PPCA(1).fit_ml(rows, n_starts=1, max_iter=20)).subjects) == 1600


@pytest.mark.long
def test_a_posterior_is_identified_only_if_the_forms_are_linked():
    model = lt.FactorAnalysis(1)
    apart = model.fit_mcmc(
        pd.DataFrame(two_forms(8, 1, 0), columns=list("abcdefgh")), num_samples=200
    )
    assert not apart.diagnose().identified
    assert sorted(unlinked(apart).subjects) == list("abcdefgh")
    # Whichever signs were drawn, pairs that no row holds show no misfit.
    assert apart.diagnose().fits
    assert not {"large_residual", "poor_fit"} & {found.code for found in apart.findings}
    assert apart.residual_correlations.loc[:"d", "e":].isna().all(axis=None)
    assert model.fit_mcmc(two_forms(8, 1, 2)).diagnose().ok


def test_missing_fit_indices_name_a_pair_that_no_row_holds():
    fit = lt.FactorAnalysis(1).fit_ml(two_forms(8, 1, 2))
    with pytest.warns(lt.LatentiaWarning, match="columns 0, 6 are never observed together"):
        assert np.isnan(fit.fit_indices["chisq"])
