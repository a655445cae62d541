"""NetTrain: the loop, losses, schedules, stopping, checkpoints, measurements and results."""

from netlink.training.measurements import NetMeasurements
from netlink.training.methods import SGD, Adam, RMSProp, SignSGD
from netlink.training.stopping import StoppingCriterion
from netlink.training.train import NetTrain

__all__ = ["SGD", "Adam", "NetMeasurements", "NetTrain", "RMSProp", "SignSGD", "StoppingCriterion"]
