"""What a bug report needs to show a failure, with no torch and no package but NumPy. `repro` copies this folder."""
