import torch  # noqa: F401

from small._C import *  # noqa: F403
