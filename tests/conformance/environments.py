"""Which stacks there are, and the environment that each runs in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[2]
_STACKS = Path(__file__).with_name("stacks")
_FOLDER = Path(os.environ.get("CONFORMANCE_ENVIRONMENTS", PROJECT / ".venv-frameworks"))
_UV = os.environ.get("UV", "uv")


def pins_of(stack):
    """The file of a stack that has an environment of its own."""
    candidates = (_STACKS / f"{stack}.txt", _STACKS / f"{stack}.package.json")
    return next((path for path in candidates if path.exists()), None)


ALL_STACKS = sorted(path.stem for path in _STACKS.glob("[!_]*.py"))
TEST_STACKS = [stack for stack in ALL_STACKS if not pins_of(stack)]
FRAMEWORK_STACKS = [stack for stack in ALL_STACKS if pins_of(stack)]


def prepare(stack):
    """Returns its folder and its Python, after installing what is pinned unless that is there."""
    pins = pins_of(stack)
    if pins is None:
        return Path(sys.prefix), Path(sys.executable)
    folder = _FOLDER / stack
    is_node = pins.suffix == ".json"
    stamp = folder / "installed"
    wanted = pins.read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {stack} in {folder}", file=sys.stderr)
        if is_node:
            _install_with_npm(pins, folder)
        else:
            _install_with_uv(pins, folder)
        stamp.write_text(wanted)
    return folder, Path(sys.executable) if is_node else folder / "bin" / "python"


def _install_with_npm(pins, folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(pins, folder / "package.json")
    options = ["--silent", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(["npm", "install", *options], cwd=folder, check=True)


def _install_with_uv(pins, folder):
    subprocess.run([_UV, "-q", "venv", "--clear", "--python", sys.executable, folder], check=True)
    install = [_UV, "-q", "pip", "install", "--python", folder]
    subprocess.run([*install, "-r", pins, "--editable", f"{PROJECT}[otel]"], check=True)
