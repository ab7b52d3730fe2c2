"""Targets for real compilers, one file a vendor. Every target that a file defines is known by its name.

Each imports its package only when it builds, and from us only the factories, so that `repro` can hand out a copy.
"""
