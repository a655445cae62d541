"""The `netlink` command. It only parses and prints."""
