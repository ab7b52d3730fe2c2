"""Helpers on PyTorch itself: tensors, and its private API. `repro` copies this folder."""
