-- Transactions with tagged GTIDs are followed by key.
-- once
-- server: enforce_gtid_consistency=ON
-- server: gtid_mode=OFF_PERMISSIVE
CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1,1),(2,2),(3,3),(4,4);
-- then
SET GLOBAL gtid_mode=ON_PERMISSIVE; SET GLOBAL gtid_mode=ON;
SET gtid_next='AUTOMATIC:batch_job'; UPDATE t SET v=9 WHERE id=1; DELETE FROM t WHERE id=2; SET gtid_next='AUTOMATIC'; INSERT INTO t VALUES (5,5);
SET GLOBAL gtid_mode=ON_PERMISSIVE; SET GLOBAL gtid_mode=OFF_PERMISSIVE;
