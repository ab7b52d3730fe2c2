"""Reading the build at which a verdict changed. Only the probes import torch, each in a process of its own."""
