"""Shares work among cores. As a pytest plugin it keeps the tests of the part in VARIABLE."""

import argparse
import os
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

VARIABLE = "STOCKADE_PART"


def parse(text: str) -> tuple[int, int]:
    """Reads K/N, the Kth of N parts."""
    match = re.fullmatch(r"([1-9][0-9]*)/([0-9]+)", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a part such as 1/2")
    return int(match[1]), int(match[2])


def pytest_collection_finish(session: "pytest.Session") -> None:
    """Runs after -k and -m have chosen, so that the parts are of one size."""
    index, count = parse(os.environ.get(VARIABLE, "1/1"))
    session.items[:] = session.items[index - 1::count]
