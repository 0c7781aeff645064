"""Peak memory, on Linux."""

from pathlib import Path


def peak_memory(process: int | str = "self") -> int:
    """Resident bytes, mapped files included."""
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def reset_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")
