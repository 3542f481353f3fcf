"""Scans all of an Iceberg table with Polars, some times. Prints its rows, the sum of a column and the median seconds."""
import json
import statistics
import sys
import time

import polars as pl
from pyiceberg.table import StaticTable

location, column, scans = sys.argv[1:]
seconds = []
for _ in range(int(scans)):
    began = time.perf_counter()
    rows = pl.scan_iceberg(StaticTable.from_metadata(location), reader_override="native").collect()
    seconds.append(time.perf_counter() - began)
    values = rows[column]
    found = {"rows": str(rows.height), "sum": str((values.cast(pl.Int64) if values.dtype.is_integer() else values).sum())}
    del rows, values
print(json.dumps({**found, "seconds": statistics.median(seconds)}))
