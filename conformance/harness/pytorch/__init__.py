"""Helpers on PyTorch itself: tensors, and the one module that touches its private API. `repro` copies this folder."""
