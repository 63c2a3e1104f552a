"""Weights on the subsets of a regression's terms, by enumeration or by search."""
