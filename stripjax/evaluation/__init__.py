"""Matching, average precision and the report."""
