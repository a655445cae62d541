"""Files: netlink's own, MXNet's and ONNX. Nothing that is read is unpickled or executed."""

from netlink.formats.files import load

__all__ = ["load"]
