"""What this process has used."""

import re
import resource
from pathlib import Path


def peak_memory() -> float:
    """In bytes. Linux lets `ru_maxrss` carry over from the parent process, so /proc comes first."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
