"""Bayesian optimisation: `refit` takes each new point, and now and then `fit` learns afresh."""

import numpy as np
from scipy.stats import norm

import metricopt as mo


def branin(X):
    """On the unit cube, of which only two sides matter. Its least value is 0.398."""
    u, v = 15 * X[:, 0] - 5, 15 * X[:, 1]
    valley = v - 5.1 * u**2 / (4 * np.pi**2) + 5 * u / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(u) + 10


rng = np.random.default_rng(0)
X = rng.random((15, 4))
y = branin(X)
model = mo.MetricSVR(3, outliers="keep", random_state=0)
for step in range(30):
    (model.refit if step % 10 else model.fit)(X, y)
    candidates = rng.random((2000, 4))
    mean, deviation = model.predict(candidates, return_std=True)
    z = (y.min() - mean) / deviation
    chosen = candidates[[np.argmax(deviation * (z * norm.cdf(z) + norm.pdf(z)))]]
    X, y = np.vstack([X, chosen]), np.append(y, branin(chosen))

at_random = branin(rng.random(X.shape))
print(f"Best of {len(y)} points: {y.min():.3f}. Of as many at random: {at_random.min():.3f}")
