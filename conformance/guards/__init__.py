"""Requirements on capture, graph breaks, recompiles, staleness and tracing cost."""
