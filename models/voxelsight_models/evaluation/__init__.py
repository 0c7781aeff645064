"""Scores, controls, intervals and verdicts. `assessment` joins them, and `arrays` is the way in."""
