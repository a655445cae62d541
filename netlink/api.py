"""Every public name. Each package lists its own in `__all__`."""

# ruff: noqa: F403
from netlink.coders import *
from netlink.engine import shutdown as shutdown
from netlink.errors import *
from netlink.formats import *
from netlink.nets import *
from netlink.nets.layers import *
from netlink.training import *
