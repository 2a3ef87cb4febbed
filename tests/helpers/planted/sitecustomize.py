"""Plants faults in the real TVM of every process that the tests start, so that no test rests on a bug of TVM's own.

Softsign gives wrong numbers, LayerNormalization gives its mean in a wrong shape, Det is missing, Mish crashes when it
runs, and Sign prints a remark.
"""

from tvm_hook import on_import


def plant(frontend):
    from tvm import relax, te, tirx

    sound = frontend._get_convert_map()

    def converter(convert):
        return type("Planted", (), {"get_converter": staticmethod(lambda opset: convert)})

    def crashing(builder, inputs, *_):
        def segfault(*_):
            return tirx.call_extern("int32", "raise", 11)

        return builder.emit_te(lambda x: te.extern(x.shape, [x], segfault, dtype="float32"), inputs[0])

    def remarking(*arguments):
        print("a planted remark")
        return sound["Sign"].get_converter(17)(*arguments)

    def misshapen(*arguments):
        normalised, mean, *others = sound["LayerNormalization"].get_converter(17)(*arguments)
        return relax.Tuple([normalised, relax.op.expand_dims(mean, 0), *others])

    faults = {"Mish": crashing, "Sign": remarking, "LayerNormalization": misshapen}

    def convert_map(sound_map=frontend._get_convert_map):
        converters = sound_map() | {name: converter(convert) for name, convert in faults.items()}
        converters["Softsign"] = converters["Tanh"]
        converters.pop("Det", None)
        return converters

    frontend._get_convert_map = convert_map


on_import(plant)
