from typing import Any, TypeAlias

PolicyTable: TypeAlias = Any
