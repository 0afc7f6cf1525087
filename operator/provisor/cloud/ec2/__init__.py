"""EKS nodes on Amazon EC2."""

import time

from provisor.cloud.ec2.aws import Aws
from provisor.cloud.ec2.provider import OPTIONS, Ec2
from provisor.cloud.provider import INTERFACE, Plugin

PLUGIN = Plugin(INTERFACE, lambda options: Ec2(Aws(options.region), options, time.time), OPTIONS)
