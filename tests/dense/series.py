"""A dynamic factor model as one Gaussian over all factors and cells, from its regressions alone."""

import numpy as np
from scipy import linalg, stats


def autocovariances(transitions, covariance, n):
    """Cov(z_t, z_t-h) for h < n. The innovations are those that give that `covariance`."""
    m, q = len(transitions), len(covariance)
    if not m * q:
        return np.array([covariance * (h == 0) for h in range(n)])
    step = np.vstack([np.hstack(list(transitions)), np.eye((m - 1) * q, m * q)])
    units = np.eye(q * q).reshape(-1, q, q)
    states = np.array(
        [linalg.solve_discrete_lyapunov(step, np.pad(u, (0, (m - 1) * q)), "direct") for u in units]
    )
    innovations = np.linalg.solve(states[:, :q, :q].reshape(q * q, -1).T, covariance.ravel())
    assert np.linalg.eigvalsh(innovations.reshape(q, q))[0] > 0
    state = np.tensordot(innovations, states, 1)
    return np.array([(np.linalg.matrix_power(step, h) @ state)[:q, :q] for h in range(n)])


def _over_time(lagged):
    n = len(lagged)
    return np.block(
        [[lagged[t - s] if t >= s else lagged[s - t].T for s in range(n)] for t in range(n)]
    )


class Joint:
    """Of n periods under one draw: the factors (n q), and then the cells (n p)."""

    def __init__(self, draw, n):
        loadings = draw["loadings"]
        self.n, (self.p, self.q) = n, loadings.shape
        correlations = draw.get("factor_correlations", np.eye(self.q))
        factors = _over_time(autocovariances(draw.get("transition", []), correlations, n))
        noise = np.zeros((n, self.p, self.p))
        for j, own in enumerate(draw.get("noise_autocorrelations", np.zeros((self.p, 0)))):
            ar = np.linalg.solve(linalg.toeplitz(np.append(1, own)[:-1]), own)
            variance = draw["noise_variances"][j, None, None]
            noise[:, j, j] = autocovariances(ar[:, None, None], variance, n)[:, 0, 0]
        both = np.vstack([np.eye(n * self.q), np.kron(np.eye(n), loadings)])
        self.covariance = both @ factors @ both.T
        self.covariance[n * self.q :, n * self.q :] += _over_time(noise)
        self.mean = np.append(np.zeros(n * self.q), np.tile(draw["mean"], n))

    def _seen(self, rows):
        cells = np.ravel(rows)
        return self.n * self.q + np.flatnonzero(~np.isnan(cells)), cells[~np.isnan(cells)]

    def log_density(self, rows):
        """Of the first periods' observed cells."""
        seen, cells = self._seen(rows)
        if not len(seen):
            return 0.0
        covariance = self.covariance[np.ix_(seen, seen)]
        return stats.multivariate_normal(self.mean[seen], covariance).logpdf(cells)

    def conditioned(self, rows):
        seen, cells = self._seen(rows)
        gain = np.linalg.solve(self.covariance[np.ix_(seen, seen)], self.covariance[seen]).T
        mean = self.mean + gain @ (cells - self.mean[seen])
        return mean, self.covariance - gain @ self.covariance[seen]

    def given(self, rows):
        """Factors' means (n, q) and covariances (n, q, q); cells' means and variances (n, p)."""
        (mean, covariance), n, q = self.conditioned(rows), self.n, self.q
        blocks = np.einsum("tatb->tab", covariance[: n * q, : n * q].reshape(n, q, n, q))
        cells = (x[n * q :].reshape(n, self.p) for x in (mean, covariance.diagonal()))
        return mean[: n * q].reshape(n, q), blocks, *cells
