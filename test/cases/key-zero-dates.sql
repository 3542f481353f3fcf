-- 4 rows, each once, although Parquet holds NULL for three of the keys.
SET SESSION sql_mode='ALLOW_INVALID_DATES';
CREATE TABLE t (k DATETIME PRIMARY KEY, v INT);
INSERT INTO t VALUES ('0000-00-00',1),('2017-00-09',2),('2017-02-31 08:00:00',3),('2017-03-01',4);
-- then
SET SESSION sql_mode='ALLOW_INVALID_DATES';
UPDATE t SET v=9 WHERE v=2;
