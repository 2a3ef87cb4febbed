"""The few facts about an MNN file that MNN's Python package does not give. The numbers are those of its schema."""

from collections.abc import Iterator
from typing import Any

from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table

from harness.models.mnn import NetFacts

_NET_OPERATORS, _NET_SOURCE, _NET_TENSOR_NAMES, _NET_SUBGRAPHS, _SUBGRAPH_OPERATORS = 3, 6, 7, 10, 4
_OPERATOR_INPUTS, _OPERATOR_PARAMETER_KIND, _OPERATOR_PARAMETERS, _OPERATOR_OUTPUTS, _OPERATOR_TYPE = 0, 1, 2, 4, 5
_FROM_TENSORFLOW = (1, 2)
_INPUT = 34
# For each kind of parameters with weights (Blob, Convolution2D, Scale, LayerNorm, GroupNorm), its field `external`.
_EXTERNAL_FIELD = {7: 9, 9: 6, 58: 3, 88: 5, 95: 6}


def read_facts(data: Any) -> NetFacts:
    """Reads the facts from the bytes of a file that MNN has verified."""
    net = Table(data, encode.Get(packer.uoffset, data, 0))
    main, subgraphs = list(_tables(net, _NET_OPERATORS)), list(_tables(net, _NET_SUBGRAPHS))
    operators = main + [operator for graph in subgraphs for operator in _tables(graph, _SUBGRAPH_OPERATORS)]
    names = [bytes(net.String(start)).decode() for start in _items(net, _NET_TENSOR_NAMES)]
    read = {index for operator in main for index in _numbers(operator, _OPERATOR_INPUTS, number_types.Int32Flags)}
    inputs = [
        _numbers(operator, _OPERATOR_OUTPUTS, number_types.Int32Flags)[0]
        for operator in main
        if _number(operator, _OPERATOR_TYPE, number_types.Int32Flags) == _INPUT
    ]
    source = _number(net, _NET_SOURCE, number_types.Int8Flags)
    return NetFacts(
        [names[index] for index in inputs if index not in read],
        source in _FROM_TENSORFLOW,
        bool(subgraphs),
        max(map(_external_end, operators), default=0),
    )


def _external_end(operator: Table) -> int:
    """Returns where an operator's external weights end. Their field holds an offset, then the size of each piece."""
    field = _EXTERNAL_FIELD.get(_number(operator, _OPERATOR_PARAMETER_KIND, number_types.Uint8Flags))
    offset = _offset(operator, _OPERATOR_PARAMETERS)
    if field is None or not offset:
        return 0
    parameters = Table(operator.Bytes, operator.Indirect(operator.Pos + offset))
    return sum(_numbers(parameters, field, number_types.Int64Flags))


def _offset(table: Table, field: int) -> int:
    return table.Offset(4 + 2 * field)


def _number(table: Table, field: int, kind: Any) -> int:
    return table.GetSlot(4 + 2 * field, 0, kind)


def _numbers(table: Table, field: int, kind: Any) -> list[int]:
    return table.GetVectorAsNumpy(kind, offset).tolist() if (offset := _offset(table, field)) else []


def _items(table: Table, field: int) -> range:
    if not (offset := _offset(table, field)):
        return range(0)
    return range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4)


def _tables(table: Table, field: int) -> Iterator[Table]:
    return (Table(table.Bytes, table.Indirect(start)) for start in _items(table, field))
