"""`voxelsight migrate`."""

import sys

from voxelsight.schemas.errors import VoxelsightError
from voxelsight_store.settings import Settings
from voxelsight_store.store import Store

try:
    Store(Settings())
except VoxelsightError as error:
    sys.exit(str(error))
