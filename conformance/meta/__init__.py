"""Requirements on meta and fake kernels."""
