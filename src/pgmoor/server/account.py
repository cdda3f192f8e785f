"""An `Account` says who PostgreSQL runs as. It refuses root, so root needs another identity."""

import os
import pwd
import shutil
import stat
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pgmoor.errors import SqlError, SqlState


@dataclass(frozen=True)
class Account:
    prefix: tuple[str, ...] = ()  # goes before the command
    popen: dict[str, Any] = field(default_factory=dict)


def account_for(folder: Path) -> Account:
    """Return an identity that may use `folder`, which changes hands if that is the only way."""
    if os.geteuid() != 0:
        return Account()
    if folder.stat().st_uid == 0:
        # In a user namespace the files stay root's, so the folder may sit under a private one such as /root.
        nobody = pwd.getpwnam("nobody")
        prefix = ("unshare", "--user", f"--map-user={nobody.pw_uid}", f"--map-group={nobody.pw_gid}")
        if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return Account(prefix)
        _hand_over(folder, nobody)
    owner = folder.stat()
    return Account(popen=_switch(owner.st_uid, owner.st_gid))


def _switch(user: int, group: int) -> dict[str, Any]:
    return {"user": user, "group": group, "extra_groups": []}


def _hand_over(folder: Path, user: pwd.struct_passwd) -> None:
    home = folder.parent
    if subprocess.run(["test", "-x", home.parent], **_switch(user.pw_uid, user.pw_gid)).returncode != 0:
        raise SqlError(
            SqlState.INSUFFICIENT_PRIVILEGE,
            f'PostgreSQL does not run as root, and the user "{user.pw_name}" cannot reach "{home}"',
            hint="Run pgmoor as an ordinary user, or choose a home folder such as /var/lib/pgmoor.",
        )
    home.chmod(home.stat().st_mode | stat.S_IXOTH)
    for path in [*folder.rglob("*"), folder]:  # the folder last: its owner marks the handover as done
        os.lchown(path, user.pw_uid, user.pw_gid)
