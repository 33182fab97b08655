"""Test requests that show whether a server does what it is meant to."""
