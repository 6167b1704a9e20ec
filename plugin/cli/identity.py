"""Who is at the keyboard."""

from __future__ import annotations

import os
import sys


def account() -> str:
    """The operating-system account. Unlike `getpass.getuser`, no variable can change it."""
    if sys.platform == "win32":
        return os.getlogin()
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid:{os.getuid()}"
