"""Which device and engine do the work, and why."""

from netlink.devices.placement import Device, Placement, place

__all__ = ["Device", "Placement", "place"]
