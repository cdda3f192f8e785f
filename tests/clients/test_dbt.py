"""dbt-postgres: table, view and incremental models over an attached table."""

import json
from urllib.parse import urlsplit

import pytest
from support.drivers import connect
from support.oracle import answer
from support.programs import VENV, installed, output

MODELS = {
    "recent": "{{ config(materialized='view') }} SELECT * FROM {{ source('lake', 'sale') }} WHERE id > 7",
    "totals": """{{ config(materialized='table') }}
        SELECT city, sum(amount) AS total, avg(amount) AS mean
        FROM {{ ref('recent') }} r JOIN {{ source('lake', 'shop') }} s ON s.id = r.shop
        WHERE r.id <= {{ var('last') }} GROUP BY city""",
    "daily": """{{ config(materialized='incremental', unique_key='day') }}
        SELECT day, sum(amount) AS total FROM {{ source('lake', 'sale') }} WHERE id <= {{ var('last') }}
        {% if is_incremental() %} AND day >= (SELECT max(day) FROM {{ this }}) {% endif %} GROUP BY day""",
}
TABLES = [{"name": "sale", "columns": [{"name": "id", "data_tests": ["unique"]}]}, {"name": "shop"}]
FLAGS = {"send_anonymous_usage_stats": False, "version_check": False}


def target(url):
    parts = urlsplit(url)
    address = {"host": parts.hostname, "port": parts.port, "dbname": parts.path[1:], "schema": "marts"}
    return {"type": "postgres", "user": parts.username, "password": parts.password, "threads": 2, **address}


@pytest.mark.slow
def test_models_are_built_and_built_again(pair, tmp_path):
    dbt = installed(VENV / "tools/bin/dbt")
    files = {  # JSON is YAML
        "dbt_project.yml": json.dumps({"name": "shop", "profile": "shop", "flags": FLAGS}),
        "models/sources.yml": json.dumps({"sources": [{"name": "lake", "schema": "public", "tables": TABLES}]}),
        **{f"models/{name}.sql": sql for name, sql in MODELS.items()},
    }

    def scenario(url):
        folder = tmp_path / urlsplit(url).path[1:]
        (folder / "models").mkdir(parents=True)
        profiles = json.dumps({"shop": {"target": "only", "outputs": {"only": target(url)}}})
        for name, text in {**files, "profiles.yml": profiles}.items():
            (folder / name).write_text(text)
        quiet = {"HOME": folder, "DO_NOT_TRACK": 1, "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
        # Plain PostgreSQL builds the final state at once, which the incremental run must also reach.
        for last in (200,) if url == pair.plain_url else (100, 200):
            output(dbt, "build", "--no-version-check", "--vars", f"last: {last}", cwd=folder, env=quiet)
        with connect(url) as connection:
            return [answer(connection, f"TABLE marts.{name} ORDER BY 1") for name in MODELS]

    assert [len(model.rows) for model in pair.pushed(scenario)] == [293, 3, 200]
