-- Changes are followed across log files whose checksum setting differs.
-- once
-- server: binlog_checksum=NONE
CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1,1),(2,2),(3,3),(4,4);
-- then
UPDATE t SET v=9 WHERE id=1; FLUSH BINARY LOGS; DELETE FROM t WHERE id=2; SET GLOBAL binlog_checksum=CRC32; INSERT INTO t VALUES (5,5); SET GLOBAL binlog_checksum=NONE; FLUSH BINARY LOGS; UPDATE t SET v=8 WHERE id=4;
