"""From texts to better search results. It needs `pip install sentence-transformers`.

The texts are the first lines of Python's own docstrings, and a hit is one from the query's module.
"""

import importlib
import inspect

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

import metricopt as mo

MODULES = [
    *("ast", "calendar", "codecs", "collections", "decimal", "difflib", "ftplib", "imaplib"),
    *("inspect", "ipaddress", "logging", "mailbox", "math", "operator", "pathlib", "random"),
    *("shutil", "smtplib", "socket", "statistics", "tarfile", "threading", "traceback", "zipfile"),
]
QUERY = "How spread out are my measurements?"


def summaries(owner):
    members = [each for name, each in vars(owner).items() if name[0] != "_" and callable(each)]
    for member in members:
        if len(line := (inspect.getdoc(member) or "").split("\n")[0]) > 25:
            yield line
        if inspect.isclass(member) and member.__module__ == owner.__name__:
            yield from summaries(member)


def search(embed):
    """The share of new queries' ten best hits that are right, before and after."""
    modules = {line: name for name in MODULES for line in summaries(importlib.import_module(name))}
    texts, labels = np.array([*modules]), np.array([*modules.values()])
    X = embed([*modules, QUERY])
    known, new = train_test_split(np.arange(len(texts)), stratify=labels, random_state=0)

    model = mo.ContrastiveMetric(random_state=0, verbose=True).fit(X[known], labels[known])
    print(model.certificate_)

    shares = {}
    for name, vectors in (("before", X), ("after", model.transform(X))):
        index = NearestNeighbors(n_neighbors=10).fit(vectors[known])  # Or any Euclidean index.
        hits = known[index.kneighbors(vectors[new], return_distance=False)]
        shares[name] = np.mean(labels[hits] == labels[new, None])
        print(f"\n{name}: {shares[name]:.0%} right. {QUERY}")
        for k in known[index.kneighbors(vectors[-1:], 5, return_distance=False)[0]]:
            print(f"  {labels[k]:12}{texts[k]}")
    return shares


if __name__ == "__main__":
    from sentence_transformers import SentenceTransformer

    search(SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode)
