"""Writes TFLite models."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def tensor(name, shape, kind=schema.TensorType.FLOAT32, buffer=0, scale=None):
    quantization = scale and schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
    return schema.TensorT(shape=shape, type=kind, buffer=buffer, name=name, quantization=quantization)


def tflite(tensors, operators, inputs, constants=()):
    codes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code, *_ in operators]
    built = [
        schema.OperatorT(
            opcodeIndex=number,
            inputs=reads,
            outputs=[writes],
            builtinOptions=options,
            builtinOptionsType=getattr(schema.BuiltinOptions, type(options).__name__[:-1], 0),
        )
        for number, (_, reads, writes, options) in enumerate(operators)
    ]
    buffers = [schema.BufferT(), *(schema.BufferT(data=array.ravel().view(np.uint8)) for array in constants)]
    graph = schema.SubGraphT(tensors=tensors, inputs=inputs, outputs=[len(tensors) - 1], operators=built)
    builder = flatbuffers.Builder()
    builder.Finish(
        schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers).Pack(builder), b"TFL3"
    )
    return bytes(builder.Output())
