"""Plots of results. Each returns an ``arviz_plots.PlotCollection``."""
