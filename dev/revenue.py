"""Prints the paid orders and their revenue in the demo's mirror, from the table and from the view."""
import os
import sys

import pyarrow.compute as pc
from pyiceberg.table import StaticTable

s3 = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL_S3"], "s3.region": os.environ["AWS_REGION"]}
orders, sales = (StaticTable.from_metadata(folder, s3) for folder in sys.argv[1:3])
paid = orders.scan(row_filter="status = 'paid'", selected_fields=("total",)).to_arrow()
print(f"{paid.num_rows} paid orders, revenue {pc.sum(paid['total'])}; the view has {pc.sum(sales.scan().to_arrow()['total'])}")
