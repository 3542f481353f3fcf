"""Prints the paid orders and their revenue in an Iceberg table of the demo's shop."""
import os
import sys

import pyarrow.compute as pc
from pyiceberg.table import StaticTable

s3 = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL_S3"], "s3.region": os.environ["AWS_REGION"]}
table = StaticTable.from_metadata(sys.argv[1], s3)
paid = table.scan(row_filter="status = 'paid'", selected_fields=("total",)).to_arrow()
print(f"{paid.num_rows} paid orders, revenue {pc.sum(paid['total'])}")
