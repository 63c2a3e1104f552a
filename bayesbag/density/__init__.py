"""Posteriors as densities on a grid: exact for closed forms, a KDE for draws."""
