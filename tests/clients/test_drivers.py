"""pgjdbc and node-postgres."""

import json
from pathlib import Path
from urllib.parse import urlsplit

from support.programs import VENV, installed, output, program

HERE = Path(__file__).parent


def jdbc(url, options):
    parts = urlsplit(url)
    login = f"user={parts.username}&password={parts.password}"
    return f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}?{login}&{options}"


def test_pgjdbc(pair, tmp_path):
    jar = installed("/usr/share/java/postgresql.jar")
    output(program("javac"), "-J-Xmx256m", "-cp", jar, "-d", tmp_path, HERE / "Reads.java")
    modes = ("", "prepareThreshold=-1&autosave=always", "preferQueryMode=simple")
    urls = [jdbc(url, mode) for mode in modes for url in (pair.plain_url, pair.moor.url)]
    java = [program("java"), "-Xmx256m", "-Dfile.encoding=UTF-8", "-Duser.timezone=Europe/Paris"]
    with pair.without_table_scans():
        printed = output(*java, "-cp", f"{jar}:{tmp_path}", "Reads", *urls).decode().split("-----\n")[:-1]
    for mode, plain, moored in zip(modes, printed[::2], printed[1::2], strict=True):
        assert "amount|2|numeric|10|2|" in plain and "東京" in plain
        assert moored.splitlines() == plain.replace("kind TABLE", "kind FOREIGN TABLE").splitlines(), mode


def test_node_postgres(pair):
    modules = installed(VENV / "node/node_modules/pg-cursor").parent

    def scenario(url):
        return json.loads(output(program("node"), HERE / "reads.js", url, env={"NODE_PATH": modules}))

    found = pair.pushed(scenario)
    assert found[0]["rowCount"] > 50 and found[-1] == "22P02"
