"""This module lists what is known of each node of a query tree, in PostgreSQL 15 to 19.

Anything else declines the statement. The names and numbers are those of primnodes.h and parsenodes.h. To take on a new
version, list its new fields here.
"""

from collections.abc import Container, Mapping
from typing import Any, Final

from pgmoor.query.blockers import Blocker, Declined
from pgmoor.query.nodetree import Tree
from pgmoor.query.views.entries import view_oid

NEWEST_POSTGRES: Final = 19


class Fields:
    def __init__(self, read: str, harmless: str = "", only: Mapping[str, Container[Any]] | None = None) -> None:
        self.read = set(read.split())  # the builder takes their meaning, and the nodes in them are checked in turn
        self.harmless = {*harmless.split(), "location"}  # they repeat what is read, or serve only printing or planning
        self.only = only or {}  # understood at these values alone


class _FrameOptions:
    """This set holds the FRAMEOPTION bits up to EXCLUDE_TIES, less the two that the grammar refuses."""

    def __contains__(self, value: object) -> bool:
        return not int(str(value)) & ~0x3FF3F


def _below(count: int) -> tuple[str, ...]:
    """Return the first members of an enum."""
    return tuple(map(str, range(count)))


_NULL = (None,)
_FALSE = (False,)
_ZERO = ("0",)
_EMPTY: tuple[Any, ...] = (None, [])
_JOIN_TYPES = _below(4)  # inner, left, full, right
_COERCION_FORMS = _below(4)
_ORDERINGS = ("1", "2", "4", "5")  # <, <=, >=, >
# Before version 16 these are in the range table's entry.
_PERMISSIONS = "requiredPerms checkAsUser selectedCols"
_NO_WRITES = {"insertedCols": _EMPTY, "updatedCols": _EMPTY, "extraUpdatedCols": _EMPTY}
_OPERATOR = "opno opresulttype opcollid inputcollid args"

