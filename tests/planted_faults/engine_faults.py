"""The faults of the matrix, planted in the real onnxruntime. A build loads this file as its `sitecustomize`.

A case's input `plant` says what happens at each step: the number of a fault in FAULTS, and that of an older one in
OLDER_FAULTS, or 0 for none. The variable BUILD says which this is: `main` has only the older faults, and `pr` has both.
"""

import os

import numpy as np


def one_element(outputs):
    outputs["y"][0, 1, 0] = 50


def a_sign(outputs):
    outputs["y"][0, 1] *= -1


def a_nan(outputs):
    outputs["y"][0, 1, 0] = np.nan


def a_shape(outputs):
    outputs["y"] = outputs["y"].reshape(1, 4, 3)


def a_dtype(outputs):
    outputs["y"] = outputs["y"].astype(np.float64)


def the_other_output(outputs):
    outputs["z"][0, 1, 0] = 50


def an_exception(outputs):
    raise RuntimeError("a planted error")


def no_memory(outputs):
    raise MemoryError


def a_crash(outputs):
    os.abort()


def in_the_third_output(outputs):
    outputs["w"][0, 0, 3] = 50


def stray_memory_in_the_third_output(outputs):
    outputs["w"][0, 0, 3] = 5000 if os.environ["BUILD"] == "pr" else 50


def in_another_element(outputs):
    # The two builds differ in the last digits, as real ones do.
    outputs["y"][0, 0, 0] = 50.001 if os.environ["BUILD"] == "pr" else 50


FAULTS = [None, one_element, a_sign, a_nan, a_shape, a_dtype, the_other_output, an_exception, no_memory, a_crash]
OLDER_FAULTS = [None, in_the_third_output, stray_memory_in_the_third_output, in_another_element]


def install():
    import onnxruntime

    sound = onnxruntime.InferenceSession.run

    def run(session, names, inputs):
        outputs = dict(zip(names, sound(session, names, inputs), strict=True))
        new, older = inputs["plant"]
        for fault in filter(None, [OLDER_FAULTS[older], FAULTS[new] if os.environ["BUILD"] == "pr" else None]):
            fault(outputs)
        return list(outputs.values())

    onnxruntime.InferenceSession.run = run


if __name__ == "sitecustomize":
    install()
