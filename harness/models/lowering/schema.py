"""Protobuf messages from a table of field numbers. Fields that the table leaves out are skipped."""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from harness.errors import BadInput
from harness.support.files import read_bytes

_Field = descriptor_pb2.FieldDescriptorProto
# By message, then by field: its number, and its type with `[]` if it repeats.
Table = dict[str, dict[str, tuple[int, str]]]


def message_class(package: str, table: Table) -> Any:
    """Defines the table's messages, and returns the class of the first."""
    file = descriptor_pb2.FileDescriptorProto(name=package, package=package)
    for name, fields in table.items():
        message = file.message_type.add(name=name)
        for field_name, (number, spelled) in fields.items():
            kind = spelled.removesuffix("[]")
            label = _Field.LABEL_OPTIONAL if kind == spelled else _Field.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in table:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{next(iter(table))}"))


def read_message(kind: Any, path: Path, what: str) -> Any:
    """Parses a file as a message of this class. `what` names it in the error."""
    try:
        return kind.FromString(read_bytes(path))
    except DecodeError:
        raise BadInput(f"not {what}, or cut short", path) from None