NODES: Final = {
    "QUERY": Fields(
        "cteList rtable rteperminfos jointree targetList groupClause groupDistinct groupingSets havingQual "
        "windowClause distinctClause sortClause limitOffset limitCount setOperations constraintDeps hasAggs "
        "hasWindowFuncs hasDistinctOn hasTargetSRFs",
        "canSetTag hasSubLinks hasRecursive hasRowSecurity hasGroupRTE stmt_location stmt_len",
        {
            "commandType": ("1",),
            "querySource": _ZERO,
            "limitOption": _below(2),
            **dict.fromkeys(("resultRelation", "override", "mergeTargetRelation"), _ZERO),
            **dict.fromkeys(("hasModifyingCTE", "hasForUpdate", "isReturn", "mergeUseOuterJoin"), _FALSE),
            **dict.fromkeys(("utilityStmt", "onConflict", "rowMarks", "withCheckOptions"), _NULL),
            **dict.fromkeys(("returningList", "returningOldAlias", "returningNewAlias"), _NULL),
            **dict.fromkeys(("mergeActionList", "mergeJoinCondition"), _NULL),
        },
    ),
    "RANGETBLENTRY": Fields(
        "relid relkind inh perminfoindex subquery joinaliasvars functions funcordinality values_lists coltypes "
        f"coltypmods colcollations ctename ctelevelsup groupexprs eref tablesample security_barrier {_PERMISSIONS}",
        # PostgreSQL applies securityQuals again when it is asked for the table's rows.
        "alias rellockmode lateral inFromCl securityQuals joinmergedcols joinleftcols joinrightcols join_using_alias "
        "self_reference",
        {
            "rtekind": ("0", "1", "2", "3", "5", "6", "9"),  # relation, subquery, join, function, VALUES, CTE, group
            "jointype": _JOIN_TYPES,
            **_NO_WRITES,
        },
    ),
    "RTEPERMISSIONINFO": Fields(f"relid {_PERMISSIONS}", "inh", _NO_WRITES),
    "TABLESAMPLECLAUSE": Fields("tsmhandler args repeatable"),
    "ALIAS": Fields("colnames", "aliasname"),
    "RANGETBLREF": Fields("rtindex"),
    "RANGETBLFUNCTION": Fields(
        "funcexpr funccolnames funccoltypes funccoltypmods funccolcollations",
        "funccolcount",
        {"funcparams": _EMPTY},
    ),
    "FROMEXPR": Fields("fromlist quals"),
    "JOINEXPR": Fields(
        "larg rarg quals rtindex", "isNatural usingClause join_using_alias alias", {"jointype": _JOIN_TYPES}
    ),
    "SETOPERATIONSTMT": Fields(
        "all larg rarg colTypes colTypmods colCollations",
        "groupClauses",  # always the default operators of the columns' types
        {"op": ("1", "2", "3")},
    ),
    "COMMONTABLEEXPR": Fields(
        "ctename ctequery cterecursive cterefcount",
        # The rewriter has spelled out SEARCH and CYCLE in the query.
        "aliascolnames ctecolnames ctecoltypes ctecoltypmods ctecolcollations search_clause cycle_clause",
        {"ctematerialized": _below(3)},
    ),
    "TARGETENTRY": Fields("expr resno ressortgroupref resjunk", "resname resorigtbl resorigcol"),
    "SORTGROUPCLAUSE": Fields("tleSortGroupRef eqop sortop nulls_first", "hashable reverse_sort"),
    "GROUPINGSET": Fields("content", only={"kind": _below(5)}),
    "WINDOWCLAUSE": Fields(
        "partitionClause orderClause startOffset endOffset winref",
        "name refname copiedOrder startInRangeFunc endInRangeFunc inRangeColl inRangeAsc inRangeNullsFirst",
        {"frameOptions": _FrameOptions(), "runCondition": _NULL},
    ),
    "VAR": Fields(
        "varno varattno vartype vartypmod varcollid varlevelsup",
        "varnosyn varattnosyn varnullingrels",
        {"varreturningtype": _ZERO},
    ),
    "CONST": Fields("consttype consttypmod constcollid constisnull constvalue", "constlen constbyval"),
    "PARAM": Fields("paramid paramtype paramtypmod paramcollid", only={"paramkind": ("0", "2")}),
    "AGGREF": Fields(
        "aggfnoid aggtype aggcollid inputcollid aggdirectargs args aggorder aggdistinct aggfilter aggvariadic",
        "aggtranstype aggargtypes aggstar aggno aggtransno",
        {"aggkind": ("n", "o", "h"), "agglevelsup": _ZERO, "aggsplit": _ZERO, "aggpresorted": _FALSE},
    ),
    "GROUPINGFUNC": Fields("refs", "args", {"agglevelsup": _ZERO, "cols": _NULL}),
    "WINDOWFUNC": Fields(
        "winfnoid wintype wincollid inputcollid args aggfilter winref winstar",
        "winagg",
        {"ignore_nulls": ("0", "2"), "runCondition": _NULL},  # no clause, or RESPECT NULLS
    ),
    "SUBSCRIPTINGREF": Fields(
        "refrestype reftypmod refcollid refupperindexpr reflowerindexpr refexpr",
        "refcontainertype refelemtype",
        {"refassgnexpr": _NULL},
    ),
    "FUNCEXPR": Fields(
        "funcid funcresulttype funcretset funcvariadic funccollid inputcollid args",
        only={"funcformat": _COERCION_FORMS},
    ),
    "NAMEDARGEXPR": Fields("arg name", "argnumber"),
    "OPEXPR": Fields(f"{_OPERATOR} opretset", "opfuncid"),
    "DISTINCTEXPR": Fields(_OPERATOR, "opfuncid", {"opretset": _FALSE}),
    "NULLIFEXPR": Fields(_OPERATOR, "opfuncid", {"opretset": _FALSE}),
    "SCALARARRAYOPEXPR": Fields("opno useOr inputcollid args", "opfuncid hashfuncid negfuncid"),
    "BOOLEXPR": Fields("args", only={"boolop": ("and", "or", "not")}),
    "SUBLINK": Fields(
        "testexpr subselect",
        "operName",
        {"subLinkType": ("0", "1", "2", "4", "6"), "subLinkId": _ZERO},  # EXISTS, ALL, ANY, scalar, ARRAY
    ),
    "RELABELTYPE": Fields("arg resulttype resulttypmod resultcollid", only={"relabelformat": _COERCION_FORMS}),
    "COERCEVIAIO": Fields("arg resulttype resultcollid", only={"coerceformat": _COERCION_FORMS}),
    "ARRAYCOERCEEXPR": Fields(
        "arg resulttype resulttypmod resultcollid",
        "elemexpr",  # follows from the two types
        {"coerceformat": _COERCION_FORMS},
    ),
    "COERCETODOMAIN": Fields("arg resulttype resulttypmod resultcollid", only={"coercionformat": _COERCION_FORMS}),
    "COLLATEEXPR": Fields("arg collOid"),
    "CASEEXPR": Fields("casetype casecollid arg args defresult"),
    "CASEWHEN": Fields("expr result"),
    "CASETESTEXPR": Fields("", "typeId typeMod collation"),
    "ARRAYEXPR": Fields("array_typeid array_collid elements", "element_typeid multidims list_start list_end"),
    "FIELDSELECT": Fields("arg fieldnum resulttype resulttypmod resultcollid"),
    "ROWEXPR": Fields("args row_typeid colnames", only={"row_format": _COERCION_FORMS}),
    "ROWCOMPAREEXPR": Fields(
        "opnos inputcollids largs rargs", "opfamilies", {"rctype": _ORDERINGS, "cmptype": _ORDERINGS}
    ),
    "COALESCEEXPR": Fields("coalescetype coalescecollid args"),
    "MINMAXEXPR": Fields("minmaxtype minmaxcollid inputcollid args", only={"op": _below(2)}),
    "SQLVALUEFUNCTION": Fields("type typmod", only={"op": _below(15)}),
    "NULLTEST": Fields("arg argisrow", only={"nulltesttype": _below(2)}),
    "BOOLEANTEST": Fields("arg", only={"booltesttype": _below(6)}),
}

