"""This module runs ALTER FOREIGN TABLE for attached tables, which no user owns.

A source never changes, so new options or columns make a new one. The table stays, with its grants and views.
"""

from dataclasses import dataclass, field, replace

from pgmoor.catalog import foreign_tables
from pgmoor.catalog.sources import Source
from pgmoor.commands import aurora, session
from pgmoor.commands.attach import absolute, admit_owner, creation_schema, find_format
from pgmoor.commands.base import Command, CommandContext, Outcome
from pgmoor.commands.connections import locate
from pgmoor.commands.declarations import Definition, find_column, read_definition, with_columns
from pgmoor.commands.drop import check_rights
from pgmoor.commands.session import Attacher, ForeignTable, Name, current_xid, find_foreign_table, perform, read_name
from pgmoor.errors import SqlError, SqlState
from pgmoor.lake.plain.options import as_written
from pgmoor.lake.snapshot import Column, Snapshot
from pgmoor.sql.reader import TokenReader
from pgmoor.sql.statements import Statement
from pgmoor.storage.locations import Location

_TAG = "ALTER FOREIGN TABLE"
_USAGE = "An attached table takes RENAME TO, SET SCHEMA, OPTIONS, ADD COLUMN, DROP COLUMN and ALTER COLUMN TYPE."
_COLUMNS = """
SELECT attname, option_value, atttypid FROM pg_catalog.pg_attribute, pg_catalog.pg_options_to_table(attfdwoptions)
WHERE attrelid OPERATOR(pg_catalog.=) $1::pg_catalog.oid AND NOT attisdropped ORDER BY attnum
"""
# Views over the table's earlier shapes and past versions, which belong to its present source.
_LEFT_BEHIND = """
SELECT v.ev_class::regclass::text
FROM pgmoor.links l JOIN pgmoor.sources s ON s.id = l.source
JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.classid = 'pg_rewrite'::regclass
 AND d.refobjid = CASE WHEN retired THEN relation ELSE to_regclass(format('%%I.%%I', schema, left(name, -5))) END
JOIN pg_rewrite v ON v.oid = d.objid AND v.ev_class <> d.refobjid
WHERE (retired OR hidden) AND coalesce(s.base, s.id) = %s
"""


@dataclass(frozen=True)
class ColumnChange:
    verb: str  # add, drop or alter
    column: str
    definition: Definition | None = None
    lenient: bool = False  # IF EXISTS, or IF NOT EXISTS
    cascade: bool = False


