"""Files, processes, imports, and the one module that touches private torch API."""
