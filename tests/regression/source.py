"""Fetches the installed PostgreSQL's suite with apt, and builds its C functions. Writes only to the cache."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, **options)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def suite(cache, binaries):
    """A folder like src/test/regress after `make`."""
    package = f"postgresql-{binaries.major}"
    version = output("dpkg-query", "--show", "--showformat=${Version}", package)
    folder = cache / f"{package}_{version}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            _fetch(Path(draft), binaries.major, version)
            _build(Path(draft), binaries).rename(folder)
    return folder


def _fetch(folder, major, version):
    """The machine's repositories, with their source indexes, in a configuration and state of our own."""
    (folder / "lists/partial").mkdir(parents=True)
    (parts := folder / "sources").mkdir()
    for file in [*Path("/etc/apt").glob("sources.list"), *Path("/etc/apt/sources.list.d").glob("*")]:
        text = re.sub(r"(?m)^Types:.*", "Types: deb deb-src", file.read_text())
        (parts / file.name).write_text(re.sub(r"(?m)^deb (.*)", r"deb \1\ndeb-src \1", text))
    places = {
        "Etc::SourceList": "/dev/null",
        "Etc::SourceParts": parts,
        "State::Lists": folder / "lists",
        "Cache": folder,
    }
    apt = ["apt-get", *(f"--option=Dir::{name}={place}" for name, place in places.items())]
    # The machine's hooks would refresh its own caches.
    (hooks := folder / "hooks.conf").write_text(
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    output(*apt, "--config-file", hooks, "update")
    output(*apt, "source", "--download-only", f"postgresql-{major}={version}", cwd=folder)
    output(*apt, "download", f"postgresql-server-dev-{major}={version}", cwd=folder)


def _build(folder, binaries):
    [archive], [headers] = folder.glob("*.orig.tar.*[!c]"), folder.glob("*.deb")
    output("tar", "xf", archive, "--strip-components=1", "--wildcards", "*/src/test/regress", cwd=folder)
    output("dpkg-deb", "--extract", headers, folder)
    regress, include = folder / "src/test/regress", folder / f"usr/include/postgresql/{binaries.major}/server"
    flags = ["-shared", "-fPIC", "-O1", "-fwrapv", "-fno-strict-aliasing", "-D_GNU_SOURCE", f"-I{include}"]
    output("cc", *flags, "regress.c", "-o", "regress.so", cwd=regress)
    for module in ("autoinc.so", "refint.so"):
        shutil.copy(binaries.folder.parent / "lib" / module, regress)
    return regress
