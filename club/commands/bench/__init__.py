"""Compares ways of thinking on coding problems: asks, runs the code, and reports."""
