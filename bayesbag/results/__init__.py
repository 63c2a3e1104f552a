"""Labelled results, their printouts and their storage."""
