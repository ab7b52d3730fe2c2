"""Loads the plugin from this checkout, so that `pytest conformance/` works before the package is installed."""

pytest_plugins = ["rnn_conformance_plugin"]