# What a user wrote, when one of these fields has another value.
_CONSTRUCTS = {
    **dict.fromkeys(("commandType", "hasModifyingCTE", "hasForUpdate"), "a statement that writes or locks rows"),
    "rowMarks": "a statement that writes or locks rows",
    "rtekind": "XMLTABLE, JSON_TABLE or a transition table",
    "agglevelsup": "an aggregate of an outer query",
    "ignore_nulls": "IGNORE NULLS",
    "subLinkType": "a row compared with a subquery",
}


def untested_version(server_version_num: int) -> Blocker | None:
    """A later PostgreSQL may give new meanings even to the fields and functions that are known."""
    major = server_version_num // 10000
    if major <= NEWEST_POSTGRES:
        return None
    description = f"PostgreSQL {major}, since pgmoor is tested only up to {NEWEST_POSTGRES}"
    return Blocker("Setting", description, "Upgrade pgmoor.")


def check_fields(query: Tree) -> None:
    """Raise Declined unless every node, field and value that the query's meaning rests on is in the table.

    The query of a view is left to a call of its own, since PostgreSQL may be asked for that view's rows instead.
    """
    stack: list[Any] = [query]
    while stack:
        item = stack.pop()
        if isinstance(item, list):
            stack.extend(item)
        elif isinstance(item, Tree):
            stack.extend(_checked_parts(item))


def _checked_parts(node: Tree) -> list[Any]:
    if (fields := NODES.get(node.kind)) is None:
        raise Declined("SQL syntax", node.kind)
    parts = []
    for name, value in node.items():
        if name == "subquery" and view_oid(node):
            continue
        if name in fields.read:
            parts.append(value)
        elif name not in fields.harmless and value not in fields.only.get(name, ()):
            raise Declined("SQL syntax", _CONSTRUCTS.get(name, f"{node.kind} with an unknown {name}"))
    return parts
