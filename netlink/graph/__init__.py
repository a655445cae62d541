"""The MXNet symbol graph: the one form in which a net reaches an engine or a foreign file."""

from netlink.graph.builder import GraphBuilder, rewrite
from netlink.graph.graph import Array, Graph, Node, Value

__all__ = ["Array", "Graph", "GraphBuilder", "Node", "Value", "rewrite"]
