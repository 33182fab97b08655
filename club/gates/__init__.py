"""Proofs, from a server's behaviour over HTTP, that it does what it is meant to."""
