"""Nets: layers, containers, their shapes, their lowering to a graph, and their evaluation."""

from netlink.nets.chain import NetChain
from netlink.nets.imported import ImportedNet
from netlink.nets.initialize import NetInitialize
from netlink.nets.net import Net
from netlink.nets.netgraph import NetGraph, NetPort

__all__ = ["ImportedNet", "Net", "NetChain", "NetGraph", "NetInitialize", "NetPort"]
