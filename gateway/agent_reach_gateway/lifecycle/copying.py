"""`dataclasses.replace` for the classes that every transition copies, at a tenth of the cost.

It calls no `__init__`, so it is only for dataclasses that do no work there.
"""

import dataclasses
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dataclasses import replace as replace  # Only this one has its arguments checked.
else:

    def replace(old, /, **changes):
        fields = getattr(old, "__dict__", {}) | changes
        # A cached property or a misspelt name makes the numbers differ.
        if len(fields) != len(old.__dataclass_fields__) or not hasattr(old, "__dict__"):
            return dataclasses.replace(old, **changes)
        new = object.__new__(type(old))
        object.__setattr__(new, "__dict__", fields)
        return new
