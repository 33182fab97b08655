"""Fixtures' machinery: real engines, real Compose, and the stand-ins for what cannot run here."""
