"""Reads each folder of parts with Spark and with Arrow. Prints, as JSON, what each made of it: text, or an error."""
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.ui.enabled", "false")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.sql.session.timeZone", "UTC")
    .getOrCreate()
)
spark.sparkContext.setLogLevel("OFF")


def with_spark(folder):
    frame = spark.read.parquet(folder)
    texts = [f"hex(`{name}`)" if kind == "binary" else f"string(`{name}`)" for name, kind in frame.dtypes]
    return {"types": dict(frame.dtypes), "rows": [list(row) for row in frame.selectExpr(*texts).collect()]}


def with_arrow(folder):
    table = pq.read_table(folder)
    strings = {field.name: table[field.name].to_pylist() for field in table.schema if field.type == pa.string()}
    return {"types": {field.name: str(field.type) for field in table.schema}, "strings": strings}


def attempt(read, folder):
    try:
        return read(folder)
    except Exception as error:
        return {"error": str(error)[:2000]}


folders = json.loads(sys.argv[1])
print(json.dumps({name: {"spark": attempt(with_spark, path), "arrow": attempt(with_arrow, path)} for name, path in folders.items()}))
spark.stop()
