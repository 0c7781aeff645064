"""The `voxelsight` command."""

import sys

from voxelsight.cli.parser import make_parser
from voxelsight.planning.catalogue import resolve
from voxelsight.schemas.errors import InputError, VoxelsightError


def main() -> None:
    """Run one command. The status is 2 for bad input, and 1 for any other failure."""
    arguments = make_parser().parse_args()
    try:
        resolve(f"voxelsight.cli.{arguments.handler}")(arguments)  # late, so that --help is quick
    except BrokenPipeError:
        sys.exit(0)
    except (VoxelsightError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | FileNotFoundError | FileExistsError) else 1)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command picks up where this one stopped.", file=sys.stderr)
        sys.exit(130)
