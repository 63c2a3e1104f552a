"""Estimates of how far dropping each unit moves a fit, with and without bagging."""
