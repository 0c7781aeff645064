"""Metrics, controls and statistics."""
