"""Scoring, controls and statistics."""
