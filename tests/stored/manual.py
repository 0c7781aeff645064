"""The user's manual of release 0.1.0, from git."""

import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMIT = "81efc96bde41c11da37b77234911b74f7cdae651"
TOPICS = "benchmarks deployment http methods options python reports studies your-data"
PAGES = ["README.md", *(f"docs/{topic}.md" for topic in TOPICS.split())]


@cache
def text_of(path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no clone, so the releases' manuals are not at hand")
    return subprocess.check_output(["git", "show", f"{COMMIT}:{path}"], cwd=ROOT, text=True)


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)
