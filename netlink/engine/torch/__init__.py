"""The bridge: the engine protocol on PyTorch. Only a worker imports its modules."""
