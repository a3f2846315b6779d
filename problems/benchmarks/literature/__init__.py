"""Published formulations through the library, against the same in plain CVXPY."""
