"""A FIFO along one axis: the oldest entries leave, and `data` joins at the end."""

import numpy as np


def build(data, buffer, axis):
    from tvm import topi

    return topi.nn.fifo_buffer(data, buffer, axis)


def reference(data, buffer, axis):
    return np.delete(np.concatenate([buffer, data], axis), range(data.shape[axis]), axis)
