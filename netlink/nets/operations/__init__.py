"""Functions from tensors to tensors, from which layers and traced functions are made. They raise Misfit."""
