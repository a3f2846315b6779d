"""Residuals from a problem's data, a candidate and its multipliers. These only check."""
