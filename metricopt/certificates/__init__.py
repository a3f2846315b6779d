"""The judgement: residuals from a form, an answer and its multipliers. It sees no solver."""
