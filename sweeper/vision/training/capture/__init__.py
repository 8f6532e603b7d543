"""Running a training step or a forward pass as a CUDA graph, where that changes no result."""
