"""Reads the suite's psql scripts as statements."""

import re
from typing import NamedTuple

TOKEN = re.compile(
    r"""
      --[^\n]* | /\*.*?\*/                                # comments
    | [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | "[^"]*" # quoted
    | (\$(?:[^\W\d]\w*)?\$).*?\1                          # dollar-quoted
    | \\[^\n]*                                            # psql's commands
    | \w+ | .
    """,
    re.DOTALL | re.VERBOSE,
)


class Statement(NamedTuple):
    line: int
    sql: str
    copy_data: str | None = None


def statements(suite, test):
    text = (suite / "sql" / f"{test}.sql").read_text(errors="replace")
    position, tokens, depth, data_file = 0, [], 0, None
    while position < len(text):
        token = TOKEN.match(text, position)[0]
        position += len(token)
        if token.startswith(("--", "/*")):
            tokens.append(" ")
        elif named := re.match(r"\\set filename :abs_srcdir '/(.*)'", token):
            data_file = suite / named[1]
        elif token.startswith(("\\g", "\\crosstabview")):  # these end a statement whose result is for psql
            tokens, depth = [], 0
        elif token.startswith("\\"):
            continue
        elif token == ";" and depth <= 0:
            sql, data = "".join(tokens).strip(), None
            line = text.count("\n", 0, position) - sql.count("\n") + 1
            if re.match(r"(?is)copy .*from stdin", sql) and (end := text.find("\n\\.", position)) >= 0:
                data = text[text.index("\n", position) + 1 : end + 1]
                position = end + len("\n\\.")
            elif re.match(r"(?is)copy .*from :'filename'", sql):
                sql, data = sql.replace(":'filename'", "stdin"), data_file.read_text()
            yield Statement(line, sql, data)
            tokens, depth = [], 0
        else:
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1
            tokens.append(token)


def words(sql):
    """The distinct unquoted words, in lower case and in order."""
    found = (token[0].lower() for token in TOKEN.finditer(sql))
    return list(dict.fromkeys(word for word in found if word.isidentifier()))


def outermost(sql):
    """The statement with all that is quoted or in parentheses blanked out, so that positions stay."""
    kept, depth = [], 0
    for found in TOKEN.finditer(sql):
        token = found[0]
        if token == ")":
            depth -= 1
        hidden = depth > 0 or token.endswith(("'", '"', "$"))
        kept.append("_" * len(token) if hidden else token)
        if token == "(":
            depth += 1
    return "".join(kept)
