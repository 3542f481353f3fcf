"""Reads Iceberg tables with pyiceberg or Polars. Each line of input is a request, and each line of output its answer."""
import json
import os
import sys

import pyarrow.parquet as pq
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable

ENDPOINT = os.environ["AWS_ENDPOINT_URL_S3"]
S3 = {
    "s3.endpoint": ENDPOINT,
    "s3.region": os.environ["AWS_REGION"],
    "s3.resolve-region": "false",
    "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
    "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
    "py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO",
}


def load(location, rest=None, **_):
    if rest:
        return RestCatalog("test", uri=rest["uri"], prefix=rest["prefix"], **S3).load_table(tuple(location))
    return StaticTable.from_metadata(location, S3)


def with_polars(table, snapshot):
    import polars as pl

    options = None
    if table.location().startswith("s3:"):
        options = {
            "aws_endpoint_url": ENDPOINT,
            "aws_allow_http": "true",
            "aws_region": S3["s3.region"],
            "aws_access_key_id": S3["s3.access-key-id"],
            "aws_secret_access_key": S3["s3.secret-access-key"],
        }
    if snapshot is not None:
        # Polars 1.44 gives every snapshot the columns of the newest.
        schema = {"current_schema_id": table.snapshot_by_id(snapshot).schema_id}
        table.metadata = table.metadata.model_copy(update=schema)
    return pl.scan_iceberg(table, snapshot_id=snapshot, storage_options=options, reader_override="native").collect()


def answer(request):
    table = load(**request)
    snapshot = table.snapshot_as_of_timestamp(request["at"]).snapshot_id if "at" in request else None
    scan = table.scan(snapshot_id=snapshot, row_filter=request.get("where", "true"))
    tasks = list(scan.plan_files())
    rows = with_polars(table, snapshot).to_arrow() if request.get("reader") == "polars" else scan.to_arrow()
    pq.write_table(rows, request["out"])
    return {
        "parts": len(tasks),
        "deletes": sum(len(task.delete_files) for task in tasks),
        "fields": {field.name: [field.field_id, str(field.field_type)] for field in scan.projection().fields},
        "snapshots": [one.summary["rangesnap.snapshot"] for one in table.snapshots()],
    }


for line in sys.stdin:
    try:
        reply = answer(json.loads(line))
    except BaseException as error:
        reply = {"error": f"{type(error).__name__}: {error}"[:2000]}
    print(json.dumps(reply), flush=True)