@dataclass
class AlterForeignTable(Command):
    name: Name
    new_name: str | None = None
    new_schema: str | None = None
    written: aurora.OptionsClause = field(default_factory=lambda: aurora.OptionsClause({}, {}), repr=False)
    changes: list[ColumnChange] = field(default_factory=list)
    mistake: SqlError | None = None  # which counts only if the table turns out to be an attached one

    async def run(self, context: CommandContext) -> Outcome | None:
        if not (attached := await find_foreign_table(context.caller, self.name)):
            return None
        if self.mistake:
            raise SqlError(*self.mistake.args)
        await check_rights(context, attached, "alter")
        attacher = await session.require_attacher(context.caller, _TAG)
        await perform(context, foreign_tables.change(attached.table, "lock"))
        if await find_foreign_table(context.caller, self.name) != attached:
            message = f'table "{attached.name}" was altered by another transaction'
            raise SqlError(SqlState.SERIALIZATION_FAILURE, message, "Run the statement again.")
        if self.new_name or self.new_schema:
            await self._move(context, attached)
        else:
            await self._change_source(context, attached, attacher)
        return Outcome(_TAG)

    async def _move(self, context: CommandContext, attached: ForeignTable) -> None:
        schema = await creation_schema(context, (self.new_schema or attached.schema, attached.name))
        if not context.catalog.installation.superuser:
            await admit_owner(context.caller, schema)
        verb = "rename" if self.new_name else "set schema"
        await perform(context, foreign_tables.change(attached.table, verb, new_name=self.new_name or schema))
        context.catalog.announce(self.new_name or attached.name, attached.source, await current_xid(context.caller))

    async def _change_source(self, context: CommandContext, attached: ForeignTable, attacher: Attacher) -> None:
        caller, catalog = context.caller, context.catalog
        table = attached.table
        if views := await catalog.service.fetch(_LEFT_BEHIND, attached.source):
            message = f'view {views[0][0]} reads an earlier shape or version of table "{attached.name}"'
            raise SqlError(SqlState.OBJECT_IN_USE, message, "Drop the view, alter the table, and create it again.")
        old = foreign_tables.present_shape(await caller.fetch(_COLUMNS, attached.relation))
        before, _ = await catalog.sources.get(attached.source)
        if any(self.written):
            source, snapshot = await self._reread(context, attacher, before)
        else:  # under the foreign table's own column ids
            source = before
            snapshot = await catalog.sources.read(attached.source)
        if self.changes or source.column_ids is not None:
            columns = await self._columns(context, before, old, snapshot)
            source, snapshot = await with_columns(context, source, snapshot, columns)

        outline = foreign_tables.Outline.of(source, snapshot)
        source_id = await catalog.register(attached.name, source, outline, await current_xid(caller))
        new = foreign_tables.shape_of(source_id, outline.columns)
        dropped = {change.column: change.cascade for change in self.changes if change.verb == "drop"}
        kept = {name: replace(ref, id=new[name].id) for name, ref in old.items() if name in new.keys() - dropped}
        gone = [name for name in old if name not in kept]
        steps = [foreign_tables.change(table, "drop column", name=n, cascade=dropped.get(n, False)) for n in gone]
        steps += foreign_tables.alter(table, kept, new)
        steps.append(foreign_tables.change(table, "set source", source=source_id))
        steps += foreign_tables.comment(table, {}, outline.comments)
        await perform(context, *steps)

    async def _reread(self, context: CommandContext, attacher: Attacher, before: Source) -> tuple[Source, Snapshot]:
        options = self.written.options
        location = await self._location(context, attacher, before.location)
        old_name, reading = as_written(before.format)
        name = old_name
        if options.keys() & {"location", "format"}:
            name = await find_format(location, {"format": options.get("format") or ""})
        kept = reading if name == old_name else {}
        format = await find_format(location, self.written.reading_after({**kept, "format": name}))
        version = None if options.keys() & aurora.POINTS else before.version
        source = replace(before, location=location, format=format, version=version)
        return await aurora.read_source(context, source, self.written.given)

    async def _location(self, context: CommandContext, who: Attacher, old: Location) -> Location:
        options, given = self.written.options, self.written.given
        if not options.keys() & {"location", *aurora.CONNECTION_OPTIONS}:
            return old
        if "location" in options and "location" not in given:
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, 'the option "location" is required', "Use SET for it.")
        kept = {} if "connection_name" in options else {k: v for k, v in old.options if k not in options}
        if "location" in given and old.keys and kept:  # the caller may have lost the connection that they came from
            message = "a table's credentials do not carry over to a new location"
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, "Add SET connection_name '...' to the options.")
        text = await absolute(context.caller, given["location"]) if "location" in given else old.url
        return await locate(context, who, text, kept | {k: given[k] for k in aurora.CONNECTION_OPTIONS if k in given})

    async def _columns(
        self, context: CommandContext, before: Source, old: foreign_tables.Shape, snapshot: Snapshot
    ) -> list[Column]:
        declared = {column.id: column for column in before.declared or ()}
        columns: dict[str, Column] = {
            name: replace(declared[ref.id], enum=ref.enum) if ref.id in declared else Column(ref.id, name, ref.oid)
            for name, ref in old.items()
        }
        for change in self.changes:
            name = change.column
            column = f'column "{name}" of relation "{self.name[-1]}"'
            if change.verb == "add" and name in columns:
                error = SqlError(SqlState.DUPLICATE_COLUMN, f"{column} already exists")
                session.skip_or_raise(context, error, change.lenient)
            elif change.verb != "add" and name not in columns:
                error = SqlError(SqlState.UNDEFINED_COLUMN, f"{column} does not exist")
                session.skip_or_raise(context, error, change.lenient)
            elif change.definition:
                columns[name] = await change.definition.declare(context.caller, find_column(snapshot, name))
            else:
                del columns[name]
        if not columns:
            message = "an attached table needs at least one column"
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, "Drop the table instead.")
        if any(self.written):  # other files may have other ids
            return [replace(column, id=find_column(snapshot, name).id) for name, column in columns.items()]
        return list(columns.values())


def parse(statement: Statement) -> AlterForeignTable | None:
    """Parse it whatever the table's name, since an earlier statement of the script may be about to create it."""
    reader = TokenReader(statement, _USAGE)
    if not reader.accept("alter", "foreign", "table"):
        return None
    reader.accept("if", "exists")
    reader.accept("only")
    try:
        alter = AlterForeignTable(read_name(reader))
    except SqlError:
        return None  # the statement is PostgreSQL's, and so is the complaint
    try:
        if reader.accept("rename", "to"):
            alter.new_name = reader.clipped_name()
        elif reader.accept("set", "schema"):
            alter.new_schema = reader.clipped_name()
        else:
            reader.separated(lambda reader: _read_action(reader, alter))
        reader.finish()
    except SqlError as error:
        alter.mistake = error
    return alter


def _read_action(reader: TokenReader, alter: AlterForeignTable) -> None:
    if reader.accept("options"):
        written = aurora.read_options(reader, altering=True)
        alter.written.options.update(written.options)
        alter.written.reading.update(written.reading)
        return
    verb = next((verb for verb in ("add", "drop", "alter") if reader.accept(verb)), None)
    if verb and not (reader.at("constraint") or reader.at("check")):
        reader.accept("column")
        condition = ("if", "not", "exists") if verb == "add" else ("if", "exists")
        lenient = verb != "alter" and reader.accept(*condition)
        name = reader.clipped_name()
        if verb == "drop":
            alter.changes.append(ColumnChange(verb, name, None, lenient, session.read_cascade(reader)))
            return
        if verb == "add" or reader.accept("type") or reader.accept("set", "data", "type"):
            alter.changes.append(ColumnChange(verb, name, read_definition(reader, name), lenient))
            return
    raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, f"this form of {_TAG} is not supported for attached tables", _USAGE)
