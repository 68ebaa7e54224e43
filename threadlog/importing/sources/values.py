"""Taking serialized state apart without building any object that it names."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol

from threadlog.importing.sources.records import SourceUnreadable
from threadlog.producers.checkpoints.encoding import SKELETON
from threadlog.producers.checkpoints.serializing import Raw
from threadlog.schemas.errors import InvalidInput


class _Format(NamedTuple):
    loads: Callable[[bytes], Any]
    dumps: Callable[[Any], bytes]


# Objects stay as they were written: msgpack extensions, or JSON that describes a constructor.
_FORMATS = {
    "msgpack": _Format(
        lambda data: ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS),
        lambda value: ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS),
    ),
    "json": _Format(json.loads, lambda value: json.dumps(value).encode()),
}


def _format(kind: str) -> _Format:
    if kind not in _FORMATS:
        raise InvalidInput(f"it is stored as {kind!r}, which cannot be taken apart without running its code")
    return _FORMATS[kind]


def plain_data(raw: Raw) -> Any:
    return _format(raw.type).loads(raw.data)


def split_checkpoint(checkpoint: Mapping[str, Any], kind: str) -> list[Raw]:
    dumps = _format(kind).dumps
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("channel_values", {}), dict):
        raise InvalidInput("it is not a LangGraph checkpoint")
    skeleton = {name: value for name, value in checkpoint.items() if name != "channel_values"}
    values = [(SKELETON, skeleton), *checkpoint.get("channel_values", {}).items()]
    return [Raw(channel, kind, dumps(value)) for channel, value in values]


def as_one_list(raws: Sequence[Raw]) -> Raw:
    if len({raw.type for raw in raws}) > 1:
        raise InvalidInput("its pending sends are stored in several formats")
    return raws[0]._replace(data=_format(raws[0].type).dumps(list(map(plain_data, raws))))


def decrypted(raw: Raw, cipher: CipherProtocol | None) -> Raw:
    """Ciphertext cannot be stored as differences, so the log encrypts it again after taking them."""
    kind, _, cipher_name = raw.type.partition("+")
    if not cipher_name:
        return raw
    if cipher is None:
        raise SourceUnreadable(
            "the source's checkpoints are encrypted: give its EncryptedSerializer with --serde, "
            "or as `serde` to threadlog.open"
        )
    try:
        return Raw(raw.channel, kind, cipher.decrypt(cipher_name, raw.data))
    except Exception as error:  # A cipher may raise anything.
        raise SourceUnreadable(
            f"the source's checkpoints cannot be decrypted with this key: {error}"
        ) from None
