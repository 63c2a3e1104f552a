"""Schemes, units and bags: everything about counts."""
