"""The MXNet engine, through its C API. Only a worker imports this package."""
