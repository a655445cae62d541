"""Which device and engine do the work, and why. What only a GPU needs is imported when one is asked for."""

from netlink.devices.placement import Device, Placement, place

__all__ = ["Device", "Placement", "place", "usable_paclets"]


def usable_paclets() -> list[str]:
    """The paclets that this machine can use: the CPU engine, and that of each card. Nothing is downloaded."""
    from netlink.devices.report import paclets_to_install

    return paclets_to_install()
