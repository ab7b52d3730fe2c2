"""The pytest side: settings, selection, isolation and xdist."""
