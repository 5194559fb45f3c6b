"""The outside programs that tests and linters need, and how to install each.

`python -m support.programs NAME...` installs those that are missing, with what the machine has:
`apt-get` where that needs no password, conda-forge, or Homebrew.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from .machine import IS_ROOT

#: Each program from conda-forge gets a folder of its own in here.
_PREFIXES = Path(__file__).parent.parent / ".venv"


@dataclass(frozen=True)
class Program:
    """The packages of a package manager are separated by spaces."""

    name: str
    command: str
    apt: str = ""
    conda: str = ""
    brew: str = ""
    #: Patterns of the paths where it may be, off the PATH.
    elsewhere: tuple[str, ...] = ()
    #: False if the machine's own will not do.
    may_be_on_path: bool = True

    def find(self) -> str | None:
        found = [path for it in self.elsewhere for path in sorted(glob(it), reverse=True)]
        own = shutil.which(self.command, path=_PREFIXES / self.name / "bin")
        on_path = shutil.which(self.command) if self.may_be_on_path else None
        return own or next(iter(found), on_path)

    def install(self) -> None:
        for install_with in (self._apt, self._conda, self._brew):
            try:
                if not self.find():
                    install_with()
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"could not install {self.name}: {error}", file=sys.stderr)

    def require(self) -> str:
        """Install it, or exit. Only under CI is that a failure, as with a test that is skipped."""
        self.install()
        if not (found := self.find()):
            print(f"skipped, since {self.name} could not be installed", file=sys.stderr)
            sys.exit(os.environ.get("CI") == "true")
        return found

    def _apt(self) -> None:
        if self.apt and shutil.which("apt-get"):
            sudo = [] if IS_ROOT else ["sudo", "--non-interactive"]
            apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
            _run(*apt, "update")
            _run(*apt, "install", "--no-install-recommends", *self.apt.split())

    def _conda(self) -> None:
        if self.conda and (tool := shutil.which("micromamba") or shutil.which("conda")):
            channel = ["--override-channels", "--channel", "conda-forge"]
            prefix = ["--prefix", _PREFIXES / self.name]
            _run(tool, "create", "--yes", "--quiet", *prefix, *channel, *self.conda.split())

    def _brew(self) -> None:
        if self.brew and shutil.which("brew"):
            _run("brew", "install", *self.brew.split())


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


ACTIONLINT = Program("actionlint", "actionlint", conda="actionlint", brew="actionlint")
CHROMIUM = Program(
    "chromium",
    "chromium",
    apt="chromium fonts-liberation",
    elsewhere=(
        "/Applications/Chromium.app/Contents/MacOS/Chromium",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    ),
)
# Running a source file takes the compiler too.
JAVA = Program("java", "javac", apt="default-jdk-headless", conda="openjdk")
JDBC = Program(
    "jdbc",
    "postgresql.jar",
    apt="libpostgresql-jdbc-java",
    elsewhere=("/usr/share/java/postgresql.jar",),
)
MINIO = Program("minio", "minio", conda="minio-server", brew="minio")
NODE = Program("node", "npm", apt="nodejs npm", conda="nodejs", brew="node")
PGBOUNCER = Program(
    "pgbouncer", "pgbouncer", apt="pgbouncer", brew="pgbouncer", elsewhere=("/usr/sbin/pgbouncer",)
)
POSTGRES = Program(
    "postgres",
    "initdb",
    apt="postgresql",
    conda="postgresql",
    brew="postgresql@17",
    elsewhere=(
        "/usr/lib/postgresql/*/bin/initdb",
        "/opt/homebrew/opt/postgresql@*/bin/initdb",
        "/usr/local/opt/postgresql@*/bin/initdb",
    ),
)
SQLITE = Program("sqlite", "sqlite3", apt="sqlite3", conda="sqlite")

if __name__ == "__main__":
    known = {it.name: it for it in (CHROMIUM, JAVA, JDBC, MINIO, NODE, PGBOUNCER, POSTGRES, SQLITE)}
    if not sys.argv[1:] or set(sys.argv[1:]) - set(known):
        sys.exit(f"usage: python -m support.programs {{{' | '.join(known)}}}...")
    for name in sys.argv[1:]:
        known[name].install()
