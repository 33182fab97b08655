"""The Python API. `Club` is in club.py, and the other files hold the work behind its methods."""
