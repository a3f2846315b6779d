"""Losses on a metric and their gradients, descent rules, resampling and bagging."""
