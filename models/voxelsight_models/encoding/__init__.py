"""Encoders, which predict responses from pictures, and the evaluator that compares the two."""
