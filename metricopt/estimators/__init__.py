"""Thin scikit-learn fronts: validate, scale, call a model or a learning rule, keep the result."""
