"""Nets that were made in MXNet: a graph of its operators in place of layers."""

from netlink.nets.imported.net import ImportedNet
from netlink.nets.imported.symbol import SymbolGraph

__all__ = ["ImportedNet", "SymbolGraph"]
