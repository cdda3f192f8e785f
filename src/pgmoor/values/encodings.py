"""This module maps PostgreSQL's names for character sets to Python's codecs."""

from typing import Final

UNCONVERTED: Final = ("UTF8", "SQL_ASCII")  # PostgreSQL passes UTF-8 to these clients as it is

# Python maps each byte of these as PostgreSQL does.
SINGLE_BYTE: Final = {
    **{f"LATIN{number}": f"latin{number}" for number in range(1, 11)},
    **{f"ISO_8859_{number}": f"iso8859_{number}" for number in range(5, 9)},
    **{f"WIN{number}": f"cp{number}" for number in (866, 874, *range(1250, 1259))},
    **{"KOI8R": "koi8_r", "KOI8U": "koi8_u"},
}
# The two disagree on some characters of these, so they serve to lex a statement but not to read a value.
_MULTIBYTE: Final = {
    **{name: name.lower() for name in ("BIG5", "EUC_CN", "EUC_JIS_2004", "EUC_JP", "EUC_KR", "GB18030", "GBK")},
    **{"JOHAB": "johab", "SHIFT_JIS_2004": "shift_jis_2004", "SJIS": "cp932", "UHC": "cp949"},
}
_CODECS: Final = {**dict.fromkeys(UNCONVERTED, "utf-8"), **SINGLE_BYTE, **_MULTIBYTE}


def codec(encoding: str) -> str:
    """Python lacks EUC_TW and MULE_INTERNAL, in which no byte of another character looks like ASCII."""
    return _CODECS.get(encoding, "ascii")
