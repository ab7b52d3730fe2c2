"""Devices by their names, without torch."""

#: Whether importing torch also imports every installed device plug-in.
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


def device_type(device: str) -> str:
    return device.partition(":")[0]


def is_pytorchs(device: str) -> bool:
    """Whether the device's kernels come with PyTorch, and not from a vendor's plug-in."""
    return device_type(device) in ("cpu", "cuda", "mps", "xpu")
