"""Outside programs that some tests need."""

import os
import shutil

import pytest


def find_program(name, *folders):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path
