"""Requirements on results, states, gradients, shapes, graph form and whole models."""
