"""A read-only connection to PostgreSQL. No message from here holds the password."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import dict_row
from psycopg.types.string import TextLoader

from threadlog.importing.sources.database import LOCK_WAIT_SECONDS, Row
from threadlog.importing.sources.records import SourceUnreadable

_CONNECT_SECONDS = 10
_DRIVER_SUFFIX = re.compile(r"^(postgres(?:ql)?)\+\w+(?=://)")
# Past an unescaped @ or / in a password, libpq takes the rest for a host or database, and its errors name it.
_UNAMBIGUOUS_URL = re.compile(r"\w+://([^@/]*@)?[^@]*")


class PostgresDatabase:
    steps_at_once = 32

    def __init__(self, address: str, schema: str | None) -> None:
        settings = _settings(_DRIVER_SUFFIX.sub(r"\1", address))
        server = ":".join(settings[name] for name in ("host", "port") if name in settings)
        self.name = f"postgresql://{server}/{settings.get('dbname', '')}"
        try:
            self._connection = psycopg.connect(
                make_conninfo("", **settings), row_factory=dict_row, client_encoding="utf8"
            )
        except psycopg.Error as error:
            raise SourceUnreadable(f"cannot connect to {self.name}: {error}") from None
        self._connection.read_only = True
        self._connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        for json_type in ("json", "jsonb"):
            self._connection.adapters.register_loader(json_type, TextLoader)
        self.query("SELECT set_config('lock_timeout', ?, true)", f"{LOCK_WAIT_SECONDS}s")
        if schema is not None:
            self.query("SELECT set_config('search_path', quote_ident(?), true)", schema)

    def query(self, sql: str, *parameters: object) -> list[Row]:
        try:
            return self._connection.execute(sql.replace("?", "%s"), parameters).fetchall()
        except psycopg.Error as error:
            raise SourceUnreadable(f"cannot read {self.name}: {error}") from None

    def columns(self, table: str) -> set[str]:
        sql = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0"
        return {row["attname"] for row in self.query(sql, table)}

    def close(self) -> None:
        self._connection.close()


def _settings(address: str) -> dict[str, str]:
    unusable = SourceUnreadable(
        "the PostgreSQL address cannot be understood: percent-encode characters such as @, / and % in it, "
        "or give the password in PGPASSWORD"
    )
    if re.match(r"\w+://", address) and not _UNAMBIGUOUS_URL.fullmatch(address):
        raise unusable
    try:
        given = conninfo_to_dict(address)
    except psycopg.Error:
        raise unusable from None  # libpq's message quotes the address.
    if not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
        raise unusable  # With its host left out, an address has the password where the port belongs.
    return {name: str(value) for name, value in ({"connect_timeout": _CONNECT_SECONDS} | given).items()}
