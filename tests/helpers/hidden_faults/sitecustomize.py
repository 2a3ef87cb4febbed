"""Plants faults in TVM's converters that show only under one attribute or dtype, for `fuzz` to find."""

import os
import runpy
from pathlib import Path


def dtype_of(value):
    return str(value.ty.dtype).removeprefix("T.")


# By operator: when its result is doubled.
WRONG_WHEN = {
    "LeakyRelu": lambda inputs, attributes: "alpha" in attributes and abs(attributes["alpha"] - 0.01) > 1e-6,
    "Floor": lambda inputs, attributes: dtype_of(inputs[0]) == "float64",
    "Neg": lambda inputs, attributes: dtype_of(inputs[0]) == "int16",
    "Concat": lambda inputs, attributes: attributes["axis"] == -2,
    "Trilu": lambda inputs, attributes: attributes.get("upper") == 0,
    "Conv": lambda inputs, attributes: attributes.get("group", 1) > 1,
    "AveragePool": lambda inputs, attributes: attributes.get("count_include_pad") == 1,
    "GridSample": lambda inputs, attributes: attributes.get("padding_mode") in ("border", b"border"),
    "Gemm": lambda inputs, attributes: dtype_of(inputs[0]) == "float16",
}
CRASHES_WHEN = {"Sigmoid": lambda inputs, attributes: dtype_of(inputs[0]) == "float64"}


def plant(frontend):
    from tvm import relax

    sound = frontend._get_convert_map()

    def planted(operator):
        def converter(opset):
            def convert(builder, inputs, attributes, *more):
                if operator in CRASHES_WHEN and CRASHES_WHEN[operator](inputs, attributes):
                    os.abort()
                is_wrong = operator in WRONG_WHEN and WRONG_WHEN[operator](inputs, attributes)
                result = sound[operator].get_converter(opset)(builder, inputs, attributes, *more)
                return relax.op.add(result, result) if is_wrong else result

            return convert

        return type("Planted", (), {"get_converter": staticmethod(converter)})

    frontend._get_convert_map = lambda: sound | {name: planted(name) for name in WRONG_WHEN | CRASHES_WHEN}


runpy.run_path(Path(__file__).parents[1] / "planted/tvm_hook.py")["on_import"](plant)
