"""The solver protocol, the bridge to CVXPY's solvers, and the structured solvers."""
