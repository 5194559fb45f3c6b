"""What keeps the install light. `make install-cost` measures it, which takes too long for CI."""

import subprocess
from pathlib import Path

import pytest

#: The first of each is the one that we use.
RIVALS = {
    "crypto library": "aws-lc-sys ring openssl-sys boring-sys aws-lc-fips-sys native-tls rsa p256",
    "HTTP client": "reqwest ureq curl isahc attohttpc minreq surf awc",
    "TLS library": "rustls s2n-tls",
    "Arrow": "arrow-array arrow2 polars-arrow",
    "object store": "object_store opendal aws-sdk-s3 azure_core google-cloud-storage",
}


def packages(*flags):
    """The name and version of everything that the native module's build compiles."""
    tree = ["cargo", "tree", "--locked", "-p", "anabranch-py", "-e", "no-dev", "--prefix", "none"]
    lines = subprocess.check_output([*tree, *flags], cwd=Path(__file__).parent, text=True)
    return {tuple(line.split()[:2]) for line in lines.splitlines()}


@pytest.mark.parametrize("job", RIVALS)
def test_one_version_of_one_library_does_each_job(job):
    rivals = RIVALS[job].split()
    assert [name for name, _ in packages() if name in rivals] == rivals[:1]


def test_the_demo_builds_none_of_them():
    heavy = {name for rivals in RIVALS.values() for name in rivals.split()} | {"tokio"}
    assert not heavy & {name for name, _ in packages("--no-default-features")}
