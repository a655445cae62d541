"""Describe a net, hand it data, get a trained net.

The public names are those of `netlink.api`. They are imported on first use, so that an engine worker, which needs
none of them, starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from netlink.api import *  # noqa: F403
    from netlink.training.estimators import NetClassifier as NetClassifier
    from netlink.training.estimators import NetRegressor as NetRegressor
else:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("netlink-nn")
        if name == "resources":
            return import_module("netlink.resources")
        if name in ("NetClassifier", "NetRegressor"):  # these import scikit-learn, which is optional and slow
            return getattr(import_module("netlink.training.estimators"), name)
        if name == "__all__" or not name.startswith("_"):
            api = vars(import_module("netlink.api"))
            public = {key: value for key, value in api.items() if not key.startswith("_")}
            globals().update(public, __all__=sorted(public))
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module 'netlink' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "resources"]
