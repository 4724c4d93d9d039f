"""Cut a slice of an Arrow table loose from what only the rest of that table needs."""

from typing import Any

import pyarrow as pa

from infer_cli.batch.table_parts import Table

_MOST_CATEGORY_BYTES = 256 << 10


def used_categories(array: Any) -> Any:
    """The same dictionary array, without the categories that none of its rows has."""
    import pyarrow.compute as pc

    used, categories = array.indices.drop_null().unique().sort(), array.dictionary
    if pa.types.is_string_view(categories.type):  # views have no `take`
        categories = categories.cast(pa.large_string())
    used = used.filter(categories.take(used).is_valid())  # Parquet takes no null as a category
    indices = pc.index_in(array.indices, used).cast(array.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, categories.take(used))


def _on_its_own(array: Any) -> Any:
    """A slice would be stored with all the categories, or all the views' text, of its column."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        is_large = array.dictionary.get_total_buffer_size() > _MOST_CATEGORY_BYTES
        return used_categories(array) if is_large or array.dictionary.null_count else array
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_binary()).cast(kind, safe=False)
    return array


def compact(table: Table) -> Table:
    fields, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        chunks = list(map(_on_its_own, column.chunks))
        if len({str(chunk.type) for chunk in chunks}) > 1:
            chunks = list(map(used_categories, column.chunks))
        columns.append(pa.chunked_array(chunks))
        fields.append(field.with_type(chunks[0].type))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))
