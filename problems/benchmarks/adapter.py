"""The usual way to adapt embeddings: a linear map, trained by Adam on a contrastive loss."""

import numpy as np


def loss_gradient(W, anchors, positives, classes, temperature=20.0):
    """Of the mean cross-entropy of cosines, against the batch's positives of other classes."""
    X = np.vstack([anchors, positives])
    Z = X @ W
    lengths = np.linalg.norm(Z, axis=1, keepdims=True)
    U, V = np.split(unit := Z / lengths, 2)
    logits = temperature * U @ V.T
    logits[(classes[:, None] == classes) & ~np.eye(len(U), dtype=bool)] = -np.inf
    slopes = np.exp(logits - logits.max(axis=1, keepdims=True))
    slopes /= slopes.sum(axis=1, keepdims=True)
    slopes[np.diag_indices(len(U))] -= 1
    G = np.vstack([slopes @ V, slopes.T @ U]) * (temperature / len(U))
    return X.T @ ((G - unit * (G * unit).sum(axis=1, keepdims=True)) / lengths)


def fit_adapter(X, y, seed, epochs=30, batch_size=128, rate=1e-3):
    """From the identity. Each epoch pairs every row with another of its class."""
    X, rng = np.asarray(X, dtype=float), np.random.default_rng(seed)
    W, step = np.eye(X.shape[1]), 0
    mean, square = np.zeros_like(W), np.zeros_like(W)
    for _ in range(epochs):
        mates = np.empty(len(y), dtype=int)
        for label in np.unique(y):
            rows = rng.permutation(np.flatnonzero(y == label))
            mates[rows] = np.roll(rows, 1)
        for rows in np.array_split(rng.permutation(len(y)), -(-len(y) // batch_size)):
            G, step = loss_gradient(W, X[rows], X[mates[rows]], y[rows]), step + 1
            mean += 0.1 * (G - mean)
            square += 0.001 * (G * G - square)
            W -= rate / (1 - 0.9**step) * mean / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)

    def transform(rows):
        Z = rows @ W
        return Z / np.linalg.norm(Z, axis=1, keepdims=True)

    return transform
